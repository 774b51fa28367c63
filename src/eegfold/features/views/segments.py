"""Grouping the windows of each trial into segments, and computing their views."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.segments import Segments, View
from eegfold.containers.windows import Windows, encode_groups, has_complete_column
from eegfold.epoching.defaults import compute_default_segment
from eegfold.epoching.grid import seconds_to_samples
from eegfold.features.views.signals import ViewLayout, compute_signal_views
from eegfold.features.views.tables import compute_table_views
from eegfold.utils.grouping import combine_codes, split_indices_by_group
from eegfold.utils.options import format_option
from eegfold.utils.temporary_files import ScratchDirectory, translate_temporary_file_errors

TABLE_SEGMENT_SECONDS = 30.0
"""The default ``windows.segment`` of a feature table."""
_MAX_BATCH_VALUES = 1_000_000
_MAX_THREADS = 8
_MIN_MEMMAP_BYTES = 2e7


def make_view_layout(windows: Windows, study: Study) -> ViewLayout:
    """Make the layout of the views of ``windows``, which must have signals, from a resolved study."""
    assert windows.signals is not None
    assert windows.sfreq is not None
    settings = study.windows
    n_samples = max(seconds_to_samples(settings.segment or 0, windows.sfreq), windows.signals.shape[-1])
    # A causal model of long trials is applied to a stream whether or not it has markers.
    is_time_locked = settings.kind == "brief" or not (settings.kind == "continuous" or study.cleaning.causal)
    return ViewLayout(windows.sfreq, n_samples, study.cleaning.lowpass or 0.0, is_time_locked)


def infer_segment(windows: Windows) -> float:
    """Compute the default ``windows.segment`` of windows that were extracted earlier, with their signals."""
    assert windows.signals is not None
    sfreq, offsets = windows.sfreq, windows.offsets
    if (
        sfreq is None
        or offsets is None
        or not offsets.any()
        or not has_complete_column(windows.rows, "trial")
    ):
        return 0.0
    length, step = windows.signals.shape[-1], int(np.gcd.reduce(offsets))
    last_offset = pd.Series(offsets).groupby(encode_groups(windows.rows, "trial")).max().quantile(0.75)
    return compute_default_segment((last_offset + length) / sfreq, length / sfreq, step / sfreq, sfreq)


def compute_table_segments(windows: Windows, study: Study) -> Segments:
    """Average the features over segments of ``windows.segment`` seconds.

    A window without times counts as one second. Without trials, each window is a segment.
    """
    rows = windows.rows
    indices = np.arange(len(rows))
    segment = TABLE_SEGMENT_SECONDS if study.windows.segment is None else study.windows.segment
    if has_complete_column(rows, "trial") and segment:
        trial_codes = encode_groups(rows, "trial")
        if has_complete_column(rows, "start") and has_complete_column(rows, "stop"):
            starts, durations = rows["start"], (rows["stop"] - rows["start"]).to_numpy()
        else:
            starts, durations = rows.groupby(trial_codes).cumcount(), np.ones(len(rows))
        offsets = (starts - starts.groupby(trial_codes).transform("min")).to_numpy()
        ticks = np.round(np.array([offsets, np.maximum(segment - durations, 0)]) * 1000)
        indices, _ = _assign_segments(trial_codes, ticks[0].astype(np.int64), int(np.median(ticks[1])))
    values, views = compute_table_views(windows.features, windows.columns, indices)
    return Segments(values, views, indices, np.bincount(indices))


def compute_signal_segments(windows: Windows, study: Study) -> Segments:
    """Join the windows of each segment, leaving rejected ones as gaps, and compute the views.

    Parameters
    ----------
    windows : Windows
        With signals. Without trials or offsets, each window is a segment.
    study : Study
        The resolved settings.

    Returns
    -------
    Segments
        Large values are a memory-mapped temporary file.
    """
    layout, signals = make_view_layout(windows, study), windows.signals
    assert signals is not None
    n_windows, n_channels, n_times = signals.shape
    indices, offsets = np.arange(n_windows), np.zeros(n_windows, np.int64)
    starts = offsets
    if windows.offsets is not None and has_complete_column(windows.rows, "trial"):
        offsets = windows.offsets
        indices, starts = _assign_segments(
            encode_groups(windows.rows, "trial"), offsets, layout.n_samples - n_times
        )
    members, starts_trial = split_indices_by_group(indices), np.equal(offsets, starts)

    def compute_batch(batch: list[NDArray[np.intp]]) -> tuple[NDArray[np.float32], tuple[View, ...]]:
        joined = np.zeros((len(batch), n_channels, layout.n_samples), np.float32)
        masks = np.zeros((len(batch), layout.n_samples), np.float32)
        for row, window_indices in enumerate(batch):
            for index in window_indices:
                samples = slice(starts[index], starts[index] + n_times)
                joined[row, :, samples], masks[row, samples] = signals[index], 1
        first_indices = [int(window_indices[0]) for window_indices in batch]
        is_first = starts_trial[first_indices]
        return compute_signal_views(joined, masks, is_first, layout)

    batch_size = max(_MAX_BATCH_VALUES // (n_channels * max(layout.n_samples, n_channels)), 1)
    values, views = compute_batch(members[:batch_size])
    remaining = [members[start : start + batch_size] for start in range(batch_size, len(members), batch_size)]
    if remaining:
        from joblib import cpu_count

        # LAPACK and the FFT release the GIL, and threads need no copy of the signals or of the views.
        n_threads = min(study.compute.jobs or _MAX_THREADS, _MAX_THREADS, cpu_count())
        with ThreadPoolExecutor(n_threads) as pool:
            batches = pool.map(lambda batch: compute_batch(batch)[0], remaining, buffersize=2 * n_threads)
            values = _collect_batches(values, batches, len(members))
    return Segments(values, views, indices, np.bincount(indices))


def _collect_batches(first: NDArray, others: Iterator[NDArray], n_segments: int) -> NDArray[np.float32]:
    """Concatenate the views of consecutive batches, in a memory-mapped temporary file if they are large."""
    n_bytes = first[0].nbytes * n_segments
    if n_bytes < _MIN_MEMMAP_BYTES:
        return np.concatenate([first, *others])
    scratch = ScratchDirectory()
    scratch.check_free_space(
        n_bytes,
        f"The views of {n_segments:,} segments",
        f"Choose fewer channels with features.channels, other models with {format_option('models')}",
    )
    path = scratch.path / "views"
    with translate_temporary_file_errors():
        with path.open("wb") as file:
            file.write(first.data)
            file.writelines(batch.data for batch in others)
        return scratch.open_memmap(path, np.float32, (n_segments, first.shape[1]))


def _assign_segments(
    trial_codes: NDArray[np.int64], offsets: NDArray[np.int64], max_start: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each window's segment, and its start within it, which is at most about ``max_start``.

    ``offsets`` are the windows' starts within their trials. The segments of a trial share no window.
    """
    differences = pd.Series(offsets).sort_values().groupby(trial_codes[np.argsort(offsets)]).diff()
    step = int(differences[differences > 0].min()) if (differences > 0).any() else max_start + 1
    hop = (max_start // step + 1) * step
    starts = offsets % hop
    # A window that is off the grid, and would end after its segment, is a segment of its own.
    is_late = starts > max_start
    indices = combine_codes([trial_codes, offsets // hop, np.where(is_late, starts, 0)])
    return indices, np.where(is_late, 0, starts)
