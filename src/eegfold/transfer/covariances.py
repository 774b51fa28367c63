"""Covariance matrices of signal windows, and the whitening matrices that align sessions."""

import numpy as np
from numpy.typing import NDArray

from eegfold.transfer.state import StreamingState

_RIEMANNIAN_MEAN_TOLERANCE = 1e-4


def estimate_oas_covariances(signals: NDArray) -> NDArray[np.float64]:
    """Estimate each window's covariance with oracle approximating shrinkage (OAS; Chen et al. 2010).

    Shrinkage is needed because an average reference and ICA leave the signals rank-deficient. The result
    equals ``sklearn.covariance.oas``, vectorised over windows, plus ``1e-12 * I`` for flat windows.

    Parameters
    ----------
    signals : ndarray of shape (n_windows, n_channels, n_times)

    Returns
    -------
    ndarray of shape (n_windows, n_channels, n_channels), float64
    """
    _, n_channels, n_times = signals.shape
    centered = signals - signals.mean(axis=-1, keepdims=True, dtype=float)
    covariances = centered @ centered.mT / n_times
    mean_variances = np.trace(covariances, axis1=1, axis2=2)[:, None, None] / n_channels
    mean_squares = (covariances**2).mean(axis=(1, 2), keepdims=True)
    denominators = np.maximum((n_times + 1) * (mean_squares - mean_variances**2 / n_channels), 1e-300)
    shrinkages = np.minimum(mean_squares + mean_variances**2, denominators) / denominators
    return (1 - shrinkages) * covariances + (shrinkages * mean_variances + 1e-12) * np.eye(n_channels)


def uses_riemannian_mean(calibration: str, alignment: str) -> bool:
    """Return whether ``compute_whiteners`` calls pyRiemann, which imports PyTorch if it is installed."""
    return calibration == "unlabelled" and alignment == "riemann"


def compute_whiteners(
    covariances: NDArray[np.float64], calibration: str, alignment: str, state: StreamingState
) -> NDArray[np.float64]:
    """Compute the inverse square root of a session's mean covariance.

    Parameters
    ----------
    covariances : ndarray of shape (n_windows, [n_bands,] n_channels, n_channels)
        In chronological order.
    calibration : {"unlabelled", "causal"}
        ``"causal"`` uses the running arithmetic mean, which gives one matrix per window.
    alignment : {"riemann", "euclidean"}
        The mean used under ``"unlabelled"``: Riemannian or arithmetic.
    state : StreamingState
        The state of the session.

    Returns
    -------
    ndarray of the shape of one window's covariances, or of all windows' if causal
    """
    if calibration == "causal":
        mean = state.update_running_mean("covariances", covariances)
    elif uses_riemannian_mean(calibration, alignment):
        from pyriemann.geometry.mean import mean_riemann

        mean = mean_riemann(np.moveaxis(covariances, 0, -3), tol=_RIEMANNIAN_MEAN_TOLERANCE)
    else:
        mean = covariances.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(mean)
    return (eigenvectors * eigenvalues[..., None, :] ** -0.5) @ eigenvectors.mT
