"""The task that a worker runs for one recording: load, clean, epoch, reject and compute features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress, groupby
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.quality import RecordingQuality
from eegfold.containers.recording import Intervals, Recording, Signal
from eegfold.containers.windows import convert_to_categorical
from eegfold.epoching.drop_reasons import find_drop_reasons, rejects_whole_trials
from eegfold.epoching.grid import FloatArray, seconds_to_samples
from eegfold.epoching.segments import TrialSegment, compute_onset_samples, find_trial_segments, locate_windows
from eegfold.epoching.trials import count_trials_by_class
from eegfold.execution.cache import Cache
from eegfold.execution.extraction.caching import (
    compute_cleaning_key,
    compute_features_key,
    load_or_clean_signal,
)
from eegfold.execution.extraction.controls import make_control_signals
from eegfold.execution.extraction.signal_store import append_windows, create_signal_file, get_control_path
from eegfold.features.computation import MAX_BATCH_VALUES, compute_features
from eegfold.features.harmonization import load_study_channels
from eegfold.features.plan import FeaturePlan
from eegfold.preprocessing.baseline import subtract_baseline
from eegfold.preprocessing.rejection import find_rejected_intervals


@dataclass(frozen=True, eq=False)
class RecordingFeatures:
    """The windows of one recording that were not rejected.

    Attributes
    ----------
    features : ndarray of shape (n_windows, n_features), float32
        Its shape is (0, 0) if there are no windows.
    times : ndarray of shape (n_windows, 2)
        Start and stop in seconds: in the recording or, if the trials have a ``clock``, in the experiment.
    offsets : ndarray of shape (n_windows,)
        The number of samples from the start of the trial to the start of the window.
    window_counts, kept_window_counts : ndarray of shape (n_trials,)
        The number of windows in each trial, before and after rejection.
    drop_reasons : ndarray of shape (n_trials,), str
        Why each trial has no window; empty if it has one.
    quality : RecordingQuality
    control_features : dict of str to ndarray of shape (n_windows, n_control_features), float32
        By the keys of ``Windows.controls``.
    """

    features: NDArray[np.float32]
    times: FloatArray
    offsets: NDArray[np.int64]
    window_counts: NDArray[np.intp]
    kept_window_counts: NDArray[np.intp]
    drop_reasons: NDArray[np.str_]
    quality: RecordingQuality
    control_features: dict[str, NDArray[np.float32]]


def process_recording(
    recording: Recording,
    study: Study,
    signal_path: Path | None,
    cache: Cache,
    control_plans: dict[str, FeaturePlan],
) -> RecordingFeatures:
    """Compute the features of one recording, or load them from the cache.

    Parameters
    ----------
    recording : Recording
    study : Study
        A resolved study.
    signal_path : Path or None
        If given, the samples of the kept windows are written to this file.
    cache : Cache
    control_plans : dict of str to FeaturePlan
        The control signals to cut into the same windows, from ``plan_controls``.

    Returns
    -------
    RecordingFeatures
    """
    raw_signal = load_study_channels(recording, study)
    recording = replace(recording, channels=raw_signal.channels)
    cleaning_key = features_key = ""
    if cache.directory is not None:  # Hashing the samples takes time, and a disabled cache ignores the keys.
        cleaning_key = compute_cleaning_key(raw_signal, recording, study)
        features_key = compute_features_key(cleaning_key, recording, study, control_plans)
    # A cache entry of features does not contain the windows' samples.
    if signal_path is None and (arrays := cache.load_arrays("features", features_key)):
        quality = RecordingQuality.model_validate_json(arrays.pop("quality").item())
        control_features = {name: arrays.pop(name) for name in control_plans}
        return RecordingFeatures(quality=quality, control_features=control_features, **arrays)

    signal, quality = load_or_clean_signal(raw_signal, recording, study, cache, cleaning_key)
    controls = make_control_signals(raw_signal, signal, control_plans)
    del raw_signal  # Release its memory before the features are computed.
    result = _extract_from_signal(recording, study, signal, quality, signal_path, controls)
    arrays = vars(result) | {"quality": result.quality.model_dump_json().encode()}
    arrays |= arrays.pop("control_features")
    cache.save_arrays("features", features_key, **arrays)
    return result


def _extract_from_signal(
    recording: Recording,
    study: Study,
    signal: Signal,
    quality: RecordingQuality,
    signal_path: Path | None,
    controls: dict[str, tuple[Signal, FeaturePlan]],
) -> RecordingFeatures:
    """Cut the cleaned ``signal`` into windows, reject artifacts, and compute the features of the rest."""
    plan = FeaturePlan.from_study(study)
    segments = find_trial_segments(recording, signal, study, plan.grid)
    segment_indices, intervals = locate_windows(segments, plan.grid)
    trial_indices = np.array([segment.trial for segment in segments], dtype=np.intp)[segment_indices]
    is_kept = ~_find_rejected_windows(signal, segments, segment_indices, intervals, study)

    has_kept_window = np.bincount(segment_indices[is_kept], minlength=len(segments)) > 0
    kept = list(compress(segments, has_kept_window)), is_kept[has_kept_window[segment_indices]]
    features = _compute_kept_features(signal, *kept, study, plan, signal_path)
    control_features = {
        name: _compute_kept_features(
            control, *kept, study, control_plan, get_control_path(signal_path, name) if signal_path else None
        )
        for name, (control, control_plan) in controls.items()
    }

    kept_trial_indices, kept_intervals = trial_indices[is_kept], intervals[is_kept]
    kept_window_counts = np.bincount(kept_trial_indices, minlength=len(recording.trials))
    labels = pd.Series(convert_to_categorical(recording.trials["label"]))
    counts = {
        "trial_counts": count_trials_by_class(labels),
        "dropped_trial_counts": count_trials_by_class(labels[kept_window_counts == 0]),
        "n_windows": len(is_kept),
        "n_rejected_windows": int((~is_kept).sum()),
    }

    onsets = compute_onset_samples(recording, plan.sfreq)
    samples_since_onset = kept_intervals - onsets[kept_trial_indices, None]
    if "clock" in recording.trials:
        clock_times = recording.trials["clock"].to_numpy(float)[kept_trial_indices, None]
        times = clock_times + samples_since_onset / plan.sfreq
    else:
        times = kept_intervals / plan.sfreq
    return RecordingFeatures(
        features=features,
        times=times,
        offsets=np.maximum(samples_since_onset[:, 0] - seconds_to_samples(plan.tmin, plan.sfreq), 0),
        window_counts=np.bincount(trial_indices, minlength=len(recording.trials)),
        kept_window_counts=kept_window_counts,
        drop_reasons=find_drop_reasons(recording, signal, segments, kept_trial_indices),
        quality=quality.model_copy(update=counts),
        control_features=control_features,
    )


def _find_rejected_windows(
    signal: Signal,
    segments: list[TrialSegment],
    segment_indices: NDArray[np.intp],
    intervals: Intervals,
    study: Study,
) -> NDArray[np.bool_]:
    """Reject whole ERP epochs, whole long trials under a fixed threshold, and otherwise single windows."""
    if not segments:
        return np.zeros(0, dtype=bool)
    if rejects_whole_trials(study):
        segment_intervals = np.array([(segment.start, segment.stop) for segment in segments])
        return find_rejected_intervals(signal, segment_intervals, study.cleaning)[segment_indices]
    return find_rejected_intervals(signal, intervals, study.cleaning)


def _compute_kept_features(
    signal: Signal,
    segments: list[TrialSegment],
    is_kept: NDArray[np.bool_],
    study: Study,
    plan: FeaturePlan,
    signal_path: Path | None,
) -> NDArray[np.float32]:
    """Compute the features of the windows that ``is_kept`` selects, and store their samples."""
    if signal_path:
        create_signal_file(signal_path)
    batches = []
    for trials in _iterate_batches(signal, segments):
        if study.cleaning.baseline != "off":
            trials = subtract_baseline(trials, plan.compute_times(trials.shape[-1]), study.cleaning)
        if study.cleaning.causal:
            features = _compute_features_causally(trials, plan)
        else:
            features = compute_features(trials, plan)
        n_trials, n_windows = features.shape[:2]
        batch_mask, is_kept = np.split(is_kept, [n_trials * n_windows])
        batch_mask = batch_mask.reshape(n_trials, n_windows)
        batches.append(features[batch_mask])
        if signal_path:
            append_windows(signal_path, plan.grid.view_windows(trials).swapaxes(1, 2), batch_mask)
    return np.concatenate(batches) if batches else np.empty((0, 0), dtype=np.float32)


def _compute_features_causally(trials: FloatArray, plan: FeaturePlan) -> NDArray[np.float32]:
    """Treat each window as a separate trial, so that no band-pass filter uses samples after its end."""
    trial_windows = plan.grid.view_windows(trials).swapaxes(1, 2)
    return np.stack([compute_features(windows, plan)[:, 0] for windows in trial_windows])


def _iterate_batches(signal: Signal, segments: list[TrialSegment]) -> Iterator[NDArray[np.float32]]:
    """Yield consecutive segments of equal length as (n_segments, n_channels, n_samples) arrays."""
    for n_samples, equal_segments in groupby(segments, key=lambda segment: segment.stop - segment.start):
        views = [signal.data[:, segment.start : segment.stop] for segment in equal_segments]
        batch_size = max(MAX_BATCH_VALUES // (n_samples * len(signal.data)), 1)
        for start in range(0, len(views), batch_size):
            # A segment that fills a batch can be very long, so it is not copied.
            yield np.stack(views[start : start + batch_size]) if batch_size > 1 else views[start][None]
