"""Detection of boosters that cannot be loaded because the system has no OpenMP runtime."""

import logging
import sys
from ctypes.util import find_library
from importlib import import_module

from eegfold.containers.findings import Finding
from eegfold.estimators.specification import ModelSpec
from eegfold.utils.errors import InputError

logger = logging.getLogger(__name__)

_OPENMP_PACKAGES = ("lightgbm", "xgboost")
"""Their wheels link to the system's OpenMP runtime, which macOS and minimal Linux images lack."""


def drop_unloadable_models(
    models: list[ModelSpec], requested_names: tuple[str, ...]
) -> tuple[list[ModelSpec], list[Finding]]:
    """Drop the models whose compiled library cannot be loaded, unless the user asked for them by name.

    Parameters
    ----------
    models : list of ModelSpec
    requested_names : tuple of str
        The value of ``models.names``.

    Returns
    -------
    models : list of ModelSpec
    findings : list of Finding
        One for each dropped model, with the command that installs the runtime.

    Raises
    ------
    InputError
        If a requested model cannot be loaded.
    """
    loadable_models, findings = [], []
    for model in models:
        package = model.estimator.partition(":")[0] if isinstance(model.estimator, str) else ""
        if package not in _OPENMP_PACKAGES or _can_load_package(package):
            loadable_models.append(model)
            continue
        hint = "run `brew install libomp`" if sys.platform == "darwin" else "install an OpenMP runtime"
        cause = f"the compiled library of {package} cannot be loaded. To use it, {hint}."
        if model.name.lower() in map(str.lower, requested_names):
            raise InputError(f"Model '{model.name}' cannot be used: {cause}", code="missing_openmp")
        findings.append(
            Finding("model", "warning", f"Model '{model.name}' was left out: {cause}", code="missing_openmp")
        )
    return loadable_models, findings


def _can_load_package(package: str) -> bool:
    """Import ``package`` to test it, unless the runtime is evidently installed: the import takes a second."""
    if sys.platform == "linux" and find_library("gomp"):
        return True
    try:
        import_module(package)
    except OSError, ValueError:  # XGBoost raises XGBoostError, which is a ValueError.
        logger.debug("%s cannot be loaded", package, exc_info=True)
        return False
    return True
