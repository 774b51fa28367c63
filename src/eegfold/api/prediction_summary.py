"""The result of ``predict``: scores per window and per trial, and their agreement with the labels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import Finding, sort_by_severity
from eegfold.containers.quality import RecordingQuality
from eegfold.containers.schema import METADATA_COLUMNS, NESTED_IDENTITIES, SCORE_PREFIX
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_count, format_list


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredWindows:
    """The scores of one table, or of one group of recordings.

    Attributes
    ----------
    metadata : DataFrame
        The identities, times and label of each window.
    scores : ndarray of shape (n_windows, n_classes), dtype float32
        The model's class scores; NaN for a rejected window.
    features : ndarray of shape (n_accepted_windows, n_features)
        The features of the other windows.
    trial_metadata : DataFrame
        At least one row for each trial, including trials that are too short for a window, with all of the
        source's columns.
    quality : list of RecordingQuality
        The preprocessing record of each recording.
    findings : list of Finding
        The warnings about these windows.
    """

    metadata: pd.DataFrame
    scores: NDArray[np.float32]
    features: NDArray[np.float32]
    trial_metadata: pd.DataFrame
    quality: list[RecordingQuality]
    findings: list[Finding]


@dataclass(frozen=True, eq=False)
class Predictions:
    """The predictions of a saved model for new data, as ``predict`` returns them.

    For a regressor, ``predicted`` is a number, ``target_value`` holds any true value, there are no class
    scores, and ``agreement`` has ``r2``, ``mae`` and ``pearson_r``.

    Attributes
    ----------
    windows : DataFrame
        One row per window: its identities (``subject``, ``trial`` and so on), ``start`` and ``stop`` in
        seconds, the true ``label`` if it is known, ``rejected``, the ``predicted`` class, and the
        probability ``score_CLASS`` of each class. A rejected window has no prediction and NaN scores.
    trials : DataFrame
        One row per trial, with the same columns. The probabilities are calibrated from the mean scores of
        its accepted windows, and ``windows`` and ``rejected`` count all its windows and the rejected ones.
        ``prediction_set`` lists the plausible classes, ``decision`` is the only one or ``"undecided"``, and
        ``flag`` marks an unusual or mostly rejected recording. If the trials are unknown the table is empty,
        and ``windows`` has these three columns. An uncalibrated model gives mean scores without them.
    agreement : DataFrame
        The ``count``, ``accuracy`` and ``balanced_accuracy`` of the predictions that have a known label,
        indexed by ``"window"`` and ``"trial"``. It is empty if there are no labels.
    findings : list of Finding
        Warnings about the data and the predictions, the most severe first.
    report_paths : tuple of Path
        The assessment pages that ``report`` wrote, one per person.
    """

    windows: pd.DataFrame
    trials: pd.DataFrame
    agreement: pd.DataFrame
    findings: list[Finding]
    report_paths: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        n_windows, n_trials = len(self.windows), len(self.trials)
        return f"<Predictions: {format_count(n_windows, 'window')}, {format_count(n_trials, 'trial')}>"


def summarize_predictions(
    scored_groups: list[ScoredWindows], class_names: list[str], source_findings: list[Finding]
) -> Predictions:
    """Combine window scores into the tables that ``predict`` returns.

    Parameters
    ----------
    scored_groups : list of ScoredWindows
        The scores of each table or group of recordings.
    class_names : list of str
        The classes, in the order of the scores.
    source_findings : list of Finding
        The warnings from reading the source.

    Returns
    -------
    Predictions
    """
    score_columns = [SCORE_PREFIX + name for name in class_names]
    scores = pd.DataFrame(np.concatenate([group.scores for group in scored_groups]), columns=score_columns)
    metadata = pd.concat([group.metadata for group in scored_groups], ignore_index=True)
    windows = pd.concat([metadata.assign(rejected=scores[score_columns[0]].isna()), scores], axis="columns")
    trial_metadata = pd.concat([group.trial_metadata[list(METADATA_COLUMNS)] for group in scored_groups])
    trials = _aggregate_trials(windows, trial_metadata, score_columns)
    for table in (windows, trials):
        predicted = select_predicted_classes(table[score_columns].to_numpy(float), class_names)
        table.insert(table.shape[1] - len(score_columns), "predicted", predicted)
    findings = [
        *source_findings,
        *(finding for group in scored_groups for finding in group.findings),
        *_report_exclusions(windows, trials, class_names),
    ]
    return Predictions(
        windows=windows,
        trials=trials,
        agreement=compute_agreement({"window": windows, "trial": trials}, class_names),
        findings=sort_by_severity(dict.fromkeys(findings)),
    )


def _aggregate_trials(
    windows: pd.DataFrame, trial_metadata: pd.DataFrame, score_columns: list[str]
) -> pd.DataFrame:
    """Return one row per trial, with its time span, window counts and mean scores."""
    keys = list(NESTED_IDENTITIES)
    aggregates = windows.groupby(keys, dropna=False, observed=True).agg(
        start=("start", "min"),
        stop=("stop", "max"),
        windows=("rejected", "size"),
        rejected=("rejected", "sum"),
        **{column: (column, "mean") for column in score_columns},
    )
    trials = trial_metadata.dropna(subset="trial").drop_duplicates(keys).drop(columns=["start", "stop"])
    trials = trials.merge(aggregates.reset_index(), how="left", on=keys).fillna({"windows": 0, "rejected": 0})
    dtypes = {"windows": int, "rejected": int} | dict.fromkeys(score_columns, np.float32)
    return trials[[*METADATA_COLUMNS, *dtypes]].astype(dtypes)


def select_predicted_classes(scores: NDArray, class_names: list[str]) -> pd.Categorical:
    """Return the class with the highest score in each row, or a missing value where the scores are NaN."""
    is_missing, best_codes = np.isnan(scores[:, 0]), scores.argmax(axis=1)
    codes = np.where(is_missing, -1, best_codes)
    return pd.Categorical.from_codes(codes, class_names)


def compute_agreement(tables_by_level: dict[str, pd.DataFrame], class_names: list[str]) -> pd.DataFrame:
    """Compute accuracies at each level, over the rows with a prediction and one of the model's labels."""
    metrics_by_level = {}
    for level, table in tables_by_level.items():
        is_comparable = table["label"].isin(class_names) & table["predicted"].notna()
        labels = table.loc[is_comparable, "label"].astype("str")
        is_correct = labels == table.loc[is_comparable, "predicted"].astype("str")
        if len(is_correct):
            recalls = is_correct.groupby(labels).mean()
            metrics_by_level[level] = (len(is_correct), is_correct.mean(), recalls.mean())
    return pd.DataFrame.from_dict(
        metrics_by_level, "index", columns=["count", "accuracy", "balanced_accuracy"]
    )


def _report_exclusions(windows: pd.DataFrame, trials: pd.DataFrame, class_names: list[str]) -> list[Finding]:
    """Warn about windows and trials without a prediction, and about labels that the model does not know."""
    findings = []
    if n_rejected := int(windows["rejected"].sum()):
        message = (
            f"No prediction for {n_rejected:,} of {format_count(len(windows), 'window')}, which contain "
            "artifacts or gaps and are marked as rejected. To score windows with artifacts, use "
            f"{format_setting('cleaning.reject', 'off')}."
        )
        findings.append(Finding("trials", "warning", message, code="windows_not_predicted"))
    if n_empty_trials := int((trials["windows"] == 0).sum()):
        message = (
            f"No prediction for {format_count(n_empty_trials, 'trial')} too short for a window, or too close "
            "to the start or end of the recording."
        )
        findings.append(Finding("trials", "warning", message, code="trials_not_predicted"))
    if unknown_labels := sorted(set(windows["label"].dropna()) - set(class_names)):
        message = (
            f"The model's classes are {format_list(class_names, 12)}, so the agreement excludes data "
            f"labelled {format_list(unknown_labels)}."
        )
        findings.append(Finding("trials", "warning", message, code="labels_unknown_to_model"))
    return findings
