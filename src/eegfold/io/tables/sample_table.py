"""Reader for sample tables, which have one row per sample and one column per channel.

Channels are columns named after 10-05 sites, or ``ch1``, ``Channel 2`` and so on; ``f1``, ``f2`` and
``f3`` are features. They are in µV, unless ``source.unit`` or a name such as ``Cz (mV)`` says otherwise.
Each subject, session or recording in a table is one recording.

Without a header, ``source.sfreq`` makes every column a channel (``ch1``, ``ch2``), except counters, codes
and constants. ``source.channel_names`` supplies a header, with one name per column. With ``source.axes``
as ``channels,samples``, each row is a channel, and may start with its name.

The sampling rate is ``source.sfreq``, or that of a line above the header such as ``Sample Rate = 250``, or
that of the timestamps. These may be numbers, dates or times of day, and may jitter, repeat or step back. A
measured rate within 0.5% of a standard one is rounded to it. The signal is split where the timestamps jump
by over 0.1 s and stay shifted or, without timestamps, where the ``trial`` or ``block`` changes.

Trials come from the first of these that the table has:

- a label on every sample, unless ``source.events`` names markers. Each run of one label is a trial, split
  again where the trial, block or stimulus changes.
- a column ``marker``, ``event``, ``trigger`` or ``stim``, which is empty or 0 between events. Each change
  is an event, and a marker held for 2 s or more also gives the trial's length. Integers are decoded like a
  trigger channel. A cell such as ``769:33025`` or ``target;response`` holds two events.
- the ``trial`` column, or else runs of the rating that a task uses.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.fold_column import GIVEN_FOLD_COLUMN, parse_fold_names
from eegfold.containers.recording import Intervals, Recording
from eegfold.containers.source import Source
from eegfold.containers.windows import normalize_metadata
from eegfold.io.columns import normalize_column_name, split_by_recording
from eegfold.io.events import is_technical_event, match_events, split_shared_cells
from eegfold.io.paths import get_file_version
from eegfold.io.signals import make_contiguous_intervals
from eegfold.io.tables.channel_columns import ChannelColumn
from eegfold.io.tables.column_heuristics import (
    ExclusionReason,
    find_unmapped_group_columns,
    is_group_name,
    make_unmapped_group_issue,
)
from eegfold.io.tables.headsets import HeadsetFormat
from eegfold.io.tables.roles import ColumnRoles, extract_identities, make_info_column_name
from eegfold.io.tables.sample_loader import (
    SampleReader,
    SampleTableFile,
    convert_indices_to_intervals,
    extract_samples,
    load_table_signal,
)
from eegfold.io.tables.sampling_rate import format_feature_table_hint, resolve_sampling
from eegfold.io.tables.table import Table
from eegfold.io.tables.trials import (
    add_trial_metadata,
    assign_marker_columns,
    find_label_runs,
    find_marker_events,
    find_run_starts,
)
from eegfold.io.triggers import decode_marker_column
from eegfold.io.units import estimate_amplitude, select_amplitude_intervals
from eegfold.utils.channels import is_non_eeg_channel
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_list

_MIN_MARKER_DURATION = 2.0
"""In seconds. A marker that lasts this long gives the trial's duration; a shorter one is a trigger pulse."""
_FALLBACK_SFREQ = 250
"""In Hz. It sizes the intervals for the amplitude estimate if the sampling rate is unknown."""


def read_sample_table(
    table: Table,
    roles: ColumnRoles,
    channels: list[ChannelColumn],
    settings: SourceSettings,
    *,
    headset: HeadsetFormat | None,
    path: Path | None,
) -> Source:
    """Create one recording for each dataset, subject, session and recording in a sample table.

    Parameters
    ----------
    table : Table
        One row per sample. A declared fold column is added to it as ``given_fold``.
    roles : ColumnRoles
        The roles of its columns. They are updated in place for marker, epoch and fold columns.
    channels : list of ChannelColumn
        The EEG columns.
    settings : SourceSettings
        The source settings, of which ``sfreq``, ``events`` and ``channels`` are applied here.
    headset : HeadsetFormat or None
        The format of the export, if it is known.
    path : Path or None
        The table's file, from which the recordings reload their samples. If None, they keep a copy.

    Returns
    -------
    Source
        With ``recordings``. An unknown sampling rate is a validation issue, and gives NaN rates and times.

    Raises
    ------
    InputError
        If the table has no samples, or a sample or timestamp is invalid.
    """
    if roles.fold_column and roles.fold_column != GIVEN_FOLD_COLUMN:
        table.frame[GIVEN_FOLD_COLUMN] = parse_fold_names(table.frame[roles.fold_column]).astype("str")
        roles.info_columns.append(GIVEN_FOLD_COLUMN)
    return _SampleTableReader(table, roles, channels, settings, headset, path).read_source()


class _SampleTableReader:
    """The state that the recordings of one table share. See `read_sample_table` for the parameters."""

    def __init__(
        self,
        table: Table,
        roles: ColumnRoles,
        channels: list[ChannelColumn],
        settings: SourceSettings,
        headset: HeadsetFormat | None,
        path: Path | None,
    ) -> None:
        self.table = table
        self.roles = roles
        self.channels = tuple(channels)
        self.settings = settings
        self.headset = headset
        self.path = path

        self.marker_columns = assign_marker_columns(table.frame, roles)
        self.markers = table.frame[self.marker_columns]
        # Epochs.to_data_frame in MNE numbers the trials in a column named "epoch".
        epoch_columns = [name for name in roles.unassigned_columns if normalize_column_name(name) == "epoch"]
        if epoch_columns:
            roles.column_by_role.setdefault("trial", epoch_columns[0])
        used_columns = {*self.marker_columns, *roles.column_by_role.values()}
        used_columns.update(channel.column for channel in channels if not channel.is_eog)
        self.unused_columns = [column for column in roles.unassigned_columns if column not in used_columns]

        self.samples, self.is_sample = extract_samples(table, channels, self.marker_columns)
        # A row that contains only an event gets the sample index and identities of the preceding sample.
        self.sample_index_by_row = np.cumsum(self.is_sample) - 1
        identity_rows = np.flatnonzero(self.is_sample)[self.sample_index_by_row.clip(0)]
        identities, spelling_findings = extract_identities(table, roles, settings)
        identities = identities.dropna(axis="columns", how="all")
        self.identities = identities.iloc[identity_rows].set_axis(table.frame.index)

        self.findings = [*table.findings, *spelling_findings]
        self.validation_issues = list(roles.validation_issues)

    def read_source(self) -> Source:
        """Create the recordings, and collect their findings and validation issues."""
        if self.unused_columns:
            message = f"Not read as EEG: {format_list(self.unused_columns, 12)}."
            self.findings.append(Finding("channels", "info", message, code="columns_not_eeg"))
        self.validation_issues += [*self._validate_groups(), *self._validate_board()]
        rows_by_recording = split_by_recording(self.identities, self.table.name)
        recordings = [
            self._make_recording(name, row_indices, is_whole_file=len(rows_by_recording) == 1)
            for name, row_indices in rows_by_recording.items()
            if self.is_sample[row_indices].any()
        ]
        return Source(
            f"{self.headset.name} export" if self.headset else "sample table",
            recordings=recordings,
            findings=self.findings,
            validation_issues=self.validation_issues,
        )

    def _make_recording(self, name: str, row_indices: NDArray[np.intp], is_whole_file: bool) -> Recording:
        """Create the recording that consists of the rows at ``row_indices``."""
        sample_rows = row_indices[self.is_sample[row_indices]]
        sample_indices = self.sample_index_by_row[sample_rows]
        identities = self.identities.iloc[sample_rows]
        frame = self.table.frame
        if len(sample_rows) < len(frame):
            frame = frame.iloc[sample_rows]
        table = replace(self.table, name=name, frame=frame)

        time_column = self.roles.column_by_role.get("time")
        sampling = resolve_sampling(table, time_column, self.settings.sfreq, self.headset)
        self.findings += sampling.findings
        self.validation_issues += sampling.validation_issues
        sfreq = sampling.sfreq
        segments = _make_segments(sampling.gap_indices, identities, sample_indices)

        decode = partial(decode_marker_column, sfreq=sfreq, settings=self.settings)
        events = find_marker_events(self.markers.iloc[row_indices], self.is_sample[row_indices], decode)
        events = split_shared_cells(events, self.settings.events or ())
        trials, event_counts, event_locked = self._make_trials(table, identities, events, sfreq)
        channel_names = tuple(channel.name for channel in self.channels if not channel.is_eog)
        read_samples = self._make_sample_reader(sample_indices, is_whole_file)
        return Recording(
            name=name,
            load=partial(load_table_signal, read_samples, sfreq, channel_names, segments),
            sfreq=sfreq,
            channels=channel_names,
            duration=len(sample_indices) / sfreq,
            trials=trials,
            identity=identities.filter(["dataset", "subject", "session"]).iloc[0].dropna().to_dict(),
            files=(self.path,) if self.path else (),
            events=event_counts,
            event_locked=event_locked,
            annotations=pd.DataFrame(
                {"onset": segments[1:, 0] / sfreq, "duration": 0.0, "label": "boundary"}
            ),
            trigger_channels=tuple(self.marker_columns),
            amplitude=self._estimate_amplitude(sample_indices, sfreq),
            eog_channels=tuple(channel.name for channel in self.channels if channel.is_eog),
            # The finding columns_not_eeg already lists these, so they only validate the channel settings.
            excluded_channels=dict.fromkeys(self.unused_columns, "column"),
        )

    def _make_sample_reader(self, sample_indices: NDArray[np.int64], is_whole_file: bool) -> SampleReader:
        """Create the function that returns the samples at ``sample_indices``."""
        if self.path is None:
            return partial(np.copy, self.samples.take(sample_indices, axis=1))
        file = SampleTableFile(
            path=self.path,
            name=self.table.name,
            version=get_file_version(self.path),
            channels=self.channels,
            marker_columns=tuple(self.marker_columns),
            settings=self.settings,
        )
        if is_whole_file:
            return file.read_samples
        return partial(file.read_intervals, convert_indices_to_intervals(sample_indices))

    def _estimate_amplitude(self, sample_indices: NDArray[np.int64], sfreq: float) -> float | None:
        """Estimate the typical amplitude in µV of the samples at ``sample_indices``."""
        intervals = select_amplitude_intervals(len(sample_indices), sfreq if sfreq > 0 else _FALLBACK_SFREQ)
        return estimate_amplitude(self.samples[:, sample_indices[start:stop]] for start, stop in intervals)

    def _make_trials(
        self, table: Table, identities: pd.DataFrame, events: pd.DataFrame, sfreq: float
    ) -> tuple[pd.DataFrame, dict[str, int], bool]:
        """Return a recording's trials in seconds, its event counts, and whether markers define the trials."""
        event_names = events["label"].unique()
        requested_events: set[str] = set()
        for matches in match_events(self.settings.events or {}, event_names).values():
            requested_events.update(matches)
        ignored_events = set(filter(_is_status_event, event_names)) - requested_events
        trials = events[~events["label"].isin(ignored_events)].reset_index(drop=True)

        event_locked = bool(requested_events) or (len(trials) > 0 and "label" not in identities)
        if event_locked:
            trials["duration"] = trials["duration"].where(trials["duration"] >= _MIN_MARKER_DURATION * sfreq)
        else:
            trials = find_label_runs(identities, table.frame[self.roles.task_columns])
            events = pd.concat([events, trials])
            self.validation_issues += _validate_run_lengths(table.name, trials)

        info = table.frame[self.roles.info_columns].rename(columns=make_info_column_name)
        declared = pd.concat([identities.filter(["block", "trial", "stimulus"]), info], axis="columns")
        candidate_columns = []
        if self.headset is None:  # The unused columns of a headset export are sensors, not trial metadata.
            candidate_columns = [column for column in self.unused_columns if not is_non_eeg_channel(column)]
        add_trial_metadata(trials, declared, table.frame[candidate_columns])
        trials[["onset", "duration"]] /= sfreq
        return trials, events["label"].value_counts(sort=False).to_dict(), event_locked

    def _validate_groups(self) -> list[ValidationIssue]:
        """Create a validation issue for each unused column that groups the samples."""
        frame = self.table.frame
        candidates = {
            column: ExclusionReason.GROUP
            for column in self.unused_columns
            if is_group_name(column) and 1 < len(find_run_starts(frame[[column]])) < len(frame) / 4
        }
        if not candidates:
            return []
        columns = find_unmapped_group_columns(self.table, candidates, normalize_metadata(self.identities))
        return [make_unmapped_group_issue(self.table, column) for column in columns]

    def _validate_board(self) -> list[ValidationIssue]:
        """Create a validation issue if neither the export format nor the settings identify the EEG."""
        if self.headset is None or self.headset.has_known_channels or self.settings.channels:
            return []
        message = (
            f"{self.table.name} does not identify the board that recorded it, so the EEG cannot be "
            "distinguished from other sensors. List the EEG columns, as in "
            f"{format_setting('source.channels', 'EXG Channel 0,EXG Channel 1')}; "
            "EXG Channel 0 is the file's second column."
        )
        return [ValidationIssue("unknown_board", message, settings=("source.channels",))]


def _make_segments(
    gap_indices: NDArray[np.int64] | None, identities: pd.DataFrame, sample_indices: NDArray[np.int64]
) -> Intervals:
    """Split a recording into continuous segments at ``gap_indices``, which is None without timestamps."""
    if gap_indices is None:
        # The table can consist of concatenated epochs, so each block or trial boundary is treated as a gap.
        trial_starts = find_run_starts(identities.filter(["block", "trial"]))[1:]
        discontinuities = np.flatnonzero(np.diff(sample_indices) > 1) + 1
        gap_indices = np.union1d(trial_starts, discontinuities)
    return make_contiguous_intervals(np.diff(gap_indices, prepend=0, append=len(sample_indices)))


def _validate_run_lengths(table_name: str, trials: pd.DataFrame) -> list[ValidationIssue]:
    """Create a validation issue if the trials are so short that the rows are probably windows."""
    if len(trials) <= 10 or trials["duration"].median() >= 4:
        return []
    message = (
        f"{table_name}: the label or trial changes every few rows, which is implausible for EEG samples. "
        f"{format_feature_table_hint()}"
    )
    return [ValidationIssue("trials_too_short", message, settings=("source.columns",))]


def _is_status_event(name: str) -> bool:
    """Return whether the recording software logged an event, as Mind Monitor does for blinks."""
    return name.startswith("/muse/") or is_technical_event(name)
