"""The number of subjects that a CI of a given width would need."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.evaluation.plan import Evaluation
from eegfold.metrics.intervals import VarianceComponent, combine_variances, compute_wilson_interval
from eegfold.metrics.scoring import make_scorer

MIN_SUBJECTS = 3
"""The variance between fewer subjects is too uncertain to extrapolate."""
MAX_SUBJECTS = 100_000
_N_CURVE_POINTS = 40


def estimate_sample_sizes(evaluation: Evaluation, predictions: pd.DataFrame, ci_width: float) -> pd.DataFrame:
    """Project the width of the 95% CI over subjects to other numbers of subjects.

    The score, the variance between subjects and the trials per subject are held constant. Stimuli that are
    independent groups keep their own variance, which no number of subjects reduces.

    Parameters
    ----------
    evaluation : Evaluation
    predictions : DataFrame
        Its predictions table.
    ci_width : float
        The requested distance between the limits, in the units of the headline's metric.

    Returns
    -------
    DataFrame
        The ``ci_width`` for each number of ``subjects``, and the constant columns ``observed_subjects``,
        ``requested_width`` and ``required_subjects``, which is NaN if it exceeds ``MAX_SUBJECTS``. Empty if
        fewer than ``MIN_SUBJECTS`` subjects were tested.
    """
    task, sampling = evaluation.task, evaluation.sampling
    if "subject" not in task.groups.known_identities:
        return pd.DataFrame()
    identities = ("subject", "stimulus") if "stimulus" in sampling.independent_groups else ("subject",)
    # Separate models share no training rows, so their subjects' scores need no inflation for that.
    tested_fraction = 0.0 if sampling.per_subject else sampling.tested_fraction
    sampling = replace(sampling, independent_groups=identities, tested_fraction=tested_fraction)
    scorer, spec = make_scorer(predictions, sampling, task.groups.score_level), METRIC_SPECS[task.metric]
    estimate, summary = scorer.compute_metric(task.metric), scorer.summarize_metric(task.metric)
    components, observed_width = estimate.variance_components, summary["ci_high"] - summary["ci_low"]
    n_observed = components[0].n_groups
    if n_observed < MIN_SUBJECTS or not 0 < observed_width < np.inf:
        return pd.DataFrame()

    def compute_width(n_subjects: int) -> float:
        scaled = _scale_components(components, n_subjects)
        variance, degrees_of_freedom = combine_variances(scaled, tested_fraction)
        if spec.is_regression:
            return float(stdtrit(degrees_of_freedom, 0.975) * np.sqrt(variance))
        scale, max_size = 1 - spec.minimum, len(predictions) * n_subjects / n_observed
        value = (estimate.value - spec.minimum) / scale
        low, high = compute_wilson_interval(value, variance / scale**2, degrees_of_freedom, max_size, 0.05)
        return high - low

    # Anchoring at the observed width retains what this formula omits, such as the margin for rare classes.
    factor = observed_width / compute_width(n_observed)
    candidates = range(MIN_SUBJECTS, MAX_SUBJECTS + 1)
    index = bisect_left(candidates, True, key=lambda count: factor * compute_width(count) <= ci_width)
    required = candidates[index : index + 1]
    grid = np.geomspace(MIN_SUBJECTS, 4 * max([n_observed, *required]), _N_CURVE_POINTS)
    counts = sorted({n_observed, *required, *grid.round().astype(int).tolist()})
    widths = np.minimum([factor * compute_width(count) for count in counts], spec.maximum - spec.minimum)
    return pd.DataFrame({"subjects": counts, "ci_width": widths}).assign(
        observed_subjects=n_observed,
        requested_width=ci_width,
        required_subjects=float(required[0]) if required else np.nan,
    )


def _scale_components(components: list[VarianceComponent], n_subjects: int) -> list[VarianceComponent]:
    """Project the variances of the subjects and, if present, of the stimuli and of their intersections."""
    ratio = components[0].n_groups / n_subjects
    subjects = VarianceComponent(components[0].variance * ratio, n_subjects)
    if len(components) == 1:
        return [subjects]
    _, stimuli, intersections = components
    stimulus_variance = max(stimuli.variance - intersections.variance, 0) + ratio * min(
        stimuli.variance, intersections.variance
    )
    return [
        subjects,
        replace(stimuli, variance=stimulus_variance),
        replace(intersections, variance=intersections.variance * ratio),
    ]
