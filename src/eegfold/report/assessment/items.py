"""One person's predictions, combined per item and per domain."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from eegfold.containers.schema import SCORE_PREFIX, UNDECIDED
from eegfold.metrics.intervals import compute_wilson_interval

FAMILIAR, UNFAMILIAR = "familiar", "unfamiliar"
DOMAIN_COLUMN = "domain"
"""The column of a manifest or table that groups the items."""
OTHER_DOMAIN = "Other"
ITEM_KEYS = [DOMAIN_COLUMN, "item", "label"]

_FAMILIARITY = re.compile(r"(?<![a-z])(un|not?[-_ ]?|non[-_ ]?)?familiar(?![a-z])", re.IGNORECASE)
_ALPHA = 0.05


def find_outcomes(class_names: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Split class names such as ``familiar-face`` into the outcome to report and the domain.

    Parameters
    ----------
    class_names : sequence of str

    Returns
    -------
    outcomes : dict of str to str
        ``FAMILIAR`` or ``UNFAMILIAR`` for each class if every name says which, and else the class itself.
    domains : dict of str to str
        The rest of each such name. Empty unless that gives several domains, each with both outcomes.
    """
    matches = {name: match for name in class_names if (match := _FAMILIARITY.search(name))}
    outcomes = {name: UNFAMILIAR if match[1] else FAMILIAR for name, match in matches.items()}
    domains = {name: _FAMILIARITY.sub("", name).strip("-_/: ") for name in matches}
    n_domains = len(set(domains.values()))
    if not len(class_names) == len({(outcomes[name], domains[name]) for name in matches}) == 2 * n_domains:
        return {name: name for name in class_names}, {}
    return outcomes, domains if n_domains > 1 else {}


def name_items(samples: pd.DataFrame) -> pd.Series:
    """Name each trial by its stimulus, else by its own name. A window without a trial gets its row number."""
    row_names = pd.Series([f"Row {index + 1}" for index in range(len(samples))], samples.index, dtype="str")
    trial_names = samples["trial"].astype("str")
    short_names = trial_names.str.replace(".*/", "", regex=True)  # The prefix is the subject and recording.
    trial_names = short_names if short_names.nunique() == trial_names.nunique() else trial_names
    return samples["stimulus"].astype("str").fillna("Trial " + trial_names).fillna(row_names)


def combine_class_items(samples: pd.DataFrame, class_names: Sequence[str]) -> pd.DataFrame:
    """Combine the trials of each item, for a classifier.

    Parameters
    ----------
    samples : DataFrame
        One person's rows of ``Predictions.trials``, with ``DOMAIN_COLUMN``.
    class_names : sequence of str

    Returns
    -------
    DataFrame
        ``ITEM_KEYS``, the ``decision``, and for each outcome its mean probability ``score_OUTCOME`` and
        whether it remains possible, ``possible_OUTCOME``. An outcome is possible if it is in the prediction
        sets of at least half of the item's trials. An item without a score has no decision.
    """
    outcomes, class_domains = find_outcomes(class_names)
    outcome_names = list(dict.fromkeys(outcomes.values()))
    class_scores = samples[[SCORE_PREFIX + name for name in class_names]].to_numpy(float)
    membership = np.array([[outcomes[name] == outcome for outcome in outcome_names] for name in class_names])
    scores = class_scores @ membership
    if "prediction_set" in samples:
        sets = "|" + samples["prediction_set"].astype("str") + "|"
        class_sets = [sets.str.contains(f"|{name}|", regex=False, na=False) for name in class_names]
        is_possible = np.column_stack(class_sets) @ membership
    else:
        is_possible = scores == scores.max(axis=1, keepdims=True)
    score_columns = [SCORE_PREFIX + name for name in outcome_names]
    possible_columns = [f"possible_{name}" for name in outcome_names]
    labels = samples["label"].astype("str")
    table = pd.DataFrame(
        np.hstack([scores, np.where(np.isnan(scores), np.nan, is_possible)]),
        samples.index,
        [*score_columns, *possible_columns],
    ).assign(
        domain=samples[DOMAIN_COLUMN].fillna(labels.map(class_domains).astype("str")),
        item=name_items(samples),
        label=labels.map(outcomes).astype("str").fillna(labels),
    )
    items = table.groupby(ITEM_KEYS, dropna=False, sort=False).mean().reset_index()

    is_scored = items[score_columns[0]].notna().to_numpy()
    item_scores = items[score_columns].to_numpy()
    is_possible = (items[possible_columns].to_numpy() >= 0.5) | (
        item_scores == item_scores.max(axis=1)[:, None]
    )
    decisions = np.where(
        is_possible.sum(axis=1) == 1, np.array(outcome_names)[is_possible.argmax(axis=1)], UNDECIDED
    )
    items[possible_columns] = is_possible
    return items.assign(decision=pd.Series(decisions, dtype="str").where(is_scored))


def combine_regression_items(samples: pd.DataFrame) -> pd.DataFrame:
    """Average ``predicted`` and the bounds of any prediction interval over the trials of each item."""
    columns = samples.columns.intersection(["predicted", "interval_low", "interval_high"])
    table = samples[[DOMAIN_COLUMN, *columns]].assign(item=name_items(samples))
    return table.groupby([DOMAIN_COLUMN, "item"], dropna=False, sort=False).mean().reset_index()


def estimate_fraction(items: pd.DataFrame, outcome: str, coverage: float) -> tuple[float, float, float]:
    """Estimate the fraction of ``items`` that have ``outcome``.

    The estimate is the mean probability, which a weak model shrinks towards chance. The CI therefore joins
    Wilson's intervals for two extremes: that none of the undecided items has the outcome, and that all do.
    It is then widened for the items whose prediction set misses the truth.

    Parameters
    ----------
    items : DataFrame
        At least one row of `combine_class_items`, each with a decision.
    outcome : str
    coverage : float
        The fraction of prediction sets that contain the true outcome. Greater than 0.

    Returns
    -------
    value, ci_low, ci_high : float
    """
    value = float(items[SCORE_PREFIX + outcome].mean())
    low = min(float((items["decision"] == outcome).mean()), value)
    high = max(float(items[f"possible_{outcome}"].mean()), value)
    low_interval, high_interval = (
        compute_wilson_interval(fraction, 0.0, np.inf, len(items), _ALPHA) for fraction in (low, high)
    )
    return value, max(1 - (1 - low_interval[0]) / coverage, 0.0), min(high_interval[1] / coverage, 1.0)


def estimate_mean(values: pd.Series) -> tuple[float, float, float]:
    """Return the mean of ``values`` and the bounds of its t interval, which are NaN for a single value."""
    half_width = stdtrit(len(values) - 1, 1 - _ALPHA / 2) * values.sem()
    return float(values.mean()), float(values.mean() - half_width), float(values.mean() + half_width)
