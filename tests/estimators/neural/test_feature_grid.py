"""The arrangement of feature columns in a grid of channels × bands."""

import pandas as pd
import pytest

from eegfold.estimators.neural.feature_grid import make_channel_grid, make_square_grid


def compute_grid(columns):
    grid = make_channel_grid(pd.DataFrame(columns, columns=["channel", "band", "kind"]))
    return None if grid is None else grid.tolist()


def test_channel_grid_arranges_features_by_name():
    columns = [("Fz", "alpha", "de"), ("Cz", "beta", "de"), ("Cz", "alpha", "de"), ("Fz", "beta", "de")]
    assert compute_grid(columns) == [[0, 3], [2, 1]]


def test_channel_grid_includes_all_kinds_channel_pairs_and_unnamed_features():
    columns = [(channel, "alpha", kind) for kind in ("de", "psd") for channel in ("F3", "F4")]
    columns += [("F4-F3", "alpha", "asymmetry"), (None, None, None)]
    assert compute_grid(columns) == [[0, 2, -1], [1, 3, -1], [-1, -1, 4], [5, -1, -1]]


def test_channel_grid_separates_features_without_a_band():
    assert compute_grid([(channel, None, None) for channel in ("Fz", "Cz", "Fz", "Cz")]) == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    "columns",
    [
        pytest.param([(None, None, None)] * 4, id="no channels"),
        pytest.param([(f"c{index}", f"b{index}", "de") for index in range(9)], id="sparse"),
    ],
)
def test_channel_grid_is_none_for_unstructured_features(columns):
    assert compute_grid(columns) is None


def test_square_grid_keeps_the_feature_order():
    assert make_square_grid(5).tolist() == [[0, 1, 2], [3, 4, -1]]
