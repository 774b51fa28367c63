"""Digests of the data and the code that determine a cached result."""

import hashlib
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from eegfold.containers.windows import Windows
from eegfold.utils.digests import compute_digest, compute_table_digest

_NUMERICAL_LIBRARIES = (
    *("eegfold", "numpy", "scipy", "pandas", "scikit-learn", "mne", "python-picard", "mne-icalabel"),
    *("onnxruntime", "lightgbm", "xgboost", "xgboost-cpu", "torch", "pyriemann", "shap", "braindecode"),
)


def compute_windows_digest(windows: Windows) -> str:
    """Compute the digest of the arrays, metadata, class names, channels and sampling rate of ``windows``."""
    segments = windows.segments
    return compute_digest(
        windows.features,
        windows.signals,
        windows.offsets,
        *((segments.values, segments.indices, repr(segments.views)) if segments else ()),
        compute_table_digest(windows.rows),
        compute_table_digest(windows.columns),
        None if windows.covariates is None else compute_table_digest(windows.covariates),
        windows.rows["label"].cat.categories.tolist(),
        windows.channels,
        windows.sfreq,
    )


@cache
def get_library_versions() -> dict[str, str]:
    """Return the version of each installed library that can affect a result, by distribution name."""
    versions = {}
    for name in _NUMERICAL_LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


@cache
def compute_source_digest() -> str:
    """Compute the digest of eegfold's own files, except hidden ones such as an editor's swap files."""
    hasher = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("[!.]*.*")):
        if file.is_file() and file.parent.name != "__pycache__":
            hasher.update(file.read_bytes())
    return hasher.hexdigest()[:32]


@cache
def compute_code_digest() -> str:
    """Compute the digest of eegfold's files and the library versions, which is part of every cache key."""
    return compute_digest(compute_source_digest(), get_library_versions())
