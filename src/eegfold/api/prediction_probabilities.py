"""Conversion of the scores of ``predict`` to probabilities, decisions and flags."""

from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.api.prediction_summary import Predictions, compute_agreement, select_predicted_classes
from eegfold.containers.findings import Finding, sort_by_severity
from eegfold.containers.schema import NESTED_IDENTITIES, SCORE_PREFIX, UNDECIDED
from eegfold.evaluation.probabilities import order_by_time
from eegfold.persistence.model_card import ModelCard
from eegfold.probability.personalization import SubjectTrials, combine_evidence
from eegfold.probability.records import Adaptation, Floats, break_ties
from eegfold.probability.samples import compute_group_means
from eegfold.probability.text import describe_adaptation, describe_probabilities
from eegfold.probability.typical_range import is_unusual
from eegfold.utils.errors import InputError
from eegfold.utils.grouping import combine_codes, split_indices_by_group
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, format_list

_RECORDING_KEYS = list(NESTED_IDENTITIES[:4])
_MAX_REJECTED_FRACTION = 0.5
_FLAGS = {
    "unusual": ("unusual_recording", "The features are unlike those of the training data"),
    "mostly rejected": ("mostly_rejected_recording", "Most windows were rejected"),
}
"""The code of each flag's finding, and the start of its message."""


def select_adaptation(card: ModelCard, n_trials: int) -> Adaptation:
    """Return the model's adaptation for ``n_trials`` labelled trials per class, or raise ``InputError``."""
    option = format_option("personalize", n_trials)
    if isinstance(n_trials, bool) or not isinstance(n_trials, int | np.integer) or n_trials < 1:
        raise InputError(f"{option} is invalid. Give a number of labelled trials per class, from 1.")
    if card.personalization is None and card.leakage:
        raise InputError(
            f"{option}: this model has no validated personalisation, because its score is leaky: "
            f"{card.leakage}. Train it under a leakage-free protocol that holds out subjects."
        )
    if card.personalization is None:
        raise InputError(
            f"{option}: this model has no validated personalisation. Train a classifier with this version of "
            "eegfold, scored on held-out subjects, of whom three or more have several trials of each class."
        )
    return card.personalization.get_adaptation(n_trials)


def calibrate_predictions(
    predictions: Predictions, features: NDArray, card: ModelCard, step_ratio: float, personalize: int | None
) -> Predictions:
    """Replace a classifier's scores with probabilities, and add the decisions and flags.

    Parameters
    ----------
    predictions : Predictions
        With the model's own scores.
    features : ndarray of shape (n_accepted_windows, n_features)
        The features of the windows that have scores.
    card : ModelCard
    step_ratio : float
        The window step relative to that of training, at most 1. Denser windows add no evidence.
    personalize : int or None
        See `predict`.

    Returns
    -------
    Predictions
    """
    calibration, class_names = card.probability_calibration, card.class_names
    if calibration is None:
        finding = Finding("model", "warning", describe_probabilities(None), code="uncalibrated_probabilities")
        return replace(predictions, findings=sort_by_severity([*predictions.findings, finding]))
    windows, score_columns = predictions.windows, [SCORE_PREFIX + name for name in class_names]
    samples, sample_indices = _list_samples(predictions)
    n_accepted = np.bincount(sample_indices, ~windows["rejected"], len(samples))
    n_windows = 1 + np.maximum(n_accepted - 1, 0) * step_ratio
    scores, window_scores = samples[score_columns].to_numpy(float), windows[score_columns].to_numpy(float)
    probabilities, sets = calibration.predict_trials(scores, n_windows)
    window_probabilities = calibration.predict_windows(window_scores, n_windows[sample_indices])
    flags, findings = flag_recordings(windows, features, card)

    is_labeled = np.zeros(len(samples), dtype=bool)
    if personalize is not None:
        adaptation = select_adaptation(card, personalize)
        accepted_indices = sample_indices[~windows["rejected"]]
        is_labeled, evidence = _compute_evidence(samples, features, accepted_indices, card, personalize)
        if adaptation.calibration:
            scores = combine_evidence(evidence, adaptation.weights)
            probabilities, sets = adaptation.calibration.predict_trials(scores, n_windows)
            is_rejected = windows[["rejected"]].to_numpy()
            window_probabilities = np.where(is_rejected, np.nan, probabilities[sample_indices])
            window_scores = scores[sample_indices]
        message = (
            f"{format_count(int(is_labeled.sum()), 'labelled trial')} were set aside for personalisation, "
            f"and are not scored. {describe_adaptation(adaptation)}"
        )
        findings.append(Finding("personalization", "info", message, code="personalized"))

    sample_flags = samples[_RECORDING_KEYS].merge(flags, how="left", on=_RECORDING_KEYS)["flag"]
    # The coverage holds only for data like the training data, so a flagged recording is never decided.
    sets[sample_flags.notna().to_numpy() & (n_accepted > 0)] = True
    samples = _replace_scores(samples, probabilities, scores, class_names)
    for name, values in (_format_sets(sets, class_names) | {"flag": sample_flags.array}).items():
        samples.insert(samples.shape[1] - len(class_names), name, values)
    windows = _replace_scores(windows, window_probabilities, window_scores, class_names)
    windows = windows[~is_labeled[sample_indices]].reset_index(drop=True)
    trials = predictions.trials
    if trials.empty:
        windows = samples[~is_labeled].reset_index(drop=True)
    else:
        trials = samples.iloc[: len(trials)][~is_labeled[: len(trials)]].reset_index(drop=True)
        trials = trials.astype({"windows": int, "rejected": int})
    return replace(
        predictions,
        windows=windows,
        trials=trials,
        agreement=compute_agreement({"window": windows, "trial": trials}, class_names),
        findings=sort_by_severity([*predictions.findings, *findings]),
    )


def flag_recordings(
    windows: pd.DataFrame, features: NDArray, card: ModelCard
) -> tuple[pd.DataFrame, list[Finding]]:
    """Find the recordings that are mostly rejected, or unlike the training data.

    Parameters
    ----------
    windows : DataFrame
        The table of a ``Predictions``.
    features : ndarray of shape (n_accepted_windows, n_features)
    card : ModelCard

    Returns
    -------
    flags : DataFrame
        One row per recording, with its identities and its ``flag``, which is missing for an ordinary one.
    findings : list of Finding
    """
    is_accepted = ~windows["rejected"].to_numpy()
    feature_indices = np.cumsum(is_accepted) - 1
    means, stds = np.array(card.feature_means), np.array(card.feature_stds)
    typical_range = card.typical_range if len(means) == features.shape[1] else None
    flag_by_row: dict[int, str | None] = {}
    for indices in split_indices_by_group(_encode_rows(windows, _RECORDING_KEYS)):
        accepted_indices = feature_indices[indices[is_accepted[indices]]]
        flag_by_row[indices[0]] = None
        if len(accepted_indices) < (1 - _MAX_REJECTED_FRACTION) * len(indices):
            flag_by_row[indices[0]] = "mostly rejected"
        elif typical_range and is_unusual(features[accepted_indices], means, stds, typical_range):
            flag_by_row[indices[0]] = "unusual"
    flags = windows[_RECORDING_KEYS].iloc[list(flag_by_row)]
    flags = flags.assign(flag=pd.Categorical(list(flag_by_row.values()), categories=list(_FLAGS)))
    findings = []
    for flag, flagged in flags.groupby("flag", observed=True):
        names = flagged["recording"].astype("str").fillna(flagged["subject"].astype("str"))
        recordings = list(names.fillna("the source"))
        code, cause = _FLAGS[str(flag)]
        message = (
            f"{cause} in {format_list(recordings)}, so the predictions there are unreliable. Check the "
            "electrodes and the recording's settings."
        )
        findings.append(
            Finding("recordings", "serious", message, code=code, details={"recordings": recordings})
        )
    return flags, findings


def _encode_rows(table: pd.DataFrame, keys: list[str]) -> NDArray[np.int64]:
    """Encode the combinations of the columns ``keys``, in which missing values are equal."""
    return combine_codes(pd.factorize(table[key])[0] for key in keys)


def _list_samples(predictions: Predictions) -> tuple[pd.DataFrame, NDArray[np.intp]]:
    """List the trials and then the windows outside any, and find each window's row in that table."""
    windows, trials, keys = predictions.windows, predictions.trials, list(NESTED_IDENTITIES)
    if trials.empty:
        return windows, np.arange(len(windows))
    numbered_trials = trials[keys].assign(sample_index=np.arange(len(trials)))
    indices = (
        windows[keys].merge(numbered_trials, how="left", on=keys)["sample_index"].to_numpy(float, copy=True)
    )
    is_outside = np.isnan(indices)
    indices[is_outside] = len(trials) + np.arange(is_outside.sum())
    samples = pd.concat([trials, windows[is_outside]], ignore_index=True) if is_outside.any() else trials
    return samples, indices.astype(np.intp)


def _compute_evidence(
    samples: pd.DataFrame, features: NDArray, feature_samples: NDArray, card: ModelCard, n_trials: int
) -> tuple[NDArray[np.bool_], Floats]:
    """Mark the labelled samples, and compute their terms. ``feature_samples`` has each window's sample."""
    option = format_option("personalize", n_trials)
    if samples["subject"].isna().any() and samples["recording"].nunique() > 1:
        raise InputError(
            f"{option}: the subjects of these recordings are unknown. Specify them with "
            f"{format_option('pattern', '{subject}/*')}, {format_option('manifest')} or a 'subject' column."
        )
    scored_indices, codes = np.unique(feature_samples, return_inverse=True)
    order = order_by_time(samples.iloc[scored_indices])
    indices = scored_indices[order]
    table = samples.iloc[indices]
    trials = SubjectTrials(
        subjects=_encode_rows(table, _RECORDING_KEYS[:2]),
        labels=pd.Index(card.class_names).get_indexer(table["label"].astype("str")),
        scores=table[[SCORE_PREFIX + name for name in card.class_names]].to_numpy(float),
        features=compute_group_means(features, codes)[order],
    )
    is_selected, has_enough = trials.select_labeled(n_trials)
    if not has_enough.all():
        subjects = table["subject"][~has_enough].astype("str").fillna("the source").unique()
        raise InputError(
            f"{option} needs that many labelled, accepted trials of each of "
            f"{format_list(card.class_names, 12)}, but there are fewer for {format_list(subjects)}. Label "
            "more trials, or reduce the number."
        )
    if is_selected.all():
        raise InputError(f"{option} leaves no trial to score. Reduce the number.")
    is_labeled = np.zeros(len(samples), dtype=bool)
    evidence = np.full((len(samples), len(card.class_names), 3), np.nan)
    is_labeled[indices], evidence[indices] = is_selected, trials.compute_evidence(is_selected)
    return is_labeled, evidence


def _replace_scores(
    table: pd.DataFrame, probabilities: Floats, scores: Floats, class_names: list[str]
) -> pd.DataFrame:
    """Set the score columns and ``predicted``. The uncalibrated ``scores`` break ties."""
    columns = dict(
        zip((SCORE_PREFIX + name for name in class_names), probabilities.T.astype("f4"), strict=True)
    )
    return table.assign(
        predicted=select_predicted_classes(break_ties(probabilities, scores), class_names), **columns
    )


def _format_sets(sets: NDArray[np.bool_], class_names: list[str]) -> dict[str, pd.Categorical]:
    """Return the columns ``decision`` and ``prediction_set``, which are missing for an empty row."""
    members = [list(compress(class_names, row)) for row in sets]
    decisions = [UNDECIDED if len(names) > 1 else next(iter(names), None) for names in members]
    return {
        "decision": pd.Categorical(decisions, categories=list(dict.fromkeys([*class_names, UNDECIDED]))),
        "prediction_set": pd.Categorical(["|".join(names) or None for names in members]),
    }
