"""Which views carry the score of the model ``auto``, and which kind of activity they reflect."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from eegfold.containers.segments import View
from eegfold.evaluation.plan import Evaluation
from eegfold.explanation.view_patterns import PatternFinder
from eegfold.utils.grouping import split_indices_by_group

_MAX_SUBJECT_FITS = 20
_MIN_PATTERN_SHARE = 0.1
_MIN_POWER_RATIO = 0.5
"""A covariance view reflects power, not coupling, if band power reaches this part of its correlation."""


def explain_views(evaluation: Evaluation) -> dict[str, pd.DataFrame]:
    """Refit the model on all rows, or per subject as its protocol does, and describe its views.

    Parameters
    ----------
    evaluation : Evaluation
        Its model must use segments.

    Returns
    -------
    dict of str to DataFrame
        ``views`` has each view's ``family``, its ``share`` of the variance that the inner validation
        explains, and its own validation ``correlation``. For signals, ``view_patterns`` has the scalp
        pattern of each family with a share of at least 10%.
    """
    segments = evaluation.job.windows.segments
    assert segments is not None
    views = segments.views
    with threadpool_limits(1):
        contributions, correlations = _fit_views(evaluation)
        finder = PatternFinder(evaluation) if evaluation.model.input_type == "signals" else None
        power_correlation = max(
            (value for view, value in zip(views, correlations, strict=True) if view.kind == "power"),
            default=0,
        )
        families = [
            _find_family(view, finder, power_correlation >= _MIN_POWER_RATIO * correlation)
            for view, correlation in zip(views, correlations, strict=True)
        ]
        table = pd.DataFrame(
            {
                "view": [view.name for view in views],
                "family": families,
                "low_hz": [view.band[0] if view.band else np.nan for view in views],
                "high_hz": [view.band[1] if view.band else np.nan for view in views],
                "share": contributions / (contributions.sum() or 1),
                "correlation": correlations,
            }
        ).sort_values("share", ascending=False, kind="stable")
        shares = table.groupby("family")["share"].sum().sort_values(ascending=False)
        patterns = [
            finder.describe_family(family, views[table.index[table["family"] == family][0]])
            for family in shares.index[shares >= _MIN_PATTERN_SHARE]
            if finder
        ]
    return {"views": table} | ({"view_patterns": pd.concat(patterns)} if patterns else {})


def _fit_views(evaluation: Evaluation) -> tuple[NDArray, NDArray]:
    """Return the means over fits of each view's weight times its correlation, and of that correlation."""
    job = evaluation.job
    training_sets: list[NDArray] = [np.arange(len(job.windows))]
    if evaluation.protocol.per_subject:
        tested = np.unique(np.concatenate([split.test for split in job.splits]))
        subjects = split_indices_by_group(evaluation.task.groups["subject"][tested])
        training_sets = [tested[indices] for indices in subjects if len(indices)]
        training_sets = training_sets[:: -(-len(training_sets) // _MAX_SUBJECT_FITS)]
    estimators = [job.pipeline.trainer.fit(job.windows.take(indices)).estimator for indices in training_sets]
    weights = np.array([estimator.view_weights_ for estimator in estimators], dtype=float)
    correlations = np.array([estimator.view_correlations_ for estimator in estimators], dtype=float)
    contributions = weights * np.maximum(correlations, 0)
    return contributions.mean(axis=0), correlations.mean(axis=0)


def _find_family(view: View, finder: PatternFinder | None, is_power_sufficient: bool) -> str:
    """Name the kind of activity that a view's class difference reflects."""
    if finder is None:
        return "non-linear" if view.kind == "nonlinear" else "linear"
    match view.kind:
        case "waveform" | "phase":
            return "steady-state" if finder.is_narrow_band(view) else "evoked"
        case "spectrum":
            return "steady-state" if finder.is_narrow_band(view) else "induced"
        case "covariance":
            return "induced" if is_power_sufficient else "connectivity"
        case "lagged":
            return "connectivity"
    return "induced"
