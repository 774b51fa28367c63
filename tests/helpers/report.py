"""Builders of results with random predictions and no fits, and a parser for the rendered report."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd

from eegfold.config.study import Study
from eegfold.containers.quality import (
    BadChannel,
    ICAComponent,
    PreprocessingStep,
    RecordingQuality,
    SkippedStep,
)
from eegfold.containers.schema import EVALUATION_COLUMNS, TEST_COLUMNS
from eegfold.containers.split import Split
from eegfold.containers.windows import normalize_metadata
from eegfold.execution.predictions import make_prediction_table, stack_predictions
from eegfold.metrics.scorer import SamplingDesign
from eegfold.metrics.scoring import make_score_table
from eegfold.report.page import write_report
from eegfold.results.records import (
    Headline,
    ModelRecord,
    ProtocolRecord,
    ReferenceScore,
    RunRecord,
    TaskRecord,
)
from eegfold.results.results import Results

CHANNELS = ["Fp1", "Fp2", "C3", "C4", "O1", "O2"]


def make_results(
    tasks=None,
    subjects=("s1", "s2", "s3"),
    models=("lda",),
    protocols=("shuffled", "subject"),
    calibrations=("none",),
    n_repeats=2,
    n_windows=3,
    **fields,
):
    """Make results whose headline is the first model and calibration under the last protocol.

    ``tasks`` maps task names to classes. ``models`` lists registry names, or maps display names to them.
    Each subject has ``n_repeats`` trials per class, of ``n_windows`` windows. Shuffled protocols are leaky.
    """
    rng = np.random.default_rng(0)
    registry_names = models if isinstance(models, dict) else {model: model for model in models}
    predictions, score_tables, task_records = {}, [], []
    for task, classes in (tasks or {"label": ["left", "right"]}).items():
        labels = np.repeat(classes, n_repeats)
        index = pd.MultiIndex.from_product([subjects, range(len(labels)), range(n_windows)])
        frame = index.to_frame(name=["subject", "trial", "start"])
        metadata = normalize_metadata(frame.assign(label=labels[frame["trial"]]))
        protocol_records = []
        for protocol in protocols:
            leaky = "shuffled" in protocol
            for calibration in calibrations:
                for model, registry_name in registry_names.items():
                    effect = 0 if registry_name == "dummy" else 0.8 if leaky else 0.15
                    effect += 0 if calibration == "none" else 0.3
                    key = (task, protocol, model, calibration)
                    predictions[key] = make_predictions(metadata, protocol, effect, rng)
                    table = make_score_table(predictions[key], SamplingDesign(("trial",)))
                    key_columns = dict(zip(EVALUATION_COLUMNS, key, strict=True))
                    score_tables.append(table.assign(**key_columns, leaky=leaky))
            protocol_records.append(
                ProtocolRecord(
                    protocol=protocol,
                    n_splits=predictions[key]["fold"].nunique(),
                    leaks=["trial"] if leaky else [],
                    independent_groups=["trial"],
                )
            )
        task_records.append(
            TaskRecord(
                name=task,
                classes=dict.fromkeys(metadata["label"].cat.categories, n_repeats * len(subjects)),
                counts={"subject": len(subjects), "trial": len(frame) // n_windows, "window": len(frame)},
                label_levels=["trial"],
                protocols=protocol_records,
                skipped_protocols={"session": "no session is known for the data"},
                headline=make_headline(pd.concat(score_tables), task, protocols, [*models], calibrations[0]),
            )
        )
    record = RunRecord(
        created="2025-01-01T00:00:00+00:00",
        source="a table",
        n_features=30,
        channels=CHANNELS,
        sfreq=128,
        models={
            model: ModelRecord(summary="Synthetic()", registry_name=registry_name)
            for model, registry_name in registry_names.items()
        },
        tasks=task_records,
        failures=[],
        libraries={"numpy": np.__version__},
        input_hashes={},
        timings={"fits": 1.0},
        fit_seconds={},
    )
    defaults = {"study": Study(), "tests": pd.DataFrame(columns=TEST_COLUMNS), "findings": []}
    return Results(
        record=record,
        scores=pd.concat(score_tables, ignore_index=True),
        predictions=stack_predictions(predictions.items()),
        **defaults | fields,
    )


def make_predictions(metadata, protocol, effect, rng):
    """Make a prediction table of uniform random scores, with ``effect`` added to the true class."""
    identity = "trial" if protocol == "trial:each" else "subject"
    folds = metadata[identity].cat.codes.to_numpy(int) % (1000 if ":each" in protocol else 3)
    splits = [Split(np.array([]), np.flatnonzero(folds == fold), fold) for fold in np.unique(folds)]
    one_hot = np.eye(len(metadata["label"].cat.categories))[metadata["label"].cat.codes]
    scores = (effect * one_hot + rng.random(one_hot.shape)).astype(np.float32)
    return make_prediction_table(metadata, splits, scores[np.argsort(folds, kind="stable")])


def make_headline(scores, task, protocols, models, calibration):
    """Make the headline of the first model under the last protocol, compared with the first protocol."""
    scores = scores.query("level == 'trial' and metric == 'balanced_accuracy'").set_index(EVALUATION_COLUMNS)
    leaky_score = scores.loc[task, protocols[0], models[0], calibration]["value"]
    leaky_reference = ReferenceScore(protocol=protocols[0], value=leaky_score) if len(protocols) > 1 else None
    score = scores.loc[task, protocols[-1], models[0], calibration]
    return Headline(
        protocol=protocols[-1],
        model=models[0],
        calibration=calibration,
        n_candidates=len(models),
        leaky_reference=leaky_reference,
        **score[["level", "metric", "value", "ci_low", "ci_high", "chance"]],
    )


def make_stimulus_metadata(subjects, classes, n_repeats=1, n_windows=2):
    """Make window metadata in which all subjects see the same stimuli, ``n_repeats`` per class."""
    labels = np.repeat(classes, n_repeats)
    index = pd.MultiIndex.from_product([subjects, range(len(labels)), range(n_windows)])
    metadata = index.to_frame(index=False, name=["subject", "stimulus", "window"]).drop(columns="window")
    return metadata.assign(trial=metadata["stimulus"], label=labels[metadata["stimulus"]])


def make_quality(name, n_dropped=0, channels=CHANNELS, n_components=1, max_frequency=64):
    """Make the quality record of 20 trials. If any is dropped, the recording also has a bad channel."""
    spectrum = 10 - 10 * np.log10(np.arange(1, max_frequency + 1)) + n_dropped
    component_weights = np.random.default_rng(n_dropped).uniform(-1, 1, (n_components, len(channels)))
    channel_counts = {"n_required": 8, "n_available": 6}
    return RecordingQuality(
        recording=name,
        trial_counts={"left": 10, "right": 10},
        dropped_trial_counts={"left": n_dropped} if n_dropped else {},
        n_windows=60,
        n_rejected_windows=3 * n_dropped,
        duration=100,
        steps=[PreprocessingStep(code="highpass", parameters={"cutoff_hz": 1})],
        skipped_steps=[
            SkippedStep(code="average_reference", reason="too_few_channels", parameters=channel_counts)
        ],
        bad_channels=[BadChannel(name="C3", reason="flat", action="interpolated")] if n_dropped else [],
        components_removed=[
            ICAComponent(index=index, label="eye", probability=0.9, weights=weights)
            for index, weights in enumerate(component_weights.tolist())
        ],
        map_channels=channels,
        spectrum_before=spectrum.tolist(),
        spectrum_after=(spectrum - 2).tolist(),
    )


class RenderedReport(HTMLParser):
    """Writes the report of ``results`` to ``directory``, and parses its files, tags, text and tables."""

    def __init__(self, results, directory):
        super().__init__()
        directory.mkdir(exist_ok=True)
        write_report(results, directory)
        paths = [path for path in directory.rglob("*") if path.is_file()]
        self.files = {path.relative_to(directory).as_posix(): path.read_text("utf-8") for path in paths}
        self.figures = {path.stem: path.read_text("utf-8") for path in directory.glob("figures/*")}
        self.html = self.files["report.html"]
        self.tags, self.text, self.captions, self.tables = [], "", [], []
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "figure":
            self.captions.append("")
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th", "figcaption"):
            self._text_start = len(self.text)

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.tables[-1][-1].append(self.text[self._text_start :].strip())
        elif tag == "figcaption":
            self.captions[-1] = self.text[self._text_start :]

    def handle_data(self, data):
        self.text += data

    def get_table(self, caption_prefix, index=0):
        """Get the rows, including the header and keyed by their first cell, of a table by its caption."""
        tables = [
            rows
            for caption, rows in zip(self.captions, self.tables, strict=True)
            if rows and caption.startswith(caption_prefix)
        ]
        return {row[0]: row[1:] for row in tables[index]}
