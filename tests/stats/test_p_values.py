"""Permutation p-values and their correction for multiple comparisons."""

from itertools import permutations

import numpy as np
import pytest

from eegfold.stats.p_values import adjust_family_wise, compute_p_value


def test_p_value_counts_observed_score_and_ties():
    assert compute_p_value(0.3, np.array([0.1, 0.1 + 0.2, 0.7 - 0.4, 0.9])) == 4 / 5


@pytest.mark.parametrize(
    ("method", "expected"), [("holm", [0.09, 0.04, 0.09, 0.6]), ("bonferroni", [0.16, 0.04, 0.12, 1])]
)
def test_family_wise_adjustment(method, expected):
    assert adjust_family_wise(np.array([0.04, 0.01, 0.03, 0.6]), 4, method) == pytest.approx(expected)


@pytest.mark.parametrize("stop_after", [1, 2, 4])
def test_sequential_p_value_is_exact(stop_after):
    """Over all orders of six scores, P(p <= alpha) equals alpha for every attainable alpha."""
    p_values = np.array(
        [compute_p_value(order[0], np.array(order[1:]), stop_after) for order in permutations(range(6))]
    )
    for alpha in set(p_values):
        assert (p_values <= alpha).mean() == pytest.approx(alpha)
