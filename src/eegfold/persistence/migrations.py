"""Migration of model files from earlier format versions. No other module knows the earlier names.

Version 1 stored every instance attribute of an estimator, under the names that it had at the time. The
migration rewrites the parts in memory, so that the loader handles the current version only. Version 3 only
adds fields to version 2, and their defaults give the earlier behaviour.
"""

import json
from collections.abc import Mapping
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray
from safetensors import numpy as safetensors

from eegfold.estimators.multiclass import has_pairwise_margins
from eegfold.persistence.schema import ARRAYS_PART, CARD_PART, FORMAT_VERSION, MODEL_PART
from eegfold.persistence.serialization import StateEncoder
from eegfold.persistence.skops_parts import SKOPS_SCHEMA, validate_skops_part
from eegfold.results.migrations import migrate_finding, migrate_headline

type JsonObject = dict[str, Any]

# Each table maps version 1 names to version 2 names.
_CARD_KEYS = {
    "eegfold": "eegfold_version",
    "libraries": "library_versions",
    "created": "created_at",
    "features": "feature_names",
    "classes": "class_counts",
    "leak": "leakage",
    "feature_spreads": "feature_stds",
    "trained_on": "training_hashes",
}
_MODEL_KEYS = {
    "grid": "param_grid",
    "seen": "class_indices",
    "reweight": "class_weights",
    "mean": "feature_mean",
    "scale": "feature_scale",
    "trial_run": "reference_predictions",
}
_TANGENT_SPACE_ATTRIBUTES = {"tangent_": "tangent_space_", "centre_": "tangent_mean_"}
_MIXTURE_ATTRIBUTES = {
    "labels_": "stimulus_labels_",
    "levels_": "trial_mixture_",
    "windows_": "window_mixture_",
}
_SVM_SOLVER_ATTRIBUTES = {
    "gamma_": "gamma_",
    "centre_": "center_",
    "offsets_": "intercept_",
    "vectors_": "support_vectors_",
    "labels_": "support_labels_",
    "alpha_": "dual_coef_",
}
_ATTRIBUTES_BY_MODEL = {
    "riemann": _TANGENT_SPACE_ATTRIBUTES,
    "xdawn": _TANGENT_SPACE_ATTRIBUTES,
    "mixture": _MIXTURE_ATTRIBUTES,
    "trial-mixture": _MIXTURE_ATTRIBUTES,
    "stimulus-probe": {
        "step_": "window_step_",
        "within_trial_": "standardize_within_trials_",
        "labels_": "stimulus_class_probabilities_",
    },
}
_GAUSSIAN_MIXTURE_ATTRIBUTES = {"weights": "coef", "offsets": "intercept", "stimuli": "component_stimuli"}
_TORCH_KEY_SEGMENTS = {
    "centre": "center",
    "spread": "scale",
    "first": "first_pooling",
    "second": "second_pooling",
}

_OPTIONAL_ATTRIBUTES_BY_MODEL = {
    "mixture": ("trial_mixture_", "window_mixture_"),
    "trial-mixture": ("trial_mixture_", "window_mixture_"),
    "stimulus-probe": ("mean_", "scale_"),
}
"""Attributes that version 1 omitted where they were unused, and that are None in version 2."""

_TREE_ESTIMATOR_MODULES = ("sklearn.tree._classes", "sklearn.ensemble._forest")
_CATEGORICAL_FITTED_ATTRIBUTES = (
    "is_categorical_",
    "_categorical_encoder",
    "_categorical_counts",
    "_preprocessor",
)
_NUMERIC_SPLIT_KIND = 0
_LEAF_SPLIT_KIND = -1


def migrate_parts(parts: dict[str, bytes]) -> dict[str, bytes]:
    """Convert the parts of a model file to the current format version.

    Parameters
    ----------
    parts : dict of str to bytes
        The parts as they were read. They are not modified.

    Returns
    -------
    dict of str to bytes
        The parts in the current version.
    """
    card = json.loads(parts[CARD_PART])
    if card["format_version"] != 1:
        return parts | {CARD_PART: json.dumps(migrate_card(card)).encode()}
    migrated = {
        name: _migrate_skops_trees(content) if name.endswith(".skops") else content
        for name, content in parts.items()
    }
    model = _rename_keys(json.loads(parts[MODEL_PART], object_hook=_migrate_encoded_value), _MODEL_KEYS)
    model["migrated_from_version"] = 1
    model["registry_name"] = model["name"] if model.pop("registered") else None
    if model["estimator"].get("kind") == "model":
        state = model["estimator"]["attributes"]
        if model["name"] == "knn":
            model["estimator"], migrated[ARRAYS_PART] = _migrate_knn(state, parts[ARRAYS_PART])
        elif model["name"] == "svm-rbf":
            model["estimator"] = _migrate_kernel_svm(state)
        else:
            model["estimator"] = _migrate_estimator(state, model["name"], card["input_shape"][0])
    migrated[MODEL_PART] = json.dumps(model).encode()
    migrated[CARD_PART] = json.dumps(migrate_card(card)).encode()
    return migrated


def has_valid_reference_predictions(record: JsonObject, estimator: Any) -> bool:
    """Return False for a version 1 one-vs-one SVM of three classes, whose stored scores are wrong.

    They are the softmax of its three pair margins. The SVM itself is intact, and now predicts correctly.

    Parameters
    ----------
    record : dict
        The migrated content of ``model.json``.
    estimator : classifier
        The loaded estimator.
    """
    is_version_1 = record.get("migrated_from_version") == 1
    return not (is_version_1 and has_pairwise_margins(estimator) and len(estimator.classes_) == 3)


def migrate_card(card: JsonObject) -> JsonObject:
    """Convert a model card to the current format version.

    Parameters
    ----------
    card : dict
        The parsed content of ``eegfold.json``.

    Returns
    -------
    dict
        The fields of a ``ModelCard``.
    """
    if card["format_version"] == 2:
        return card | {"format_version": FORMAT_VERSION}
    if card["format_version"] != 1:
        return card
    card = _rename_keys(card, _CARD_KEYS) | {"format_version": FORMAT_VERSION}
    if card["score"] is not None:
        card["score"] = migrate_headline(card["score"])
    card["findings"] = [migrate_finding(finding) for finding in card.get("findings", ())]
    return card


def _rename_keys(values: Mapping[str, Any], new_names: Mapping[str, str]) -> JsonObject:
    """Return ``values`` with the keys in ``new_names`` replaced."""
    return {new_names.get(name, name): value for name, value in values.items()}


def _migrate_encoded_value(encoded: JsonObject) -> JsonObject:
    """Rename the kind, the attributes or the PyTorch keys of one JSON object in ``model.json``."""
    match encoded:
        case {"kind": "label-binariser"}:
            return encoded | {"kind": "label-binarizer"}
        case {"kind": "gaussians", "attributes": attributes}:
            renamed = _rename_keys(attributes, _GAUSSIAN_MIXTURE_ATTRIBUTES)
            return {"kind": "tied-gaussian-mixture", "attributes": renamed}
        case {"weights": dict(weights), **other_keys} if not other_keys:
            return {"weights": {_migrate_torch_key(key): value for key, value in weights.items()}}
    return encoded


def _migrate_torch_key(key: str) -> str:
    """Rename the segments of a dotted key in a state dict."""
    return ".".join(_TORCH_KEY_SEGMENTS.get(segment, segment) for segment in key.split("."))


def _select_params(state: JsonObject) -> JsonObject:
    """Return the hyperparameters in ``state``, whose names neither start nor end with an underscore."""
    return {name: value for name, value in state.items() if name == name.strip("_")}


def _migrate_estimator(state: JsonObject, model_name: str, n_features: int) -> JsonObject:
    """Split the state of one of eegfold's estimators into hyperparameters and renamed fitted attributes."""
    fitted = {name: value for name, value in state.items() if name.endswith("_")}
    attributes = dict.fromkeys(_OPTIONAL_ATTRIBUTES_BY_MODEL.get(model_name, ()))
    attributes |= _rename_keys(fitted, _ATTRIBUTES_BY_MODEL.get(model_name, {}))
    attributes["n_features_in_"] = n_features
    return {"kind": "model", "params": _select_params(state), "attributes": attributes}


def _migrate_kernel_svm(state: JsonObject) -> JsonObject:
    """Convert ``svm-rbf``, which was a subclass of ``SVC`` and now holds an ``SVC`` in ``svc_``."""
    params = {name: value for name, value in _select_params(state).items() if name not in ("nu", "epsilon")}
    if params.get("probability") == "deprecated":
        params["probability"] = False
    attributes = {"classes_": state["classes_"], "n_features_in_": state["n_features_in_"], "n_iter_": None}
    if state["by_libsvm_"]:
        svc_state = {name: value for name, value in state.items() if name not in ("device", "by_libsvm_")}
        attributes["svc_"] = {"kind": "kernel-svm", "attributes": svc_state}
        attributes |= dict.fromkeys(_SVM_SOLVER_ATTRIBUTES.values())
    else:
        attributes["svc_"] = None
        attributes |= {new_name: state[old_name] for old_name, new_name in _SVM_SOLVER_ATTRIBUTES.items()}
    return {"kind": "model", "params": params, "attributes": attributes}


def _migrate_knn(state: JsonObject, arrays_part: bytes) -> tuple[JsonObject, bytes]:
    """Refit ``knn`` as scikit-learn's classifier, and return its encoding and the new array part."""
    from sklearn.neighbors import KNeighborsClassifier

    arrays = safetensors.load(arrays_part)
    classes, labels, points = (
        arrays.pop(state[name]["array"]) for name in ("classes_", "labels_", "points_")
    )
    # The stored points have padding rows at the end, and their squared norms in an additional column.
    X = np.ascontiguousarray(points[: len(labels), :-1])
    estimator = KNeighborsClassifier(
        n_neighbors=min(state["n_neighbors"], len(labels)), weights=state["weights"], algorithm="brute"
    )
    encoder = StateEncoder(arrays)
    encoded = encoder.encode_value(estimator.fit(X, classes[labels]), "estimator")
    return encoded, safetensors.save(encoder.arrays)


def _migrate_skops_trees(content: bytes) -> bytes:
    """Add what scikit-learn 1.10 stores for categorical splits to older trees, marking them as numeric."""
    validate_skops_part(content)  # This also bounds the memory that reading the archive can use.
    new_arrays: dict[str, NDArray] = {}
    estimator_states: list[JsonObject] = []

    def migrate_node(node: JsonObject) -> JsonObject:
        loader = node.get("__loader__")
        if loader == "TreeNode":
            constructor_arguments = node["__reduce__"]["args"]["content"]
            if len(constructor_arguments) == 3:  # The fourth is the number of categories of each feature.
                nodes_file = node["content"]["content"]["nodes"]["file"]
                old_nodes = np.load(BytesIO(old_archive.read(nodes_file)), allow_pickle=False)
                new_arrays[nodes_file] = _convert_tree_nodes(old_nodes, node_dtype)
                n_features = int(constructor_arguments[0]["content"])
                categories_file = f"numeric-{n_features}.npy"
                new_arrays[categories_file] = np.full(n_features, -1, np.int8)
                constructor_arguments.append(
                    _make_skops_node("numpy.ndarray", "NdArrayNode", type="numpy", file=categories_file)
                )
        elif (
            loader == "ObjectNode"
            and node["__module__"] in _TREE_ESTIMATOR_MODULES
            and "categorical_features" not in node["content"]["content"]
        ):
            estimator_states.append(node["content"])
        return node

    node_dtype = _get_tree_node_dtype()
    with ZipFile(BytesIO(content)) as old_archive:
        schema = json.loads(old_archive.read(SKOPS_SCHEMA), object_hook=migrate_node)
        if not (new_arrays or estimator_states):
            return content
        for state in estimator_states:
            _add_categorical_attributes(state)
        return _rewrite_skops_archive(old_archive, schema, new_arrays)


def _get_tree_node_dtype() -> np.dtype:
    """Return the structured dtype in which the installed scikit-learn stores a tree's nodes."""
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(random_state=0).fit([[0], [1]], [0, 1]).tree_
    return tree.__getstate__()["nodes"].dtype


def _convert_tree_nodes(old_nodes: NDArray, node_dtype: np.dtype) -> NDArray:
    """Copy ``old_nodes`` to ``node_dtype``, and mark every split as numeric."""
    nodes = np.zeros(len(old_nodes), node_dtype)
    for field in old_nodes.dtype.names or ():
        nodes[field] = old_nodes[field]
    is_leaf = nodes["left_child"] == -1
    split_kinds = np.where(is_leaf, _LEAF_SPLIT_KIND, _NUMERIC_SPLIT_KIND)
    nodes["split_kind"] = split_kinds
    return nodes


def _add_categorical_attributes(state: JsonObject) -> None:
    """Add the attributes for categorical features, as None, to the skops state of a tree or forest."""
    attributes = state["content"]
    is_fitted = "n_features_in_" in attributes
    for name in ("categorical_features", *(_CATEGORICAL_FITTED_ATTRIBUTES if is_fitted else ())):
        attributes[name] = _make_skops_node("builtins.str", "JsonNode", content="null", is_json=True)
        state["key_types"]["content"].append(_make_skops_node("builtins.str", "TypeNode"))


def _make_skops_node(qualified_name: str, loader: str, **fields: Any) -> JsonObject:
    """Create a node of a skops schema."""
    module, class_name = qualified_name.split(".")
    return {"__module__": module, "__class__": class_name, "__loader__": loader, **fields}


def _rewrite_skops_archive(old_archive: ZipFile, schema: JsonObject, new_arrays: dict[str, NDArray]) -> bytes:
    """Return a copy of ``old_archive`` with a new schema, and with ``new_arrays`` added or replaced."""
    buffer = BytesIO()
    with ZipFile(buffer, "w") as new_archive:
        new_archive.writestr(SKOPS_SCHEMA, json.dumps(schema))
        for name, array in new_arrays.items():
            with new_archive.open(name, "w") as file:
                np.save(file, array)
        for name in set(old_archive.namelist()) - set(new_archive.namelist()):
            new_archive.writestr(name, old_archive.read(name))
    return buffer.getvalue()
