"""Topographic maps and the drawing primitives."""

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator

from eegfold.report.charts.style import create_figure, render_svg, truncate_label, use_report_style
from eegfold.report.charts.topomap import draw_topomap, has_topomap_positions
from eegfold.utils.channels import get_standard_positions

CHANNELS = ["Fpz", "F3", "F4", "T7", "Cz", "T8", "P3", "P4", "Oz"]


def draw_unit_topomap(axes, *args, **kwargs):
    return draw_topomap(axes, *args, center=(0, 0), radius=1, **kwargs)


def get_pixels(image):
    """Get the (n_pixels, 2) coordinates and the values of an image."""
    centers = np.linspace(-1, 1, 2 * len(image.get_array()) + 1)[1::2]
    return np.stack(np.meshgrid(centers, centers), axis=-1).reshape(-1, 2), image.get_array().ravel()


@pytest.mark.parametrize(("channel", "direction"), [("Fpz", (0, 1)), ("Oz", (0, -1)), ("T7", (-1, 0))])
def test_topomap_has_nose_up_and_left_hemisphere_on_left(channel, direction):
    image = draw_unit_topomap(create_figure().subplots(), [name == channel for name in CHANNELS], CHANNELS)
    coordinates, values = get_pixels(image)
    assert coordinates[values > 0.9].mean(axis=0) == pytest.approx(direction, abs=0.3)


def test_topomap_matches_clipped_scipy_thin_plate_spline():
    values, axes = np.random.default_rng(0).normal(size=len(CHANNELS)), create_figure().subplots()
    coordinates, surface = get_pixels(
        draw_unit_topomap(axes, values, positions=get_standard_positions(CHANNELS))
    )
    expected = RBFInterpolator(axes.lines[-1].get_xydata() * [1, -1], values)(coordinates)
    np.testing.assert_allclose(surface, expected.clip(values.min(), values.max()), atol=1e-8)


def test_topomap_skips_channels_without_position_or_value():
    left, middle, right = create_figure().subplots(1, 3)
    values = list(range(len(CHANNELS)))
    actual = draw_unit_topomap(left, [*values, 99, np.nan], [*CHANNELS, "ch1", "C3"])
    np.testing.assert_array_equal(actual.get_array(), draw_unit_topomap(middle, values, CHANNELS).get_array())
    assert draw_unit_topomap(right, [1, 2, 3], ["Cz", "Oz", "ch1"]) is None
    assert has_topomap_positions(CHANNELS)
    assert not has_topomap_positions(["Cz", "Oz", "ch1"])


@pytest.mark.parametrize(("n_points", "is_rasterized"), [(50, False), (5_000, True)])
def test_render_svg_rasterizes_only_large_collections(n_points, is_rasterized):
    with use_report_style():
        figure = create_figure(3, 2)
        figure.subplots().scatter(*np.random.default_rng(0).random((2, n_points)))
        assert ("<image" in render_svg(figure)) == is_rasterized


def test_truncate_label_keeps_both_ends():
    assert truncate_label("sub-01/ses-1/eeg\nrun-12.edf", 15) == "sub-01/…-12.edf"
