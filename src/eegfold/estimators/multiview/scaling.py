"""The label-free transforms of a view, which are fitted on the training segments."""

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.segments import View
from eegfold.utils.symmetric import map_eigenvalues, pack_symmetric, unpack_symmetric

type ScalingState = dict[str, NDArray[np.float32]]

_MAX_FIT_ROWS = 2000
"""Scales and whitening matrices are estimated from at most about this many evenly spaced segments."""
_IQR_TO_STD = 1 / 1.349
_MAX_Z_SCORE = 4.0
_SPATIAL_SHRINKAGE = {"waveform": 0.2, "phase": 0.01}
_TEMPORAL_SHRINKAGE = 0.4
_N_FOURIER_FEATURES = 512


def fit_scaling(view: View, values: NDArray[np.float32], rng: np.random.Generator) -> ScalingState:
    """Estimate the transform of one view.

    - ``none`` centres the columns.
    - ``robust`` standardises them by their quartiles, and clips them at ±4.
    - ``tangent`` turns matrix logarithms into tangent vectors at their mean, to first order: in the mean's
      eigenbasis, whitening multiplies an entry by ``sinh(d) / d``, for half the eigenvalue difference ``d``.
    - ``spatiotemporal`` whitens over channels and over time, with a shrunk Kronecker covariance.
    - ``fourier`` is ``robust`` followed by random Fourier features of an RBF kernel (Rahimi and Recht 2007).

    Parameters
    ----------
    view : View
    values : ndarray of shape (n_segments, n_columns)
        All views' columns.
    rng : numpy.random.Generator

    Returns
    -------
    dict of str to ndarray
        Aggregate statistics only.
    """
    values = values[:: -(-len(values) // _MAX_FIT_ROWS)][:, view.columns]
    state = {"center": values.mean(axis=0)}
    if view.scaling in ("robust", "fourier"):
        ordered = np.sort(values, axis=0)
        lower, upper = ordered[len(values) // 4], ordered[-1 - len(values) // 4]
        # An interquartile range of 0 means a rare category, or a constant.
        scale = (upper - lower) * _IQR_TO_STD
        scale[upper == lower] = values[:, upper == lower].std(axis=0)
        center = (lower + upper) / 2
        state = {"center": center, "scale": np.where(scale > 1e-6 * np.abs(center), scale, 1)}
    if view.scaling == "fourier":
        n_columns = values.shape[1]
        state["frequencies"] = rng.standard_normal((n_columns, _N_FOURIER_FEATURES // 2)) / np.sqrt(n_columns)
    elif view.scaling == "tangent":
        eigenvalues, state["basis"] = np.linalg.eigh(unpack_symmetric(state["center"], view.n_channels))
        half_differences = np.abs(eigenvalues[:, None] - eigenvalues) / 2 + 1e-6
        state["gains"] = np.sinh(half_differences) / half_differences
    elif view.scaling == "spatiotemporal":
        epochs = (values - state["center"]).reshape(len(values), view.n_channels, -1)
        state["spatial"] = _compute_whitener((epochs @ epochs.mT).sum(axis=0), _SPATIAL_SHRINKAGE[view.kind])
        series = (state["spatial"] @ epochs).reshape(-1, epochs.shape[2])
        if view.kind == "phase":  # Cosine coefficients are already nearly uncorrelated.
            variances = np.square(series).mean(axis=0) / max(np.square(series).mean(), 1e-30)
            state["gains"] = ((1 - _TEMPORAL_SHRINKAGE) * variances + _TEMPORAL_SHRINKAGE) ** -0.5
        else:
            state["temporal"] = _compute_whitener(series.T @ series, _TEMPORAL_SHRINKAGE)
    return {name: array.astype(np.float32) for name, array in state.items()}


def apply_scaling(view: View, state: ScalingState, values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Transform ``values``, of shape (n_segments, n_columns), with the result of ``fit_scaling``."""
    scaled = values - state["center"]
    if view.scaling in ("robust", "fourier"):
        scaled /= state["scale"]
        np.clip(scaled, -_MAX_Z_SCORE, _MAX_Z_SCORE, out=scaled)
    if view.scaling == "fourier":
        phases = scaled @ state["frequencies"]
        waves = np.empty((len(phases), 2, phases.shape[1]), phases.dtype)
        np.cos(phases, out=waves[:, 0])
        np.sin(phases, out=waves[:, 1])
        return waves.reshape(len(phases), 2 * phases.shape[1])
    if view.scaling == "tangent":
        rotated = state["basis"].T @ unpack_symmetric(scaled, view.n_channels) @ state["basis"]
        return pack_symmetric(rotated * state["gains"])
    if view.scaling == "spatiotemporal":
        epochs = state["spatial"] @ scaled.reshape(len(scaled), view.n_channels, -1)
        series = epochs.reshape(-1, epochs.shape[2])
        series = series * state["gains"] if view.kind == "phase" else series @ state["temporal"]
        return series.reshape(len(scaled), -1)
    return scaled


def count_scaled_columns(state: ScalingState) -> int:
    """Return the number of columns that ``apply_scaling`` gives."""
    return 2 * state["frequencies"].shape[1] if "frequencies" in state else len(state["center"])


def _compute_whitener(scatter: NDArray, shrinkage: float) -> NDArray[np.float32]:
    """Compute the inverse square root of a scatter matrix that is shrunk towards the identity."""
    normalized = scatter * (len(scatter) / max(float(np.trace(scatter)), 1e-30))
    shrunk = (1 - shrinkage) * normalized + shrinkage * np.eye(len(scatter))
    return map_eigenvalues(shrunk, lambda eigenvalues: eigenvalues**-0.5).astype(np.float32)
