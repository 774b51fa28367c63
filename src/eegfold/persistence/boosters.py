"""Serialisation of LightGBM and XGBoost models in their native formats, which later releases still read."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.persistence.bounds_checks import check_tree_structure

_LIGHTGBM_CATEGORICAL_FLAG = 1
"""The bit of a node's ``decision_type`` that marks a categorical split."""


@dataclass(frozen=True)
class LightGBMPredictor:
    """A loaded LightGBM model. ``LGBMClassifier`` has no public way to restore itself from model text.

    Attributes
    ----------
    booster_ : lightgbm.Booster
        The trees.
    """

    booster_: Any

    def predict(self, X: NDArray) -> NDArray:
        """Return a regressor's predictions for ``X``, of shape (n_samples,)."""
        return np.asarray(self.booster_.predict(X, num_threads=1))

    def predict_proba(self, X: NDArray) -> NDArray:
        """Return the class probabilities of ``X``, of shape (n_samples, n_classes)."""
        probabilities = self.booster_.predict(X, num_threads=1)
        if probabilities.ndim == 1:
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities


def dump_lightgbm(estimator: Any) -> bytes:
    """Serialise a fitted ``LGBMClassifier`` or a ``LightGBMPredictor`` as LightGBM's model text."""
    return estimator.booster_.model_to_string().encode()


def load_lightgbm(content: bytes, n_features: int) -> LightGBMPredictor:
    """Validate and load a LightGBM model.

    Parameters
    ----------
    content : bytes
        The result of ``dump_lightgbm``.
    n_features : int
        The number of input features.

    Returns
    -------
    LightGBMPredictor

    Raises
    ------
    ValueError
        If a tree has an invalid index or a categorical split.
    """
    from lightgbm import Booster

    model_text = content.decode()
    for tree_text in model_text.partition("\nend of trees")[0].split("\nTree=")[1:]:
        _check_lightgbm_tree(dict(re.findall(r"^(\w+)=(.*)$", tree_text, re.MULTILINE)), n_features)
    return LightGBMPredictor(Booster(model_str=model_text))


def dump_xgboost(estimator: Any) -> bytes:
    """Serialise a fitted ``XGBClassifier`` as XGBoost's JSON."""
    return bytes(estimator.get_booster().save_raw("json"))


def load_xgboost(content: bytes, n_features: int) -> Any:
    """Validate and load an XGBoost model.

    Parameters
    ----------
    content : bytes
        The result of ``dump_xgboost``.
    n_features : int
        The number of input features.

    Returns
    -------
    xgboost.XGBClassifier or xgboost.XGBRegressor

    Raises
    ------
    ValueError
        If a tree has an invalid index or a categorical split.
    """
    from xgboost import XGBClassifier, XGBRegressor

    learner = json.loads(content)["learner"]
    booster = learner["gradient_booster"]
    model = booster.get("gbtree", booster)["model"]  # A DART booster nests its trees under "gbtree".
    for tree in model.get("trees", ()):
        left_children = np.array(tree["left_children"])
        is_split = left_children != -1
        check_tree_structure(
            left_children, tree["right_children"], tree["split_indices"], is_split, n_features
        )
        if any(tree["split_type"]):
            raise ValueError("a tree has a categorical split")
    n_outputs = max(int(learner["learner_model_param"]["num_class"]), 1)
    if not np.isin(model.get("tree_info", []), range(n_outputs)).all():
        raise ValueError("a tree has a class index that is out of range")
    is_classifier = learner["objective"]["name"].startswith(("binary:", "multi:"))
    estimator = XGBClassifier(n_jobs=1) if is_classifier else XGBRegressor(n_jobs=1)
    estimator.load_model(bytearray(content))
    return estimator


def _check_lightgbm_tree(fields: dict[str, str], n_features: int) -> None:
    """Check one tree of LightGBM's model text, given as its ``name=value`` lines."""
    n_leaves = int(fields["num_leaves"])
    n_splits = n_leaves - 1

    def parse_integers(name: str) -> NDArray:
        return np.array(fields.get(name, "").split(), dtype=int)

    def parse_children(name: str) -> NDArray:
        """Return node indices in which the leaves follow the splits. LightGBM writes leaf i as ``~i``."""
        children = parse_integers(name)
        return np.pad(np.where(children < 0, n_splits + ~children, children), (0, n_leaves))

    check_tree_structure(
        left_children=parse_children("left_child"),
        right_children=parse_children("right_child"),
        split_features=np.pad(parse_integers("split_feature"), (0, n_leaves)),
        is_split=np.arange(n_splits + n_leaves) < n_splits,
        n_features=n_features,
    )
    if (parse_integers("decision_type") & _LIGHTGBM_CATEGORICAL_FLAG).any():
        raise ValueError("a tree has a categorical split")
    if not np.isin(parse_integers("leaf_features"), range(n_features)).all():
        raise ValueError("a linear leaf has a feature index that is out of range")
