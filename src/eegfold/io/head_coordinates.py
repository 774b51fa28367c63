"""Conversion of electrode coordinates to MNE's head frame: metres, x to the right, y to the nose, z up."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eegfold.utils.channels import get_standard_positions, normalize_channel_name

_HEAD_RADIUS = 0.095
# In metres. An infant's and a large adult's head lie within these bounds, but a wrong unit does not.
_MIN_HEAD_RADIUS = 0.04
_MAX_HEAD_RADIUS = 0.15
_AXIS_VECTORS = {
    "R": (1, 0, 0),
    "L": (-1, 0, 0),
    "A": (0, 1, 0),
    "P": (0, -1, 0),
    "S": (0, 0, 1),
    "I": (0, 0, -1),
}
_EGI_TEMPLATES = {
    32: "GSN-HydroCel-32",
    64: "GSN-HydroCel-65_1.0",
    128: "GSN-HydroCel-129",
    256: "GSN-HydroCel-257",
}
_MIN_TEMPLATE_MATCHES = 6
_MAX_TEMPLATE_ERROR = 0.3
"""The RMS distance from the template, relative to the electrodes' spread. A quarter turn gives about 1.2."""


def convert_to_head_coordinates(
    names: Sequence[str],
    points: NDArray[np.float64],
    frame: str | None,
    landmarks: NDArray[np.float64] | None,
) -> NDArray[np.float64] | None:
    """Convert electrode coordinates to metres in MNE's head coordinate frame.

    Published files often declare a wrong unit or frame. The unit therefore follows from the size of a head,
    and the frame is checked against a template of the same electrodes, if there is one.

    Parameters
    ----------
    names : sequence of str
    points : ndarray of shape (n_electrodes, 3)
        In any unit.
    frame : str or None
        ``MNI``, or the directions of the x, y and z axes, such as ``ALS`` for anterior, left, superior.
    landmarks : ndarray of shape (3, 3) or None
        The nasion, LPA and RPA, in the frame and unit of ``points``. They take priority over ``frame``.

    Returns
    -------
    ndarray of shape (n_electrodes, 3) or None
        None if neither the arguments nor the names determine the axes.
    """
    from mne.channels import compute_native_head_t, make_dig_montage, make_standard_montage
    from mne.transforms import apply_trans

    # With landmarks, the origin may lie anywhere, such as at a digitizer's transmitter.
    origin = 0 if landmarks is None else landmarks[1:].mean(axis=0)
    scale = _infer_scale(float(np.median(np.linalg.norm(points - origin, axis=1))))
    converted = None
    if landmarks is not None:
        nasion, lpa, rpa = landmarks * scale
        montage = make_dig_montage(nasion=nasion, lpa=lpa, rpa=rpa)
        converted = apply_trans(compute_native_head_t(montage), points * scale)
    elif frame == "MNI":
        converted = apply_trans(compute_native_head_t(make_standard_montage("colin27_1005")), points * scale)
    elif frame:
        converted = points * scale @ np.array([_AXIS_VECTORS[axis] for axis in frame])

    template = _get_template_positions(names)
    if np.isfinite(template).all(axis=1).sum() < _MIN_TEMPLATE_MATCHES:
        return converted
    if converted is not None and _matches_template(converted, template):
        return converted
    aligned = _align_to_template(points, template)
    return aligned if _matches_template(aligned, template) else converted


def _infer_scale(radius: float) -> float:
    """Return the metres per unit of a head with ``radius``: that of m, cm or mm, or else of a template."""
    if np.isclose(radius, 1, atol=0.2):  # A unit sphere.
        return _HEAD_RADIUS / radius
    scales = [scale for scale in (1, 1e-2, 1e-3) if _MIN_HEAD_RADIUS < radius * scale < _MAX_HEAD_RADIUS]
    return scales[0] if scales else _HEAD_RADIUS / radius


def _get_template_positions(names: Sequence[str]) -> NDArray[np.float64]:
    """Look up the names in an EGI net of that size, or else among the 10-05 sites. NaN where unknown."""
    from mne.channels import compute_native_head_t, make_standard_montage

    numbers = [int(name[1:]) for name in names if re.fullmatch(r"E\d+", name)]
    if len(numbers) < len(names) / 2:
        return get_standard_positions([normalize_channel_name(name) for name in names])
    net_size = min(_EGI_TEMPLATES, key=lambda size: abs(size - max(numbers)))
    montage = make_standard_montage(_EGI_TEMPLATES[net_size])
    montage.apply_trans(compute_native_head_t(montage))
    net_positions = montage.get_positions()["ch_pos"]
    return np.array([net_positions.get(name, np.full(3, np.nan)) for name in names])


def _standardize_points(
    points: NDArray[np.float64], mask: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    """Centre and scale ``points`` by those at ``mask``, and also return the centre and the RMS radius."""
    center = points[mask].mean(axis=0)
    radius = float(np.sqrt(((points[mask] - center) ** 2).sum(axis=1).mean())) or 1.0
    return (points - center) / radius, center, radius


def _matches_template(points: NDArray[np.float64], template: NDArray[np.float64]) -> bool:
    """Return whether ``points`` have the arrangement and orientation of ``template``, at any size."""
    mask = np.isfinite(template).all(axis=1)
    errors = (_standardize_points(points, mask)[0] - _standardize_points(template, mask)[0])[mask]
    return bool(np.sqrt((errors**2).sum(axis=1).mean()) < _MAX_TEMPLATE_ERROR)


def _align_to_template(points: NDArray[np.float64], template: NDArray[np.float64]) -> NDArray[np.float64]:
    """Shift, scale and rotate or mirror ``points`` to fit ``template`` (Procrustes analysis)."""
    from scipy.linalg import orthogonal_procrustes

    mask = np.isfinite(template).all(axis=1)
    standardized, _, _ = _standardize_points(points, mask)
    standardized_template, center, radius = _standardize_points(template, mask)
    rotation, _ = orthogonal_procrustes(standardized[mask], standardized_template[mask])
    return standardized @ rotation * radius + center
