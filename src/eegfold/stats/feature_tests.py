"""Mass-univariate t-tests of each feature between the classes.

Two classes are compared directly, and more one-vs-rest. There, Student's test replaces Welch's for a class
with fewer than 20 groups, because Welch's smallest p-values are far too small for a small group against a
large one. Constant features are excluded.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.plan import TaskPlan
from eegfold.stats.p_values import adjust_false_discovery_rate
from eegfold.stats.permutation import PermutationScheme
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import compute_group_sums

_TestName = Literal["paired", "student", "welch"]

_MIN_WELCH_GROUPS = 20
"""The groups that each class needs for a one-vs-rest Welch test. With fewer, Welch's test gives far too
many very small p-values, and Student's test does not."""


def run_feature_tests(task: TaskPlan) -> AnalysisResult:
    """Test each feature for a difference between the classes.

    The samples are the means of trials, of the groups that carry the label, and of subjects. The
    Benjamini-Hochberg correction covers all features and classes of one of these identities.

    Parameters
    ----------
    task : TaskPlan
        Provides the features and labels.

    Returns
    -------
    AnalysisResult
        The table ``feature_tests``, with one row per identity (column ``unit``), class and non-constant
        feature. Empty if no identity has two groups on both sides of a contrast.
    """
    groups = task.groups
    trial_codes = groups[groups.finest_identity]
    trial_indices = find_first_indices(trial_codes)
    trial_means = _compute_float64_means(task.windows.features, trial_codes)
    tables = []
    for identity in dict.fromkeys(["trial", PermutationScheme.from_groups(groups).identity, "subject"]):
        if identity not in groups.known_identities:
            continue
        if contrasts := list(_test_contrasts(task, identity, trial_indices, trial_means)):
            table = pd.concat(contrasts, ignore_index=True).dropna(subset="p")
            tables.append(table.assign(p_adjusted=adjust_false_discovery_rate(table["p"].to_numpy())))
    if not tables:
        return AnalysisResult()
    return AnalysisResult({"feature_tests": pd.concat(tables, ignore_index=True)})


def _test_contrasts(
    task: TaskPlan, identity: str, trial_indices: NDArray[np.int64], trial_means: NDArray[np.float64]
) -> Iterator[pd.DataFrame]:
    """Yield one table per contrast: one-vs-one for two classes, and one-vs-rest for more."""
    classes = task.windows.rows["label"].cat.categories
    columns = task.windows.columns
    group_codes = task.groups[identity][trial_indices]
    labels = task.groups.labels[trial_indices]
    test = _select_test(task, identity, labels[find_first_indices(group_codes)], len(classes))

    for class_index in range(len(classes) if len(classes) > 2 else 1):
        # A cell holds the trials of one group on one side of the contrast.
        cell_codes = combine_codes([group_codes, (labels == class_index).astype(np.int64)])
        cell_means = _compute_float64_means(trial_means, cell_codes)
        first_indices = find_first_indices(cell_codes)
        is_in_class = labels[first_indices] == class_index
        cell_groups = group_codes[first_indices]
        if test == "paired":
            # Only groups with trials on both sides form a pair.
            is_included = np.bincount(cell_groups)[cell_groups] == 2
        else:
            # A group counts only on the side that has the majority of its trials.
            is_included = 2 * np.bincount(cell_codes) > np.bincount(group_codes)[cell_groups]
        class_sample = cell_means[is_included & is_in_class]
        other_sample = cell_means[is_included & ~is_in_class]
        if min(len(class_sample), len(other_sample)) < 2:
            continue
        table = pd.DataFrame(
            {
                "task": task.name,
                "unit": identity,
                "test": test,
                "label": classes[class_index],
                "versus": classes[1] if len(classes) == 2 else None,
                "feature": columns["name"].to_numpy(),
                **{name: columns[name].to_numpy() for name in ("channel", "band", "kind")},
                "n": len(class_sample),
                "n_versus": len(other_sample),
                "mean": class_sample.mean(axis=0),
                "mean_versus": other_sample.mean(axis=0),
                **_compute_t_test(class_sample, other_sample, test),
            }
        )
        yield table.astype(dict.fromkeys(["versus", "channel", "band", "kind"], "str"))


def _select_test(task: TaskPlan, identity: str, group_labels: NDArray[np.int64], n_classes: int) -> _TestName:
    """Select the t-test for groups of ``identity`` that have the class codes ``group_labels``."""
    if identity == "subject" and identity not in task.groups.label_levels:
        return "paired"
    if n_classes > 2 and np.bincount(group_labels, minlength=n_classes).min() < _MIN_WELCH_GROUPS:
        return "student"
    return "welch"


def _compute_t_test(
    first: NDArray[np.float64], second: NDArray[np.float64], test: _TestName
) -> dict[str, NDArray[np.float64]]:
    """Run a two-sided t-test on each column of two samples of shape (n_groups, n_features).

    The result has the keys ``effect``, ``t``, ``df`` and ``p``. The effect size is Cohen's dz for a paired
    test and Hedges' g otherwise. A feature without variance has a p-value of NaN.
    """
    from scipy.special import stdtr

    samples = [first - second] if test == "paired" else [first, second]
    sample_sizes = np.array([[len(sample)] for sample in samples])
    variances = np.array([sample.var(axis=0, ddof=1) for sample in samples])
    mean_difference = first.mean(axis=0) - second.mean(axis=0)
    # A standard deviation below the precision of the features is rounding error.
    is_constant = variances.sum(axis=0) <= (1e-9 * np.abs(first).max(axis=0)) ** 2
    variances[:, is_constant] = np.nan
    pooled_variance = np.average(variances, axis=0, weights=sample_sizes[:, 0] - 1)

    squared_errors = (variances if test == "welch" else pooled_variance) / sample_sizes
    t_statistic = mean_difference / np.sqrt(squared_errors.sum(axis=0))
    if test == "welch":
        # The Welch-Satterthwaite equation.
        denominator = (squared_errors**2 / (sample_sizes - 1)).sum(axis=0)
        degrees_of_freedom = squared_errors.sum(axis=0) ** 2 / denominator
    else:
        degrees_of_freedom = np.full(len(t_statistic), float((sample_sizes - 1).sum()))

    effect_size = mean_difference / np.sqrt(pooled_variance)
    if test != "paired":
        effect_size *= 1 - 3 / (4 * sample_sizes.sum() - 9)  # Hedges' small-sample correction.
    return {
        "effect": effect_size,
        "t": t_statistic,
        "df": degrees_of_freedom,
        "p": 2 * stdtr(degrees_of_freedom, -np.abs(t_statistic)),
    }


def _compute_float64_means(values: NDArray, group_codes: NDArray[np.int64]) -> NDArray[np.float64]:
    """Average the rows of each group in double precision."""
    return compute_group_sums(values, group_codes) / np.bincount(group_codes)[:, None]
