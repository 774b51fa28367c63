"""The decoding pipeline, from simulated recordings to class scores."""

import pickle
from dataclasses import replace

import numpy as np

from eegfold.config.loader import build_study
from eegfold.datasets.simulation import Simulation
from eegfold.estimators.registry import MODELS
from eegfold.execution.extraction.windows import extract_windows
from eegfold.features.defaults import resolve_study_defaults
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.trainer import Trainer

RECORDINGS = Simulation(
    subjects=3, trials_per_class=10, classes=2, labels="trial", effect=2
).make_recordings()


def make_pipeline(calibration="none", overrides=None, model=MODELS["lda"]):
    study = build_study(
        overrides={"transfer.calibration": calibration, "compute.jobs": 1, **(overrides or {})}
    )
    resolved_study, _ = resolve_study_defaults(RECORDINGS, study)
    return DecodingPipeline(resolved_study, Trainer(model, PROTOCOLS["subject"], calibration=calibration))


def extract_and_transform(recordings, pipeline):
    return pipeline.transform(extract_windows(recordings, pipeline.study))


def test_unpickled_pipeline_scores_new_unlabeled_recording():
    pipeline = make_pipeline()
    fitted = pickle.loads(pickle.dumps(pipeline.fit(extract_and_transform(RECORDINGS[:2], pipeline))))
    unlabeled = replace(RECORDINGS[2], trials=RECORDINGS[2].trials.assign(label=None))
    scores = fitted.predict_scores(extract_and_transform([unlabeled], fitted))
    predicted = np.array(fitted.classifier.classes)[scores.argmax(axis=1)]
    assert (predicted == extract_and_transform(RECORDINGS[2:], pipeline).rows["label"]).mean() > 0.8


def test_pipeline_is_causal_only_if_no_step_uses_later_samples():
    assert make_pipeline("causal").is_causal
    assert make_pipeline("none", {"cleaning.causal": True}).is_causal
    assert not make_pipeline().is_causal
    assert not make_pipeline("unlabelled", {"cleaning.causal": True}).is_causal
    assert not make_pipeline("none", {"cleaning.causal": True, "transfer.pooling": "trial"}).is_causal


def test_xdawn_is_time_locked_under_any_display_name():
    overrides = {"cleaning.baseline": "off"}
    assert not make_pipeline(overrides=overrides).is_time_locked
    assert make_pipeline(overrides=overrides, model=replace(MODELS["xdawn"], name="mine")).is_time_locked


def test_channel_marked_bad_in_file_is_interpolated():
    recording = replace(RECORDINGS[0], load=lambda: replace(RECORDINGS[0].load(), bad_channels=("C3",)))
    (channel,) = extract_and_transform([recording], make_pipeline()).quality[0].bad_channels
    assert (channel.name, channel.reason, channel.action) == ("C3", "marked_in_file", "interpolated")
