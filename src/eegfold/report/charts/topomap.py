"""Topographic maps of the scalp, viewed from above with the nose at the top."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.patches import Circle
from numpy.typing import ArrayLike, NDArray

from eegfold.report.charts.style import DIVERGING_COLORMAP, SEQUENTIAL_COLORMAP, TEXT_COLOR
from eegfold.utils.channels import get_standard_positions

_RESOLUTION = 40
"""The number of pixels along each side of a map."""
_HEAD_CENTER = np.array([0.0, 0.015, 0.04])
"""The centre of a sphere through the electrodes, in metres in MNE's head coordinate frame."""
_MIN_CHANNELS = 3
_FADE_DISTANCES = (0.4, 0.55)
"""In head radii. The 10-20 system leaves no point farther from an electrode than the first."""


def has_topomap_positions(channels: Sequence[str]) -> bool:
    """Return whether enough ``channels`` have a standard position for ``draw_topomap``."""
    return bool(np.isfinite(get_standard_positions(channels)[:, 0]).sum() >= _MIN_CHANNELS)


def draw_topomap(
    canvas: Axes,
    values: ArrayLike,
    channels: Sequence[str] = (),
    positions: ArrayLike | None = None,
    *,
    center: tuple[float, float],
    radius: float,
    limits: tuple[float, float] | None = None,
) -> AxesImage | None:
    """Draw one value per channel as a topographic map, interpolated with a thin-plate spline.

    Channels without a position or a value are skipped.

    Parameters
    ----------
    canvas : matplotlib.axes.Axes
        Axes from ``create_canvas``.
    values : array-like of shape (n_channels,)
        The values to draw.
    channels : sequence of str
        The channel names, which give standard positions if ``positions`` is None.
    positions : array-like of shape (n_channels, 3), optional
        The electrode positions in metres in MNE's head coordinate frame.
    center : tuple of float
        The centre of the map in inches.
    radius : float
        The radius of the map in inches.
    limits : tuple of float, optional
        The limits of the colour map. By default it is diverging and symmetric if any value is negative,
        and otherwise sequential from zero.

    Returns
    -------
    matplotlib.image.AxesImage or None
        The image, or None if fewer than three channels remain, in which case nothing is drawn.
    """
    values = np.asarray(values, dtype=float)
    positions = get_standard_positions(channels) if positions is None else np.asarray(positions, dtype=float)
    is_valid = np.isfinite(positions).all(axis=1) & np.isfinite(values)
    if is_valid.sum() < _MIN_CHANNELS:
        return None
    values, electrodes = values[is_valid], _project_positions(positions[is_valid])
    max_magnitude = float(np.abs(values).max()) or 1.0
    vmin, vmax = limits or (-max_magnitude if values.min() < 0 else 0.0, max_magnitude)
    # Clipping removes the spline's overshoot beyond the outermost electrodes, where nothing was measured.
    surface = np.clip(_compute_spline_weights(electrodes.tobytes()) @ values, values.min(), values.max())
    # The map fades out where no electrode is near, as over the frontal half with an occipital montage.
    distances = np.linalg.norm(_make_pixels()[:, None] - electrodes, axis=2).min(axis=1)
    opacities = np.clip((_FADE_DISTANCES[1] - distances) / np.ptp(_FADE_DISTANCES), 0, 1)

    # The y axis of the canvas points downwards, so anterior offsets are subtracted.
    x, y = center
    image = canvas.imshow(
        surface.reshape(_RESOLUTION, _RESOLUTION),
        cmap=DIVERGING_COLORMAP if vmin < 0 else SEQUENTIAL_COLORMAP,
        alpha=opacities.reshape(_RESOLUTION, _RESOLUTION),
        vmin=vmin,
        vmax=vmax,
        origin="lower",
        extent=(x - radius, x + radius, y + radius, y - radius),
        aspect="auto",
        interpolation="bilinear",
    )
    image.set_clip_path(Circle(center, radius, transform=canvas.transData))
    outline = _make_head_outline()
    canvas.plot(x + radius * outline.real, y - radius * outline.imag, color=TEXT_COLOR, linewidth=0.8)
    canvas.plot(
        x + radius * electrodes[:, 0],
        y - radius * electrodes[:, 1],
        color=TEXT_COLOR,
        marker=".",
        linestyle="",
        markersize=np.clip(80 / len(electrodes), 1, 7),
        markeredgewidth=0,
    )
    return image


def _project_positions(positions: NDArray[np.float64]) -> NDArray[np.float64]:
    """Apply an azimuthal equidistant projection, scaled so that every electrode is inside the unit disc."""
    x, y, z = (positions - _HEAD_CENTER).T
    radius, angle = np.arctan2(np.hypot(x, y), z) / (np.pi / 2), np.arctan2(y, x)
    radius *= 0.92 / max(radius.max(), 1.0)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


@lru_cache(maxsize=8)
def _compute_spline_weights(electrode_bytes: bytes) -> NDArray[np.float64]:
    """Compute the (n_pixels, n_channels) interpolation matrix, so that each map costs one product.

    The (n_channels, 2) electrode positions are passed as bytes, because arrays are not hashable.
    """
    electrodes = np.frombuffer(electrode_bytes).reshape(-1, 2)

    def evaluate_basis(points: NDArray[np.float64]) -> NDArray[np.float64]:
        squared_distances = ((points[:, None] - electrodes) ** 2).sum(axis=2)
        kernel = squared_distances * np.log(np.maximum(squared_distances, 1e-12))
        return np.column_stack([kernel, np.ones(len(points)), points])

    electrode_basis = evaluate_basis(electrodes)
    polynomial_constraints = np.column_stack([electrode_basis[:, -3:].T, np.zeros((3, 3))])
    system = np.vstack([electrode_basis, polynomial_constraints])
    return evaluate_basis(_make_pixels()) @ np.linalg.pinv(system)[:, : len(electrodes)]


def _make_pixels() -> NDArray[np.float64]:
    """Make the (n_pixels, 2) pixel centres of a map of the unit disc."""
    pixel_centers = (np.arange(_RESOLUTION) + 0.5) * 2 / _RESOLUTION - 1
    return np.stack(np.meshgrid(pixel_centers, pixel_centers), axis=-1).reshape(-1, 2)


def _make_head_outline() -> NDArray[np.complex128]:
    """Make the unit circle, ears and nose as points ``right + 1j * anterior``, separated by NaN."""
    angles = np.linspace(0, 2 * np.pi, 49)
    ear = 0.98 + 0.11 * np.sin(angles[:25:3]) + 0.2j * np.cos(angles[:25:3])
    nose = np.array([-0.14 + 0.99j, 1.15j, 0.14 + 0.99j])
    return np.concatenate([np.exp(1j * angles), [np.nan], ear, [np.nan], -ear, [np.nan], nose])
