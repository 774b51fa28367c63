"""The feature matrix with its metadata, and functions on that metadata."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import Finding
from eegfold.containers.quality import RecordingQuality
from eegfold.containers.schema import IDENTITIES, METADATA_COLUMNS, NESTED_IDENTITIES, TARGET_COLUMN
from eegfold.containers.segments import Segments
from eegfold.utils.errors import InputError
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.text import make_natural_sort_key

# An identity's values are unique only within these parents: every subject may have a session 1.
_PARENT_IDENTITIES = {
    "dataset": (),
    "subject": ("dataset",),
    "session": ("dataset", "subject"),
    "recording": ("dataset", "subject", "session"),
    "block": ("dataset", "subject", "session"),
    "trial": (),
    "stimulus": (),
}


@dataclass(frozen=True, eq=False)
class Windows:
    """A feature matrix with one table that describes its rows and one that describes its columns.

    Attributes
    ----------
    features : ndarray of shape (n_windows, n_features), float32
    rows : DataFrame of shape (n_windows, n_metadata_columns)
        The metadata: ``dataset``, ``subject``, ``session``, ``recording``, ``block``, ``trial``,
        ``stimulus``, ``start`` and ``stop`` (seconds), ``label``, and then any further trial columns.
        An identity that the source lacks has missing values.
    columns : DataFrame of shape (n_features, 4)
        The ``name``, ``channel``, ``band`` and ``kind`` of each feature. Only ``name`` is never missing.
    signals : ndarray of shape (n_windows, n_channels, n_samples), float32, or None
        The preprocessed samples in µV, if they were requested.
    channels : tuple of str
        The channel names, in the order of ``signals``.
    sfreq : float or None
        The sampling rate in Hz.
    findings : list of Finding
        Findings from reading, preprocessing and feature extraction.
    quality : list of RecordingQuality
        The preprocessing record of each recording.
    offsets : ndarray of shape (n_windows,) or None
        The start of each window in samples from the start of its trial. None for precomputed features.
    events : DataFrame or None
        One row per trial of the recordings, including those without a window. Its ``DROP_REASON_COLUMN``
        says why a trial has none, and is otherwise empty. None for precomputed features.
    event_indices : ndarray of shape (n_windows,) or None
        The row of each window in ``events``.
    controls : dict of str to Windows
        For the audit, the same windows of the signals ``eog``, ``removed`` (what cleaning subtracted) and
        ``muscle``, as far as they exist. Their ``rows`` have no columns.
    segments : Segments or None
        For the model ``auto``, the views that replace ``features`` and ``signals`` once they are transformed.
    covariates : DataFrame of shape (n_windows, n_covariates) or None
        The float or categorical columns for which every fit adjusts, without missing values.
    """

    features: NDArray[np.float32]
    rows: pd.DataFrame
    columns: pd.DataFrame
    signals: NDArray[np.float32] | None = None
    channels: tuple[str, ...] = ()
    sfreq: float | None = None
    findings: list[Finding] = field(default_factory=list)
    quality: list[RecordingQuality] = field(default_factory=list)
    offsets: NDArray[np.int64] | None = None
    events: pd.DataFrame | None = None
    event_indices: NDArray[np.int64] | None = None
    controls: dict[str, Windows] = field(default_factory=dict)
    segments: Segments | None = None
    covariates: pd.DataFrame | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<Windows: {len(self):,} windows × {self.features.shape[1]:,} features>"

    def take(self, indices: NDArray[np.integer]) -> Self:
        """Select windows by row index.

        Parameters
        ----------
        indices : ndarray of shape (n_selected,)

        Returns
        -------
        Windows
            A copy of the selected rows.
        """
        return replace(
            self,
            features=self.features[indices],
            rows=self.rows.iloc[indices].reset_index(drop=True),
            signals=None if self.signals is None else self.signals[indices],
            offsets=None if self.offsets is None else self.offsets[indices],
            event_indices=None if self.event_indices is None else self.event_indices[indices],
            controls={name: control.take(indices) for name, control in self.controls.items()},
            segments=None if self.segments is None else self.segments.take(indices),
            covariates=None
            if self.covariates is None
            else self.covariates.iloc[indices].reset_index(drop=True),
        )

    def to_frame(self) -> pd.DataFrame:
        """Combine the metadata and the features in one table.

        Returns
        -------
        DataFrame
            One row per window: the metadata columns that have values, then one column per feature.
        """
        features = pd.DataFrame(self.features, columns=self.columns["name"].tolist(), copy=False)
        return pd.concat([self.rows.dropna(axis="columns", how="all"), features], axis="columns")


def normalize_metadata(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert a table to the schema of ``Windows.rows``.

    Parameters
    ----------
    frame : DataFrame
        One row per window, with any of ``METADATA_COLUMNS`` and any further columns.

    Returns
    -------
    DataFrame
        Has all of ``METADATA_COLUMNS``. Identities and labels are categorical text in natural order, and
        trial names are unique across the table.
    """
    frame = frame.reset_index(drop=True)
    extra_columns = [name for name in frame.columns if name not in METADATA_COLUMNS]
    metadata = frame.reindex(columns=[*METADATA_COLUMNS, *extra_columns])
    for name in (*IDENTITIES, "label"):
        metadata[name] = convert_to_categorical(metadata[name])
    metadata[["start", "stop"]] = metadata[["start", "stop"]].astype(float)
    if metadata["trial"].notna().any():
        metadata["trial"] = _make_unique_trial_names(metadata)
    return metadata


def convert_to_categorical(values: pd.Series) -> pd.Categorical:
    """Convert ``values`` to text categories in natural order. ``1``, ``1.0`` and ``"1"`` are one category."""
    codes, unique_values = pd.factorize(values)
    names = [
        str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
        for value in unique_values.tolist()
    ]
    categories = pd.Index(sorted(set(names), key=make_natural_sort_key), dtype="str")
    # A missing value has code -1, which selects the appended -1.
    return pd.Categorical.from_codes(np.append(categories.get_indexer(names), -1)[codes], categories)


def has_complete_column(metadata: pd.DataFrame, column: str) -> bool:
    """Return whether ``column`` of ``metadata`` has no missing value."""
    return bool(metadata[column].notna().all())


def is_regression(table: pd.DataFrame) -> bool:
    """Return whether the metadata or the predictions of a task have a continuous target."""
    return TARGET_COLUMN in table


def encode_groups(metadata: pd.DataFrame, identity: str) -> NDArray[np.int64]:
    """Encode the group of each window at one identity level.

    Parameters
    ----------
    metadata : DataFrame
        In the schema of ``Windows.rows``.
    identity : str
        One of ``IDENTITIES``, or ``"window"``, which puts each row in its own group.

    Returns
    -------
    ndarray of shape (n_windows,)
        Consecutive codes from 0, in natural order. Equal names under different parents, such as session 1
        of two subjects, get different codes.
    """
    if identity == "window":
        return np.arange(len(metadata))
    columns = (*_PARENT_IDENTITIES[identity], identity)
    return combine_codes(metadata[column].cat.codes.to_numpy() for column in columns)


def _make_unique_trial_names(metadata: pd.DataFrame) -> pd.Categorical:
    """Prefix the trial names with their coarser identities if any name is used for several trials."""
    trial_codes = combine_codes(metadata[name].cat.codes.to_numpy() for name in NESTED_IDENTITIES)
    trials = metadata.iloc[find_first_indices(trial_codes)]
    names = trials["trial"].astype("str")
    if names.dropna().duplicated().any():
        for identity in reversed(NESTED_IDENTITIES[:-1]):
            if trials[identity].nunique(dropna=False) > 1:
                names = trials[identity].astype("str").fillna("") + "/" + names
    if names.dropna().duplicated().any():
        raise InputError("Two trials have the same name because identities contain '/'. Rename them.")
    return convert_to_categorical(names)[trial_codes]
