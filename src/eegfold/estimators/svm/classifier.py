"""A support vector classifier with the parameters of scikit-learn's ``SVC`` and a faster RBF solver."""

from collections.abc import Callable
from math import inf
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if

from eegfold.estimators import validation
from eegfold.estimators.multiclass import convert_ovo_to_ovr, count_ovo_votes
from eegfold.estimators.svm.kernel import RBFKernel
from eegfold.estimators.svm.one_vs_one import compute_pair_margins, fit_precomputed_kernel, fit_working_sets
from eegfold.estimators.validation import ParameterRule

_MAX_SVC_SAMPLES = 200
"""Up to this many samples, ``SVC`` is as fast."""
_MAX_PRECOMPUTED_SAMPLES = 3000
_LARGE_C = 10
_MAX_PRECOMPUTED_SAMPLES_LARGE_C = 7000
"""A large ``C`` needs many SMO steps, and libsvm's steps are faster than NumPy's."""


class KernelSVC(ClassifierMixin, BaseEstimator):
    """Support vector classifier that solves the RBF problem with matrix products.

    It fits the same one-vs-one SVMs as ``SVC``, with the same stopping criterion. The whole fit is delegated
    to ``SVC`` for a small training set, another ``kernel``, ``probability=True``, a finite ``max_iter``, an
    infinite ``C`` or a sample weight of zero.

    The margins agree with ``SVC`` to about ``tol``. The kernel is float32, unless a large ``C`` or
    ``gamma`` or a small ``tol`` needs float64, and its cache takes at most 1 GiB, whatever ``cache_size``
    says. Time grows with the square of the training rows. A tie between the pairs' votes goes to the
    larger summed margin, as with ``SVC(break_ties=True)``; plain ``SVC.predict`` takes the first class. A
    ``C`` so small that every multiplier of a pair reaches it leaves that pair's intercept to rounding, in
    ``SVC`` too.

    Parameters
    ----------
    C, kernel, degree, gamma, coef0, shrinking, probability, tol, cache_size, class_weight, verbose, \
max_iter, decision_function_shape, break_ties, random_state
        As in ``sklearn.svm.SVC``.
    device : str
        Where the kernel is computed: ``"cpu"`` or ``"auto"`` for NumPy, or a PyTorch device.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    svc_ : SVC or None
        The delegate. If there is one, the attributes after ``n_iter_`` are None.
    n_iter_ : ndarray of shape (n_pairs,) or None
        The delegate's iteration counts.
    gamma_ : float
        The numeric value of ``gamma``.
    center_ : ndarray of shape (n_features,)
        The training mean, in the precision in which the kernel is computed.
    support_vectors_ : ndarray of shape (n_support, n_features)
        Sorted by class.
    support_labels_ : ndarray of shape (n_support,)
        The index in ``classes_`` of each support vector.
    dual_coef_ : ndarray of shape (n_support, n_classes)
        The non-negative multiplier of each support vector in the SVM against each class.
    intercept_ : ndarray of shape (n_pairs,)
    """

    stored_attributes: ClassVar[tuple[str, ...]] = (
        "classes_",
        "n_features_in_",
        "svc_",
        "n_iter_",
        "gamma_",
        "center_",
        "support_vectors_",
        "support_labels_",
        "dual_coef_",
        "intercept_",
    )
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {
        "C": validation.POSITIVE_NUMBER
        | ParameterRule("inf", lambda value: isinstance(value, float) and value == inf),
        "kernel": validation.make_choice_rule("rbf", "linear", "poly", "sigmoid", "precomputed")
        | ParameterRule("a callable", callable),
        "degree": validation.NON_NEGATIVE_INTEGER,
        "gamma": validation.NON_NEGATIVE_NUMBER | validation.make_choice_rule("scale", "auto"),
        "coef0": validation.NUMBER,
        "shrinking": validation.BOOLEAN,
        "probability": validation.BOOLEAN,
        "tol": validation.POSITIVE_NUMBER,
        "cache_size": validation.POSITIVE_NUMBER,
        "class_weight": validation.make_choice_rule("balanced")
        | validation.make_type_rule(dict)
        | validation.NONE,
        "verbose": validation.BOOLEAN | validation.NON_NEGATIVE_INTEGER,
        "max_iter": validation.NON_NEGATIVE_INTEGER
        | ParameterRule("-1", lambda value: isinstance(value, int) and value == -1),
        "decision_function_shape": validation.make_choice_rule("ovr", "ovo"),
        "break_ties": validation.BOOLEAN,
        "random_state": validation.RANDOM_STATE,
        "device": validation.STRING,
    }

    svc_: Any
    n_iter_: Any
    gamma_: Any
    center_: Any
    support_vectors_: Any
    support_labels_: Any
    dual_coef_: Any
    intercept_: Any

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: str | dict | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.device = device

    def fit(self, X: NDArray, y: NDArray, sample_weight: NDArray | None = None) -> Self:
        """Fit one SVM for each pair of classes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies ``C`` for each sample.
        """
        validation.validate_hyperparameters(self)
        X, y = validation.validate_training_data(self, X, y)
        sample_weight = validation.validate_sample_weight(sample_weight, len(X))
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.svc_ = self.n_iter_ = self.gamma_ = self.center_ = None
        self.support_vectors_ = self.support_labels_ = self.dual_coef_ = self.intercept_ = None

        if self._is_delegated(len(X), sample_weight):
            self.svc_ = self._make_svc().fit(X, y, sample_weight)
            self.n_iter_ = self.svc_.n_iter_
            return self
        bounds = self.C * compute_class_weight(self.class_weight, classes=self.classes_, y=y)[labels]
        if sample_weight is not None:
            bounds *= sample_weight
        self._fit_rbf(X, labels, bounds)
        return self

    def decision_function(self, X: NDArray) -> NDArray:
        """Return the decision values, shaped as those of ``SVC`` for ``decision_function_shape``."""
        X = validation.validate_prediction_data(self, X)
        if self.svc_ is not None:
            return self.svc_.decision_function(X)
        margins = self._compute_pair_margins(X)
        if len(self.classes_) == 2:
            return -margins[:, 0]
        if self.decision_function_shape == "ovo":
            return margins
        return convert_ovo_to_ovr(margins, len(self.classes_))

    def predict(self, X: NDArray) -> NDArray:
        """Return the class with the most votes for each sample."""
        X = validation.validate_prediction_data(self, X)
        if self.svc_ is not None:
            return self.svc_.predict(X)
        compute_scores = convert_ovo_to_ovr if self.break_ties else count_ovo_votes
        scores = compute_scores(self._compute_pair_margins(X), len(self.classes_))
        return self.classes_[scores.argmax(axis=1)]

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: NDArray) -> NDArray:
        """Return probabilities of shape (n_samples, n_classes). It exists only with ``probability=True``."""
        X = validation.validate_prediction_data(self, X)
        return self.svc_.predict_proba(X)

    def _is_delegated(self, n_samples: int, sample_weight: NDArray | None) -> bool:
        """Return whether the fit is left to ``SVC``."""
        return bool(
            n_samples <= _MAX_SVC_SAMPLES
            or self.kernel != "rbf"
            or self.probability
            or self.max_iter != -1
            or np.isinf(self.C)
            or len(self.classes_) < 2
            or (sample_weight is not None and sample_weight.min() == 0)
        )

    def _make_svc(self) -> SVC:
        """Make an unfitted ``SVC`` with the same hyperparameters."""
        params = self.get_params()
        del params["device"]
        if not self.probability:
            del params["probability"]  # scikit-learn deprecates any explicit value.
        return SVC(**params)

    def _fit_rbf(self, X: NDArray, labels: NDArray, bounds: NDArray) -> None:
        """Fit with eegfold's kernel, given each sample's class index and upper bound on its multipliers."""
        n_samples, n_features = X.shape
        variance = X.var(dtype=float)
        if self.gamma == "scale":
            self.gamma_ = float(1 / (n_features * variance)) if variance else 1.0
        elif self.gamma == "auto":
            self.gamma_ = 1 / n_features
        else:
            self.gamma_ = float(self.gamma)

        max_precomputed = _MAX_PRECOMPUTED_SAMPLES_LARGE_C if self.C > _LARGE_C else _MAX_PRECOMPUTED_SAMPLES
        is_precomputed = n_samples <= max_precomputed
        # A margin sums the rounding errors of many kernel values, each multiplied by up to C.
        exponent_scale = max(1, self.gamma_ * n_features * variance)
        float32_error = np.finfo(np.float32).eps * np.linalg.norm(bounds) * exponent_scale
        dtype = np.float64 if is_precomputed or float32_error > self.tol else np.float32
        self.center_ = X.mean(axis=0, dtype=float).astype(dtype)

        order = np.arange(n_samples) if is_precomputed else np.random.default_rng(0).permutation(n_samples)
        order = order[np.argsort(labels[order], kind="stable")]
        kernel = self._make_kernel()
        fit_pairs = fit_precomputed_kernel if is_precomputed else fit_working_sets
        alpha, self.intercept_ = fit_pairs(
            kernel, kernel.embed_samples(X[order]), labels[order], bounds[order], self.tol
        )
        is_support = alpha.any(axis=1)
        self.support_vectors_ = X[order[is_support]]
        self.support_labels_ = labels[order[is_support]]
        self.dual_coef_ = alpha[is_support]

    def _compute_pair_margins(self, X: NDArray) -> NDArray:
        """Compute the one-vs-one margins, of shape (n_samples, n_pairs)."""
        margins = compute_pair_margins(
            self._make_kernel(), X, self.support_vectors_, self.support_labels_, self.dual_coef_
        )
        return margins + self.intercept_

    def _make_kernel(self) -> RBFKernel:
        """Make the fitted kernel on the current ``device``."""
        return RBFKernel(self.gamma_, self.center_, self.device)
