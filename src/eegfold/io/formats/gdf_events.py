"""The event codes of GDF files that mark rejected trials, artifacts and the start of a run.

The codes are those of BioSig's ``eventcodes.txt``.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.event_counts import DROP_REASON_COLUMN
from eegfold.io.events import match_events

_TRIAL_START = "768"
_REJECTED_TRIAL = "1023"
_RUN_START = "32766"
_ARTIFACTS = frozenset(map(str, range(0x101, 0x10A)))
"""EOG, ECG, EMG, movement, failing electrode, sweat, mains, breathing and pulse."""
_MAX_PADDING_SECONDS = 10


def apply_gdf_event_codes(raw: Any, settings: SourceSettings) -> None:
    """Mark the events of rejected trials as dropped, and annotate artifacts and the boundaries of runs.

    Parameters
    ----------
    raw : mne.io.BaseRaw
        It is modified in place. A code that ``settings.events`` selects keeps no special meaning.
    settings : SourceSettings
        With ``keep_rejected``, only the boundaries are annotated.
    """
    annotations, sfreq = raw.annotations, raw.info["sfreq"]
    names = np.array(annotations.description.tolist(), dtype=object)
    starts = np.rint(annotations.onset * sfreq).astype(np.int64)
    stops = starts + np.rint(annotations.duration * sfreq).astype(np.int64).clip(1)
    for requested_names in match_events(settings.events or (), set(names)).values():
        names[np.isin(names, requested_names) & (names != _TRIAL_START) & (names != _RUN_START)] = ""

    added = []
    for start in starts[(names == _RUN_START) & (starts > 0)]:
        n_padding_samples = _count_padding_samples(raw, start)
        added.append((start - n_padding_samples, start, "BAD_ACQ_SKIP" if n_padding_samples else "boundary"))
    if not settings.keep_rejected:
        for index in np.flatnonzero(_find_rejected_events(names, starts, stops)):
            annotations.extras[index][DROP_REASON_COLUMN] = "rejected_in_file"
        # Without a duration, such a code is more likely to be a trigger of the experiment.
        is_artifact = np.isin(names, list(_ARTIFACTS)) & (stops - starts > 1)
        added += [(starts[index], stops[index], "BAD_artifact") for index in np.flatnonzero(is_artifact)]
    for start, stop, description in added:
        annotations.append(start / sfreq, (stop - start) / sfreq, description)


def _find_rejected_events(
    names: NDArray[np.object_], starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Find the events in each trial that holds a rejection code, or else within that code's duration."""
    trial_starts = starts[names == _TRIAL_START]
    edges = np.sort(
        np.append(starts[(names == _TRIAL_START) | (names == _RUN_START)], np.iinfo(np.int64).max)
    )
    is_rejected = np.zeros(len(names), dtype=bool)
    is_rejection = names == _REJECTED_TRIAL
    for start, stop in zip(starts[is_rejection], stops[is_rejection], strict=True):
        edge_index = np.searchsorted(edges, start, side="right")
        if edge_index and edges[edge_index - 1] in trial_starts:
            start, stop = edges[edge_index - 1], edges[edge_index]
        is_rejected |= (starts >= start) & (starts < stop)
    return is_rejected & ~is_rejection & (names != _RUN_START)


def _count_padding_samples(raw: Any, stop: int) -> int:
    """Count the missing samples before index ``stop``, which GDF stores as NaN or as a saturated value."""
    start = max(stop - round(_MAX_PADDING_SECONDS * raw.info["sfreq"]), 0)
    samples = np.nan_to_num(raw.get_data(start=start, stop=stop))
    differing_indices = np.flatnonzero((samples != samples[:, -1:]).any(axis=0))
    n_constant_samples = samples.shape[1] - 1 - int(differing_indices.max(initial=-1))
    return n_constant_samples if n_constant_samples > 1 else 0
