"""Extended infomax ICA, fitted by Picard (Ablin et al. 2018) with a faster form of its default density."""

import warnings

import numpy as np
from numpy.typing import NDArray

_TOLERANCE = 1e-3
_MAX_ITERATIONS = 200


class TanhDensity:
    """Picard's ``"tanh"`` density, without the slow float64 ``log1p`` and ``tanh``.

    The line search only compares losses, so float32 suffices for `log_lik`. The score stays in float64: the
    iteration amplifies a rounding error of float32 until some recordings reach another local optimum.
    """

    def log_lik(self, source: NDArray[np.float64]) -> NDArray[np.float64]:
        """Compute ``log(2 cosh(source))`` as ``|source| + log(1 + exp(-2 |source|))``."""
        magnitudes = np.abs(source, dtype=np.float32)
        values = -2 * magnitudes
        np.exp(values, out=values)
        values += 1
        np.log(values, out=values)
        values += magnitudes
        return values.astype(float)  # Picard averages the values in their own precision.

    def score_and_der(self, sources: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Compute ``tanh(sources)`` as ``1 - 2 / (exp(2 sources) + 1)``, and its derivative."""
        scores = 2 * sources
        with np.errstate(over="ignore"):
            np.exp(scores, out=scores)
        scores += 1
        np.divide(-2, scores, out=scores)
        scores += 1
        derivatives = np.square(scores)
        return scores, np.subtract(1, derivatives, out=derivatives)


def fit_infomax(whitened: NDArray[np.float64], seed: int) -> NDArray[np.float64]:
    """Fit extended infomax.

    Parameters
    ----------
    whitened : ndarray of shape (n_components, n_samples)
    seed : int
        Seeds the initial rotation.

    Returns
    -------
    ndarray of shape (n_components, n_components)
        The unmixing matrix.
    """
    from picard import picard

    with warnings.catch_warnings():
        # Artifact components converge first; only near-Gaussian components are unconverged at max_iter.
        warnings.filterwarnings("ignore", "Picard did not converge")
        warnings.filterwarnings("ignore", "Using a different density than tanh")
        # Picard's extended mode only tracks the covariance of the sources if it whitens the data itself.
        whitening, unmixing, _ = picard(
            whitened,
            fun=TanhDensity(),
            check_fun=False,  # Its finite differences need float64.
            ortho=False,
            extended=True,
            tol=_TOLERANCE,
            max_iter=_MAX_ITERATIONS,
            random_state=seed,
        )
    return unmixing @ whitening
