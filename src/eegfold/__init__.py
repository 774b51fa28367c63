"""eegfold: which EEG decoding score will hold up, and how much of a higher one is leakage."""

import logging
from typing import Any

import lazy_loader

# The names in __init__.pyi are imported on first use, so that --help and worker processes start quickly.
_get_lazy_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("eegfold")
    return _get_lazy_attribute(name)
