"""The JSON metadata that is stored with a Parquet feature table, and its migration from older formats."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from eegfold.containers.findings import Finding
from eegfold.containers.quality import RecordingQuality
from eegfold.containers.quality_migration import migrate_quality
from eegfold.containers.windows import Windows
from eegfold.io.tables.feature_names import FeatureDescription
from eegfold.utils.errors import InputError

FEATURE_METADATA_KEY = "eegfold"
"""The key in ``DataFrame.attrs`` under which the metadata is stored."""

_FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False)
class FeatureMetadata:
    """The attributes of `Windows` that the cells of a table cannot represent.

    Attributes
    ----------
    descriptions : dict of str to tuple
        The channel, band and kind of each feature column.
    channels : tuple of str
        The channels from which the features were computed.
    sfreq : float or None
        The sampling rate in Hz.
    findings : list of Finding
        The findings of preprocessing and feature extraction.
    quality : list of RecordingQuality
        The preprocessing record of each recording.
    """

    descriptions: dict[str, FeatureDescription] = field(default_factory=dict)
    channels: tuple[str, ...] = ()
    sfreq: float | None = None
    findings: list[Finding] = field(default_factory=list)
    quality: list[RecordingQuality] = field(default_factory=list)


def encode_feature_metadata(windows: Windows) -> str:
    """Serialize the metadata of a feature table.

    Parameters
    ----------
    windows : Windows
        The windows that are being written.

    Returns
    -------
    str
        JSON in the current format version.
    """
    descriptions = windows.columns.set_index("name")[["channel", "band", "kind"]].astype(object)
    descriptions = descriptions.where(descriptions.notna(), None)
    return json.dumps(
        {
            "format_version": _FORMAT_VERSION,
            "columns": {name: description for name, *description in descriptions.itertuples()},
            "channels": windows.channels,
            "sfreq": windows.sfreq,
            "findings": [asdict(finding) for finding in windows.findings],
            "quality": [quality.model_dump(mode="json") for quality in windows.quality],
        }
    )


def decode_feature_metadata(text: str, name: str) -> FeatureMetadata:
    """Deserialize the metadata of a feature table.

    Parameters
    ----------
    text : str
        JSON in the current format version or an earlier one.
    name : str
        The name of the table in messages.

    Returns
    -------
    FeatureMetadata
        The decoded metadata.

    Raises
    ------
    InputError
        If the format version is newer than this release supports.
    """
    document = json.loads(text)
    version = document.get("format_version", 1)
    if version > _FORMAT_VERSION:
        raise InputError(
            f"{name} has feature table format version {version}, but this release of eegfold reads versions "
            f"up to {_FORMAT_VERSION}. Upgrade eegfold."
        )
    if version == 1:
        document = _migrate_version_1(document)
    return FeatureMetadata(
        descriptions={column: tuple(parts) for column, parts in document.get("columns", {}).items()},
        channels=tuple(document.get("channels", ())),
        sfreq=document.get("sfreq"),
        findings=[Finding(**finding) for finding in document["findings"]],
        quality=[RecordingQuality(**quality) for quality in document["quality"]],
    )


def _migrate_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """Convert to version 2. Version 1 findings have no ``code``, so their ``kind`` is used."""
    return document | {
        "findings": [{"code": finding["kind"], **finding} for finding in document.get("findings", [])],
        "quality": [migrate_quality(quality) for quality in document.get("quality", [])],
    }
