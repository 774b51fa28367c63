"""Measures of the association between a categorical variable and the labels of independent samples."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.diagnostics.context import AUDIT_ALPHA

_N_BIAS_PERMUTATIONS = 10
_EARLY_STOP_PERMUTATIONS = 50
_EARLY_STOP_Z_SCORE = 10
"""A statistic this far above the first permutations is accepted without drawing the remaining ones."""


def compute_predictability(categories: NDArray[np.int64], labels: NDArray[np.int64]) -> float:
    """Compute the bias-corrected balanced accuracy of predicting each category's most likely class.

    The resubstitution score is corrected by its mean for permuted labels. Leave-one-out is not used,
    because it scores 0 in a category that contains two of four classes equally often.

    Parameters
    ----------
    categories, labels : ndarray of shape (n_samples,)
        Integer codes.

    Returns
    -------
    float
        From 1 / n_classes to 1.
    """
    categories, labels = pd.factorize(categories)[0], pd.factorize(labels)[0]
    class_sizes = np.bincount(labels)
    n_classes = len(class_sizes)

    def compute_resubstitution_score(class_codes: NDArray[np.int64]) -> float:
        """Compute the balanced accuracy of the best mapping from categories to ``class_codes``."""
        return float(
            (_make_contingency_table(categories, class_codes) / class_sizes).max(axis=1).sum() / n_classes
        )

    rng = np.random.default_rng(0)
    null_score = np.mean(
        [compute_resubstitution_score(rng.permutation(labels)) for _ in range(_N_BIAS_PERMUTATIONS)]
    )
    excess = max(compute_resubstitution_score(labels) - null_score, 0)
    chance = 1 / n_classes
    return float(chance + (1 - chance) * excess / max(1 - null_score, 1e-9))


def is_associated(categories: NDArray[np.int64], labels: NDArray[np.int64]) -> bool:
    """Run a permutation test of Pearson's chi-squared statistic at the level ``AUDIT_ALPHA``.

    Parameters
    ----------
    categories, labels : ndarray of shape (n_samples,)
        Integer codes.

    Returns
    -------
    bool
        True if the association is significant.
    """
    categories, labels = pd.factorize(categories)[0], pd.factorize(labels)[0]
    # The statistic below is an increasing linear function of chi-squared, so it gives the same test.
    expected = np.outer(np.bincount(categories), np.bincount(labels))
    observed = np.sum(_make_contingency_table(categories, labels) ** 2 / expected)
    rng = np.random.default_rng(0)
    null_statistics = []
    for n_permutations in range(1, round(1 / AUDIT_ALPHA)):
        statistic = np.sum(_make_contingency_table(categories, rng.permutation(labels)) ** 2 / expected)
        if statistic >= observed * (1 - 1e-9):
            return False
        null_statistics.append(statistic)
        if n_permutations == _EARLY_STOP_PERMUTATIONS:
            threshold = np.mean(null_statistics) + _EARLY_STOP_Z_SCORE * np.std(null_statistics)
            if observed > threshold:
                break
    return True


def _make_contingency_table(categories: NDArray[np.int64], labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count the samples in an array of shape (n_categories, n_classes)."""
    n_categories, n_classes = categories.max() + 1, labels.max() + 1
    counts = np.bincount(categories * n_classes + labels, minlength=n_categories * n_classes)
    return counts.reshape(n_categories, n_classes)
