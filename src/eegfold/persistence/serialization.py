"""Conversion between a fitted estimator and JSON, arrays, and parts in a library's native format.

No module path or class name of eegfold is stored. One of eegfold's own estimators is identified by its
registry name, and stored as its hyperparameters and the fitted attributes that its class declares in
``stored_attributes``. Other objects are identified by the keys of ``OBJECT_KINDS``. All these names are
part of the file format.

A value is encoded as a JSON scalar, as a list, or as one of these objects:

- ``{"tuple": [...]}`` or ``{"dict": {...}}``: a container;
- ``{"array": key, "order": "C"}`` or ``{"scalar": key}``: an entry of ``arrays.safetensors``;
- ``{"weights": {...}}``: the state dict of a PyTorch module;
- ``{"kind": "model", "params": {...}, "attributes": {...}}``: one of eegfold's own estimators;
- ``{"kind": kind, "attributes": {...}}``: an instance of a class in ``OBJECT_KINDS``;
- ``{"library": library, "part": name}``: a part of the archive in a library's native format.

``persistence.registered_state`` adds encodings for an estimator that a user has registered.
"""

import logging
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eegfold.estimators.specification import BuildContext, ModelSpec
from eegfold.persistence.boosters import (
    LightGBMPredictor,
    dump_lightgbm,
    dump_xgboost,
    load_lightgbm,
    load_xgboost,
)
from eegfold.persistence.bounds_checks import check_estimator_bounds
from eegfold.persistence.registered_state import collect_code, find_code_key, restore_instance
from eegfold.persistence.skops_parts import dump_skops, load_skops

logger = logging.getLogger(__name__)

OBJECT_KINDS = {
    "tied-gaussian-mixture": "eegfold.estimators.stimulus.mixture:TiedGaussianMixture",
    "tangent-space": "eegfold.estimators.tangent_space:TangentSpace",
    "xdawn-covariances": "pyriemann.estimation:XdawnCovariances",
    "xdawn-filters": "pyriemann.spatialfilters:Xdawn",
    "dummy": "sklearn.dummy:DummyClassifier",
    "ridge": "sklearn.linear_model:RidgeClassifier",
    "linear-svm": "sklearn.svm:LinearSVC",
    "kernel-svm": "sklearn.svm:SVC",
    "naive-bayes": "sklearn.naive_bayes:GaussianNB",
    "nearest-neighbors": "sklearn.neighbors:KNeighborsClassifier",
    "label-binarizer": "sklearn.preprocessing:LabelBinarizer",
    "standard-scaler": "sklearn.preprocessing:StandardScaler",
}
"""Classes whose state is a few plain attributes. They are stored without skops, which is slow to import."""


class _NativeFormat(NamedTuple):
    """The file suffix and the functions of a library's own serialisation format."""

    suffix: str
    dump: Callable[[Any], bytes]
    load: Callable[[bytes, int], Any]


_NATIVE_FORMATS = {
    "lightgbm": _NativeFormat("txt", dump_lightgbm, load_lightgbm),
    "xgboost": _NativeFormat("json", dump_xgboost, load_xgboost),
    "scikit-learn": _NativeFormat("skops", dump_skops, lambda content, n_features: load_skops(content)),
}


class _StateDict(dict[str, NDArray]):
    """The decoded parameters and buffers of a PyTorch module, before the module is rebuilt."""


@dataclass(frozen=True)
class StateEncoder:
    """Encodes values as JSON, and collects the arrays and parts to which the JSON refers.

    Attributes
    ----------
    arrays : dict of str to ndarray
        The content of ``arrays.safetensors``.
    parts : dict of str to bytes
        The parts in a library's native format, by name.
    code : dict
        The classes and functions of a registered estimator, from ``collect_code``.
    """

    arrays: dict[str, NDArray] = field(default_factory=dict)
    parts: dict[str, bytes] = field(default_factory=dict)
    code: dict[str, Any] = field(default_factory=dict)

    def encode_estimator(self, estimator: Any, model: ModelSpec) -> Any:
        """Encode the fitted ``estimator`` of ``model``. A user's estimator is always stored with skops."""
        package = type(estimator).__module__.partition(".")[0]
        if model.registry_name is None:
            return self._encode_native("scikit-learn", estimator)
        if model.is_plugin and not model.uses_early_stopping:
            return replace(self, code=collect_code(model.estimator)).encode_value(estimator, "estimator")
        if package == "lightgbm" or isinstance(estimator, LightGBMPredictor):
            return self._encode_native("lightgbm", estimator)
        if package == "xgboost":
            return self._encode_native("xgboost", estimator)
        if package == "eegfold":
            return {
                "kind": "model",
                "params": self._encode_mapping(_get_stored_params(estimator), "estimator"),
                "attributes": self._encode_mapping(_get_state(estimator), "estimator"),
            }
        return self.encode_value(estimator, "estimator")

    def encode_value(self, value: Any, key: str) -> Any:
        """Encode ``value``. ``key`` is its dotted path, under which its arrays are stored."""
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            self.arrays[key] = np.asarray(value, order="C")
            if isinstance(value, np.generic):
                return {"scalar": key}
            # The memory order is restored on loading, because it affects the rounding of matrix products.
            return {"array": key, "order": "F" if value.flags.fnc else "C"}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            items = [self.encode_value(item, f"{key}.{index}") for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict) and all(isinstance(name, str) for name in value):
            return {"dict": self._encode_mapping(value, key)}
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module):
            weights = {name: tensor.cpu().numpy() for name, tensor in value.state_dict().items()}
            return {"weights": self._encode_mapping(weights, key)}
        for kind, class_path in OBJECT_KINDS.items():
            # Comparing the class name first avoids importing the modules of the other kinds.
            if class_path.endswith(f":{type(value).__name__}") and resolve_name(class_path) is type(value):
                return {"kind": kind, "attributes": self._encode_mapping(_get_state(value), key)}
        if self.code and (encoded := self._encode_registered_code(value, key)):
            return encoded
        return self._encode_native("scikit-learn", value)

    def _encode_registered_code(self, value: Any, key: str) -> dict[str, Any] | None:
        """Encode a member of ``code``, or an instance or a partial application of one; else return None."""
        if code_key := find_code_key(value, self.code):
            return {"code": code_key}
        if isinstance(value, partial):
            return {"partial": self.encode_value([value.func, value.args, value.keywords], key)}
        class_key = find_code_key(type(value), self.code)
        if class_key is None:
            return None
        if type(value).__module__.startswith("sklearn."):
            try:
                return self._encode_native("scikit-learn", value)
            except Exception:  # skops propagates any exception that the user's objects raise.
                logger.debug("%s contains a user's code, so it is stored by attribute.", key, exc_info=True)
        return {"instance": class_key, "attributes": self._encode_mapping(vars(value), key)}

    def _encode_mapping(self, values: Mapping[str, Any], key: str) -> dict[str, Any]:
        """Encode each value of a mapping with string keys."""
        return {name: self.encode_value(value, f"{key}.{name}") for name, value in values.items()}

    def _encode_native(self, library: str, value: Any) -> dict[str, str]:
        """Add ``value`` to ``parts`` in the format of ``library``, and return the reference to it."""
        native_format = _NATIVE_FORMATS[library]
        part_name = f"{library}-{len(self.parts) + 1}.{native_format.suffix}"
        self.parts[part_name] = native_format.dump(value)
        return {"library": library, "part": part_name}


@dataclass(frozen=True, kw_only=True)
class StateDecoder:
    """Decodes the JSON that ``StateEncoder`` produced.

    Attributes
    ----------
    arrays : dict of str to ndarray
        The content of ``arrays.safetensors``.
    parts : dict of str to bytes
        The parts of the model file, by name.
    input_shape : tuple of int
        The shape of one window as the estimator receives it.
    code : dict
        The classes and functions that the file may refer to, from ``collect_code``.
    """

    arrays: dict[str, NDArray]
    parts: dict[str, bytes]
    input_shape: tuple[int, ...]
    code: dict[str, Any] = field(default_factory=dict)

    def decode_estimator(self, encoded: Any, model: ModelSpec | None) -> Any:
        """Restore a fitted estimator, and check its indices.

        Parameters
        ----------
        encoded : object
            The result of ``StateEncoder.encode_estimator``.
        model : ModelSpec or None
            The registered model; None for a user's estimator.

        Returns
        -------
        object
            The estimator, configured to run on the CPU.

        Raises
        ------
        ValueError
            If ``encoded`` does not match the schema of ``model``, or an index is out of range.
        """
        match encoded:
            case _ if model is not None and model.is_plugin and not model.uses_early_stopping:
                estimator = replace(self, code=collect_code(model.estimator)).decode_value(encoded)
            case {"kind": "model", "params": params, "attributes": attributes} if model is not None:
                estimator = model.build_estimator(BuildContext())
                _restore_params(estimator, self._decode_mapping(params))
                _restore_declared_attributes(estimator, self._decode_mapping(attributes))
            case _:
                estimator = self.decode_value(encoded)
        check_estimator_bounds(estimator, self.input_shape[0])
        if hasattr(type(estimator), "restore_network"):
            estimator.restore_network(self.input_shape, estimator.network_)
        elif any(isinstance(value, _StateDict) for value in vars(estimator).values()):
            _restore_torch_modules(estimator, self.input_shape)
        return estimator

    def decode_value(self, encoded: Any) -> Any:
        """Decode a result of ``StateEncoder.encode_value``."""
        match encoded:
            case list():
                return [self.decode_value(item) for item in encoded]
            case {"tuple": items}:
                return tuple(self.decode_value(items))
            case {"dict": values}:
                return self._decode_mapping(values)
            case {"weights": values}:
                return _StateDict(self._decode_mapping(values))
            case {"scalar": key}:
                return self.arrays[key][()]
            case {"array": key, "order": order}:
                return np.asarray(self.arrays[key], order=order)
            case {"library": library, "part": part_name}:
                return _NATIVE_FORMATS[library].load(self.parts[part_name], self.input_shape[0])
            case {"kind": kind, "attributes": attributes}:
                return _restore_object(resolve_name(OBJECT_KINDS[kind]), self._decode_mapping(attributes))
            case {"code": code_key}:
                return self.code[code_key]
            case {"partial": items} if self.code:
                function, args, keywords = self.decode_value(items)
                return partial(function, *args, **keywords)
            case {"instance": class_key, "attributes": attributes}:
                return restore_instance(self.code[class_key], self._decode_mapping(attributes))
            case dict():
                raise ValueError(f"a stored value has the unknown keys {sorted(encoded)}")
        return encoded

    def _decode_mapping(self, encoded: Mapping[str, Any]) -> dict[str, Any]:
        """Decode each value of a mapping."""
        return {name: self.decode_value(value) for name, value in encoded.items()}


def _get_state(instance: Any) -> dict[str, Any]:
    """Return the declared attributes of one of eegfold's objects, or all attributes of a library's."""
    if hasattr(instance, "stored_attributes"):
        return {name: getattr(instance, name) for name in instance.stored_attributes}
    return vars(instance)


def _get_stored_params(estimator: Any) -> dict[str, Any]:
    """Return the hyperparameters, except for those that select code and so come from the registry."""
    fixed_names = getattr(estimator, "fixed_params", ())
    return {
        name: value for name, value in estimator.get_params(deep=False).items() if name not in fixed_names
    }


def _restore_params(estimator: Any, params: dict[str, Any]) -> None:
    """Set stored hyperparameters. One that was added since the file was written keeps its default."""
    if unknown_names := params.keys() - _get_stored_params(estimator).keys():
        raise ValueError(f"the stored hyperparameters {sorted(unknown_names)} are unknown")
    if "device" in params:
        params = params | {"device": "cpu"}  # The file must not choose the device.
    estimator.set_params(**params)


def _restore_declared_attributes(estimator: Any, attributes: dict[str, Any]) -> None:
    """Set the fitted attributes, which must be exactly those in ``stored_attributes``."""
    if attributes.keys() != set(estimator.stored_attributes):
        raise ValueError(
            f"the stored attributes are {sorted(attributes)}, expected {sorted(estimator.stored_attributes)}"
        )
    vars(estimator).update(attributes)


def _restore_object(cls: Any, attributes: dict[str, Any]) -> Any:
    """Create an instance of a class in ``OBJECT_KINDS`` from its stored attributes."""
    if hasattr(cls, "stored_attributes"):
        return cls(**attributes)
    # Starting from a default instance supplies hyperparameters that the library has added since.
    instance = cls()
    # The file must not shadow methods or other attributes of the class.
    reserved_names = set(dir(cls)) - vars(instance).keys()
    vars(instance).update({name: value for name, value in attributes.items() if name not in reserved_names})
    return instance


def _restore_torch_modules(estimator: Any, input_shape: tuple[int, ...]) -> None:
    """Replace the state dicts of a neural classifier with modules built from its hyperparameters."""
    import torch

    # The meta device allocates no memory, whatever sizes the file specifies, and draws no random numbers.
    with torch.device("meta"):
        modules = estimator.build_prediction_modules(input_shape)
    for attribute, module in modules.items():
        state_dict = {name: torch.tensor(values) for name, values in getattr(estimator, attribute).items()}
        module.load_state_dict(state_dict, assign=True)
        setattr(estimator, attribute, module.eval())
