"""Extraction of the windows and features of all recordings of a study."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from eegfold.config.study import Study
from eegfold.containers.event_counts import DROP_REASON_COLUMN
from eegfold.containers.recording import Recording
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.epoching.trials import check_dropped_trials, make_trial_table, report_empty_recordings
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor
from eegfold.execution.extraction.controls import plan_controls
from eegfold.execution.extraction.dispatch import process_recordings
from eegfold.execution.extraction.signal_store import SignalStore
from eegfold.execution.extraction.worker import RecordingFeatures
from eegfold.features.computation import make_column_table
from eegfold.features.harmonization import describe_acquisition
from eegfold.features.plan import FeaturePlan
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

_BYTES_PER_FEATURE = 4
_MAX_FEATURE_BYTES = 16e9
"""Far more than a real study needs. Exceeding it suggests a mistyped ``windows.step``."""


def extract_windows(
    recordings: Sequence[Recording],
    study: Study,
    *,
    signals: bool = False,
    controls: bool = False,
    context: ExecutionContext | None = None,
) -> Windows:
    """Clean the recordings, cut them into windows, and compute the features of each window.

    Parameters
    ----------
    recordings : sequence of Recording
    study : Study
        From ``resolve_study_defaults``.
    signals : bool
        Whether to keep the samples of the windows too, in a memory-mapped temporary file.
    controls : bool
        Whether to fill in ``Windows.controls``, for the audit.
    context : ExecutionContext, optional
        By default, ``study.compute.jobs`` local workers and no cache.

    Returns
    -------
    Windows
        The windows that were not rejected, in the order of ``recordings``.

    Raises
    ------
    InputError
        If no window remains, or the result would not fit in memory or on disk.
    """
    plan = FeaturePlan.from_study(study)
    columns = make_column_table(plan)
    n_expected_windows = _estimate_window_count(recordings, study)
    feature_bytes = _BYTES_PER_FEATURE * n_expected_windows * len(columns)
    if feature_bytes > _MAX_FEATURE_BYTES:
        raise InputError(
            f"About {n_expected_windows:,.0f} windows of {len(columns):,} features would need "
            f"{feature_bytes / 1e9:,.0f} GB; the limit is {_MAX_FEATURE_BYTES / 1e9:.0f} GB. "
            f"Increase {format_option('step')}, or choose fewer sets with {format_option('features')}."
        )
    control_plans = plan_controls(recordings, study) if controls else {}
    control_size = sum(len(make_column_table(control_plan)) for control_plan in control_plans.values())
    feature_bytes += _BYTES_PER_FEATURE * n_expected_windows * control_size
    signal_store = None
    if signals:
        n_channels = sum(len(signal_plan.channels) for signal_plan in (plan, *control_plans.values()))
        signal_store = SignalStore(n_expected_windows * n_channels * plan.grid.length)
    context = context or ExecutionContext(Executor(jobs=study.compute.jobs))
    results = process_recordings(recordings, study, signal_store, context, feature_bytes, control_plans)

    trials = make_trial_table([recording for recording in recordings if len(recording.trials)])
    for name, values in describe_acquisition(recordings).items():
        if name not in trials:
            trials[name] = pd.Categorical(trials["recording"].map(values))
    kept_window_counts = np.concatenate([result.kept_window_counts for result in results])
    trial_counts = trials[["recording", "label"]].reset_index(drop=True)
    trial_counts["n_windows"] = np.concatenate([result.window_counts for result in results])
    trial_counts["n_kept_windows"] = kept_window_counts
    findings = check_dropped_trials(trial_counts, study)
    findings += report_empty_recordings(
        [result.quality.recording for result in results if not len(result.times)]
    )

    drop_reasons = np.concatenate([result.drop_reasons for result in results])
    has_windows = kept_window_counts > 0
    metadata = normalize_metadata(trials[has_windows])
    metadata = metadata.iloc[metadata.index.repeat(kept_window_counts[has_windows])].reset_index(drop=True)
    metadata[["start", "stop"]] = np.concatenate([result.times for result in results])
    signal_shape = (len(metadata), len(plan.channels), plan.grid.length)
    control_windows = {
        name: _collect_control(name, control_plan, results, metadata, signal_store)
        for name, control_plan in control_plans.items()
    }
    return Windows(
        features=np.concatenate([result.features for result in results if len(result.times)]),
        rows=metadata,
        columns=columns,
        signals=signal_store.merge_files(len(results), signal_shape) if signal_store else None,
        channels=plan.channels,
        sfreq=plan.sfreq,
        findings=findings,
        quality=[result.quality for result in results],
        offsets=np.concatenate([result.offsets for result in results]),
        events=trials.reset_index(drop=True).assign(**{DROP_REASON_COLUMN: drop_reasons}),
        event_indices=np.repeat(np.arange(len(trials)), kept_window_counts),
        controls=control_windows,
    )


def _collect_control(
    name: str,
    plan: FeaturePlan,
    results: list[RecordingFeatures],
    metadata: pd.DataFrame,
    signal_store: SignalStore | None,
) -> Windows:
    """Concatenate the windows of one control signal over the recordings."""
    signal_shape = (len(metadata), len(plan.channels), plan.grid.length)
    return Windows(
        features=np.concatenate([result.control_features[name] for result in results if len(result.times)]),
        rows=metadata[[]],
        columns=make_column_table(plan),
        signals=signal_store.merge_files(len(results), signal_shape, name) if signal_store else None,
        channels=plan.channels,
        sfreq=plan.sfreq,
    )


def _estimate_window_count(recordings: Sequence[Recording], study: Study) -> float:
    """Estimate the number of windows before rejection. Raise ``InputError`` if there are no trials."""
    if not any(len(recording.trials) for recording in recordings):
        names = format_list((recording.name for recording in recordings), 3)
        raise InputError(f"{names}: there are no trials. Select events with {format_option('events')}.")
    settings, n_windows = study.windows, 0.0
    for recording in recordings:
        end_times = recording.trials["duration"].to_numpy(float) if settings.tmax is None else settings.tmax
        start_times = np.full(len(recording.trials), settings.tmin)
        durations = np.minimum(end_times - start_times, recording.duration)
        n_windows += np.nansum(np.maximum((durations - settings.length) / settings.step + 1, 0))
    return n_windows
