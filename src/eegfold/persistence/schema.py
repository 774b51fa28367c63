"""The version of the model file format, and the names of the archive's parts."""

from typing import Final

FORMAT_VERSION: Final = 3
"""Changing a stored name or layout needs a new version, and a step in ``persistence.migrations``."""

CARD_PART = "eegfold.json"
"""It is written first, so that its name identifies a model file even if the rest is truncated."""
STUDY_PART = "study.toml"
MODEL_PART = "model.json"
ARRAYS_PART = "arrays.safetensors"
