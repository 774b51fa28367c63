"""Validation of the indices and sizes in a loaded estimator.

Compiled prediction code uses them without bounds checks, so an invalid value would crash or hang the
process. scikit-learn's objects are inspected through their attribute dictionaries, which are what the file
supplied.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def check_tree_structure(
    left_children: ArrayLike,
    right_children: ArrayLike,
    split_features: ArrayLike,
    is_split: NDArray[np.bool_],
    n_features: int,
) -> None:
    """Check that traversing a decision tree terminates and stays within its arrays.

    Parameters
    ----------
    left_children, right_children : array-like of shape (n_nodes,)
        The node index of each node's children.
    split_features : array-like of shape (n_nodes,)
        The feature index on which each node splits.
    is_split : ndarray of shape (n_nodes,), dtype bool
        False for leaves, whose other values are ignored.
    n_features : int
        The number of input features.

    Raises
    ------
    ValueError
        If an index is out of range, or the nodes contain a cycle.
    """
    n_nodes = len(is_split)
    children = np.concatenate([np.asarray(left_children)[is_split], np.asarray(right_children)[is_split]])
    features = np.asarray(split_features)[is_split]
    # No path from the root has a cycle if the root has no parent and every other node has at most one.
    if not (
        n_nodes > 0
        and ((children > 0) & (children < n_nodes)).all()
        and len(np.unique(children)) == len(children)
        and ((features >= 0) & (features < n_features)).all()
    ):
        raise ValueError("a tree has a cycle, or a node or feature index that is out of range")


def check_estimator_bounds(estimator: Any, n_features: int) -> None:
    """Check every scikit-learn tree, SVM and nearest-neighbour classifier within an estimator.

    Parameters
    ----------
    estimator : object
        The loaded estimator, which is searched recursively.
    n_features : int
        The number of its input features. A nested estimator is checked against its own
        ``n_features_in_``, which it enforces on its input.

    Raises
    ------
    ValueError
        If an index is out of range, or the sizes of two arrays do not match.
    """
    _check_recursively(estimator, n_features, visited=set())


def _check_recursively(value: Any, n_features: int, visited: set[tuple[int, int]]) -> None:
    """Check ``value`` and everything that it contains, skipping objects in ``visited``."""
    if (id(value), n_features) in visited:
        return
    visited.add((id(value), n_features))
    type_name = type(value).__name__
    is_object_array = isinstance(value, np.ndarray) and value.dtype == object
    if type_name == "Tree":
        _check_decision_tree(value, n_features)
    elif type_name == "TreePredictor":
        _check_histogram_tree(value.nodes, n_features)
    elif isinstance(value, dict | list | tuple | set) or is_object_array:
        for item in value.values() if isinstance(value, dict) else value:
            _check_recursively(item, n_features, visited)
    elif hasattr(value, "__dict__") and not isinstance(value, type):
        state = vars(value)
        _check_recursively(state, state.get("n_features_in_", n_features), visited)
        if type_name.startswith("GradientBoosting") and "estimators_" in state:
            _check_boosting_stages(state, is_classifier=type_name.endswith("Classifier"))
        if "_dual_coef_" in state:
            _check_libsvm_sizes(state)
        if {"_fit_X", "_y", "classes_"} <= state.keys():
            _check_neighbor_labels(state)


def _check_decision_tree(tree: Any, n_features: int) -> None:
    """Check the ``tree_`` attribute of a decision tree."""
    if tree.node_count != tree.capacity or tree.value.size < tree.node_count:
        raise ValueError("a tree's node count does not match its arrays")
    is_split = tree.children_left != -1
    check_tree_structure(tree.children_left, tree.children_right, tree.feature, is_split, n_features)


def _check_histogram_tree(nodes: NDArray, n_features: int) -> None:
    """Check the nodes of one tree of histogram-based gradient boosting."""
    is_split = nodes["is_leaf"] == 0
    check_tree_structure(nodes["left"], nodes["right"], nodes["feature_idx"], is_split, n_features)
    if nodes["is_categorical"].any():
        raise ValueError("a tree has a categorical split")


def _check_boosting_stages(state: dict[str, Any], *, is_classifier: bool) -> None:
    """Check that the trees of gradient boosting agree with each other and with its initial predictions.

    It validates its input against the first tree only, and adds each tree of a stage to one column of the
    initial predictions.
    """
    stages, initial_estimator = state["estimators_"], state["init_"]
    feature_counts = {tree.n_features_in_ for tree in stages.flat}
    if len(feature_counts) != 1:
        raise ValueError("the trees of a gradient boosting model have different numbers of features")
    example = np.zeros((1, feature_counts.pop()), dtype=np.float32)
    if initial_estimator == "zero":
        n_columns = state["n_trees_per_iteration_"]
    elif not is_classifier:
        n_columns = initial_estimator.predict(example).size
    elif state["_loss"].is_multiclass:
        n_columns = initial_estimator.predict_proba(example).size
    else:
        n_columns = 1
    if n_columns != stages.shape[1]:
        raise ValueError("the number of trees per boosting stage does not match the number of classes")


def _check_libsvm_sizes(state: dict[str, Any]) -> None:
    """Check that the arrays of a libsvm model have consistent sizes."""
    n_vectors, vectors_per_class = len(state["support_"]), state["_n_support"]
    if "classes_" not in state:
        # libsvm treats a regressor as two classes, of which only the first has support vectors.
        if vectors_per_class.shape != (2,):
            raise ValueError("the support vectors do not match their coefficients")
        vectors_per_class = np.array([vectors_per_class[0], 0])
    n_classes = len(vectors_per_class)
    n_pairs = n_classes * (n_classes - 1) // 2
    if not (
        (vectors_per_class >= 0).all()
        and vectors_per_class.sum() == len(state["support_vectors_"]) == n_vectors
        and state["_dual_coef_"].shape == (n_classes - 1, n_vectors)
        and state["_intercept_"].shape == (n_pairs,)
        and len(state["_probA"]) == len(state["_probB"]) in (0, n_pairs)
    ):
        raise ValueError("the support vectors do not match their coefficients")


def _check_neighbor_labels(state: dict[str, Any]) -> None:
    """Check that a nearest-neighbour classifier has one valid class index per training sample."""
    labels, n_classes = state["_y"], len(state["classes_"])
    if labels.shape != state["_fit_X"].shape[:1] or not ((labels >= 0) & (labels < n_classes)).all():
        raise ValueError("the labels of a nearest-neighbour classifier do not match its samples or classes")
