"""Serialisation of scikit-learn objects with skops, restricted to an allowlist of types and functions."""

import json
import sys
from functools import cache
from importlib import import_module
from inspect import isclass, isfunction
from io import BytesIO
from types import ModuleType
from typing import Any
from zipfile import ZIP_STORED, ZipFile

import numpy as np

SKOPS_SCHEMA = "schema.json"
"""The member of a skops archive that describes the object."""

_MIN_SKOPS_PROTOCOL = 2
"""For earlier protocols, skops reads names from fields that ``validate_skops_part`` does not check."""

_NAME_PREFIXES_BY_LOADER: dict[str, str | tuple[str, ...]] = {
    **dict.fromkeys(("JsonNode", "ListNode", "TupleNode", "SetNode", "SliceNode"), "builtins."),
    **dict.fromkeys(("NdArrayNode", "MaskedArrayNode", "DTypeNode"), "numpy."),
    **dict.fromkeys(("RandomStateNode", "RandomGeneratorNode"), "numpy.random."),
    **dict.fromkeys(("TypeNode", "FunctionNode"), ""),
    **dict.fromkeys(("ObjectNode", "TreeNode"), "sklearn."),
    "DictNode": ("builtins.", "sklearn.utils._bunch."),
    "LossNode": ("sklearn._loss.", "sklearn.linear_model._sgd_fast."),
}
"""The allowed skops loaders, and the prefixes of the qualified names that each may load.

Several loaders call the named object with arguments from the file. Loaders that accept any callable are
not allowed.
"""

_DISTANCE_METRICS = (
    "BrayCurtis Canberra Chebyshev Dice Euclidean Hamming Haversine Jaccard Kulsinski Mahalanobis Manhattan "
    "Matching Minkowski PyFunc RogersTanimoto RussellRao SEuclidean SokalMichener SokalSneath"
)
_AUXILIARY_NAMES_BY_MODULE = {
    "builtins": "bool int float str list tuple set dict slice",
    "numpy": "ndarray dtype mean median",
    "numpy.ma": "MaskedArray",
    "numpy.random.mtrand": "RandomState",
    "numpy.random._generator": "Generator",
    "sklearn._loss._loss": (
        "CyHalfBinomialLoss CyHalfMultinomialLoss CyExponentialLoss CyHalfSquaredError CyHuberLoss "
        "CyAbsoluteError CyPinballLoss CyHalfPoissonLoss CyHalfGammaLoss CyHalfTweedieLoss "
        "CyHalfTweedieLossIdentity"
    ),
    "sklearn._loss.link": "Interval LogitLink HalfLogitLink MultinomialLogit IdentityLink LogLink",
    "sklearn._loss.loss": (
        "HalfBinomialLoss HalfMultinomialLoss ExponentialLoss HalfSquaredError AbsoluteError PinballLoss "
        "HuberLoss HalfPoissonLoss HalfGammaLoss HalfTweedieLoss HalfTweedieLossIdentity"
    ),
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.linear_model._sgd_fast": (
        "Hinge SquaredHinge ModifiedHuber EpsilonInsensitive SquaredEpsilonInsensitive"
    ),
    "sklearn.metrics._dist_metrics": " ".join(f"{name}Distance64" for name in _DISTANCE_METRICS.split()),
    "sklearn.metrics._scorer": "_Scorer _CurveScorer _PassthroughScorer _MultimetricScorer",
    "sklearn.multiclass": "_ConstantPredictor",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
}
"""Types that fitted estimators contain, as skops names them in a file. They are compared, never imported."""

_UNSERIALIZABLE_WHEN_FITTED = ("Birch", "BisectingKMeans", "SplineTransformer", "SparseRandomProjection")


class DisallowedTypeError(Exception):
    """A skops part names a type or function that is not on the allowlist.

    Its only argument is the qualified name.
    """


def dump_skops(value: Any) -> bytes:
    """Serialise a scikit-learn object.

    Parameters
    ----------
    value : object
        An estimator, or a component of one.

    Returns
    -------
    bytes
        A skops archive.

    Raises
    ------
    DisallowedTypeError
        If ``load_skops`` would reject the result.
    """
    content = _import_skops().dumps(value)
    validate_skops_part(content)
    return content


def load_skops(content: bytes) -> Any:
    """Validate and load a scikit-learn object.

    Parameters
    ----------
    content : bytes
        The result of ``dump_skops``.

    Returns
    -------
    object

    Raises
    ------
    DisallowedTypeError
        If ``content`` names a type or function that is not on the allowlist.
    """
    validate_skops_part(content)
    return _import_skops().loads(content, trusted=sorted(_collect_allowed_names()))


def validate_skops_part(content: bytes) -> None:
    """Check a skops archive against the allowlist, which is stricter than skops's default trust.

    Parameters
    ----------
    content : bytes
        The archive. Nothing that it names is imported.

    Raises
    ------
    DisallowedTypeError
        If it names a type or function that is not allowed, or not allowed for its loader.
    ValueError
        If it is compressed, or uses an old skops protocol.
    """
    _import_skops()
    allowed_names = _collect_allowed_names()

    def check_node(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("__loader__"), str):
            name = f"{node['__module__']}.{node['__class__']}"
            prefixes = _NAME_PREFIXES_BY_LOADER.get(node["__loader__"], ())
            if name not in allowed_names or not name.startswith(prefixes):
                raise DisallowedTypeError(name)
        return node

    with ZipFile(BytesIO(content)) as archive:
        members = archive.infolist()
        is_compressed = any(member.compress_type != ZIP_STORED for member in members)
        if is_compressed or sum(member.file_size for member in members) > len(content):
            raise ValueError("a skops part would decompress to more than its stored size")
        schema = json.loads(archive.read(SKOPS_SCHEMA), object_hook=check_node)
    if schema["protocol"] < _MIN_SKOPS_PROTOCOL:
        raise ValueError(f"a skops part has protocol {schema['protocol']}, older than {_MIN_SKOPS_PROTOCOL}")


@cache
def _import_skops() -> ModuleType:
    """Import ``skops.io`` and build the allowlist, without importing PyTorch or Dask.

    Both make scikit-learn import all its submodules, two of which import those libraries. That takes
    seconds, and PyTorch must not be loaded in a process that runs LightGBM or XGBoost.
    """
    adapter_names = {f"sklearn.externals.array_api_compat.{library}" for library in ("torch", "dask")}
    blocked_names = adapter_names - set(sys.modules)
    # A None entry in sys.modules makes the import of that module fail.
    sys.modules.update(dict.fromkeys(blocked_names))  # type: ignore[arg-type]
    try:
        _collect_allowed_names()
        return import_module("skops.io")
    finally:
        for name in blocked_names:
            del sys.modules[name]


@cache
def _collect_allowed_names() -> frozenset[str]:
    """Return the qualified names of scikit-learn's estimators, their components and their arguments."""
    from sklearn import feature_selection, metrics, model_selection
    from sklearn.gaussian_process import kernels
    from sklearn.utils import all_estimators

    estimator_classes = [
        cls
        for name, cls in all_estimators()
        # The text vectorisers are excluded because they can be configured to open files.
        if name not in _UNSERIALIZABLE_WHEN_FITTED and "feature_extraction" not in cls.__module__
    ]
    kernel_classes = [
        cls for cls in vars(kernels).values() if isclass(cls) and issubclass(cls, kernels.Kernel)
    ]
    splitter_classes = [cls for cls in vars(model_selection).values() if hasattr(cls, "get_n_splits")]
    metric_functions = [
        function
        for name, function in vars(metrics).items()
        if name.endswith(("_score", "_loss", "_error", "corrcoef"))
    ]
    allowed_objects = [
        *estimator_classes,
        *kernel_classes,
        *splitter_classes,
        *metric_functions,
        *filter(isfunction, vars(feature_selection).values()),
        *np.sctypeDict.values(),
    ]
    names = {f"{allowed.__module__}.{allowed.__name__}" for allowed in allowed_objects}
    names.update(f"numpy.{name}" for name, member in vars(np).items() if isinstance(member, np.ufunc))
    for module, auxiliary_names in _AUXILIARY_NAMES_BY_MODULE.items():
        names.update(f"{module}.{name}" for name in auxiliary_names.split())
    return frozenset(names)
