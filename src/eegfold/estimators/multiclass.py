"""Conversion of an estimator's output to one score per class."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray


def predict_class_scores(estimator: Any, X: NDArray, n_classes: int) -> NDArray:
    """Predict class probabilities or, for a classifier without them, scores that rank classes as it does.

    Parameters
    ----------
    estimator : classifier
        Fitted on the labels ``0, ..., n_classes - 1``.
    X : ndarray of shape (n_samples, ...)
    n_classes : int

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        ``predict_proba``, else the softmax of ``decision_function``, else one-hot encoded ``predict``.

    Raises
    ------
    ValueError
        If ``decision_function`` returns neither one value per class nor one per pair of classes.
    """
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(X)
    if not hasattr(estimator, "decision_function"):
        return np.eye(n_classes)[np.asarray(estimator.predict(X), dtype=int)]

    margins = estimator.decision_function(X)
    if margins.ndim == 1:
        margins = np.column_stack([-margins, margins])
    elif n_classes > 2 and has_pairwise_margins(estimator):
        # Three classes have three pairs, so the shape alone does not identify this case.
        margins = convert_ovo_to_ovr(margins, n_classes)
    if margins.shape[1] != n_classes:
        raise ValueError(
            f"{type(estimator).__name__}.decision_function returned {margins.shape[1]} columns for "
            f"{n_classes} classes. It must return one column per class."
        )
    exponentials = np.exp(margins - margins.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def count_ovo_votes(pair_margins: NDArray, n_classes: int) -> NDArray[np.float64]:
    """Count the one-vs-one classifiers that vote for each class.

    Parameters
    ----------
    pair_margins : ndarray of shape (n_samples, n_classes * (n_classes - 1) / 2)
        For the pairs (0, 1), (0, 2), ..., (1, 2), .... A margin >= 0 is a vote for the first class.
    n_classes : int

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
    """
    votes = np.zeros((len(pair_margins), n_classes))
    for margins, (first, second) in zip(pair_margins.T, combinations(range(n_classes), 2), strict=True):
        is_second = margins < 0
        votes[:, first] += ~is_second
        votes[:, second] += is_second
    return votes


def convert_ovo_to_ovr(pair_margins: NDArray, n_classes: int) -> NDArray[np.float64]:
    """Convert one-vs-one margins to the scores of ``SVC(decision_function_shape="ovr")``.

    The score of a class is ``votes + s / (3 * (|s| + 1))``, where ``s`` is the sum of its margins. The second
    term lies in (-1/3, 1/3), so it breaks ties and never outweighs a vote. The parameters and the shape of
    the result are those of ``count_ovo_votes``.
    """
    margin_sums = np.zeros((len(pair_margins), n_classes))
    for margins, (first, second) in zip(pair_margins.T, combinations(range(n_classes), 2), strict=True):
        margin_sums[:, first] += margins
        margin_sums[:, second] -= margins
    return count_ovo_votes(pair_margins, n_classes) + margin_sums / (3 * (np.abs(margin_sums) + 1))


def has_pairwise_margins(estimator: Any) -> bool:
    """Return whether the fitted estimator that computes ``decision_function`` is a one-vs-one SVM."""
    if hasattr(estimator, "decision_function_shape"):
        return estimator.decision_function_shape == "ovo"
    if hasattr(estimator, "steps"):
        return has_pairwise_margins(estimator.steps[-1][1])
    # The delegates of searches, of stacking, and of wrappers such as RFE and SelfTrainingClassifier.
    for attribute in ("best_estimator_", "final_estimator_", "estimator_"):
        if hasattr(estimator, attribute):
            return has_pairwise_margins(getattr(estimator, attribute))
    return False
