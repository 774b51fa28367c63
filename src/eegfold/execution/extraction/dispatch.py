"""Distribution of the recordings over as many workers as the workload justifies and the memory allows."""

from collections.abc import Sequence

from eegfold.config.study import Study
from eegfold.containers.recording import Recording
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.extraction.signal_store import SignalStore
from eegfold.execution.extraction.worker import RecordingFeatures, process_recording
from eegfold.execution.progress import open_progress_bar
from eegfold.features.plan import FeaturePlan
from eegfold.preprocessing.ica import MAX_ICA_COMPONENTS, MIN_ICA_CHANNELS
from eegfold.utils.memory import limit_workers_to_memory
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count

_MIN_PARALLEL_SECONDS = 3.0
"""CPU seconds. Two workers halve the time, so the work must take twice as long as starting them."""
_SECONDS_PER_RECORDING = 0.04
_ICA_SECONDS_PER_COMPONENT = 0.02
"""ICA uses a limited number of samples, so its time hardly depends on the duration."""
_SECONDS_PER_VALUE_WITH_CLEANING = 2e-7
_SECONDS_PER_VALUE_WITHOUT_CLEANING = 3e-8
_PEAK_BYTES_PER_VALUE = 16
_N_FEATURE_COPIES = 2
"""Copies of one recording's features in a worker. With channel pairs, they exceed the samples."""
_MEMORY_HINT = "Split the recording into several files, or choose fewer channels with features.channels."


def process_recordings(
    recordings: Sequence[Recording],
    study: Study,
    signal_store: SignalStore | None,
    context: ExecutionContext,
    feature_bytes: float,
    control_plans: dict[str, FeaturePlan],
) -> list[RecordingFeatures]:
    """Run ``process_recording`` for every recording.

    Parameters
    ----------
    recordings : sequence of Recording
    study : Study
        A resolved study.
    signal_store : SignalStore or None
        If given, it receives the samples of the windows.
    context : ExecutionContext
        Supplies the executor, the cache and the progress display.
    feature_bytes : float
        The expected size of the features of all recordings, which this process must hold.
    control_plans : dict of str to FeaturePlan
        From ``plan_controls``.

    Returns
    -------
    list of RecordingFeatures
        In the order of ``recordings``.

    Raises
    ------
    InputError
        If a recording does not fit in memory, or crashes its worker twice.
    """
    executor = context.executor
    costs = [_estimate_seconds(recording, study) for recording in recordings]
    tasks = []
    for index, recording in enumerate(recordings):
        signal_path = signal_store.get_path(index) if signal_store else None
        tasks.append(
            WorkerTask(
                f"Cleaning {recording.name}", (recording, study, signal_path, context.cache, control_plans)
            )
        )

    # A cluster cannot write to the signal store, which is on this machine's disk.
    if executor.cluster and not signal_store and _is_readable_on_cluster(recordings, executor):
        n_workers = executor.cluster.n_workers
        completed = executor.run_tasks(process_recording, tasks, use_cluster=True, hint=_MEMORY_HINT)
    else:
        max_workers = executor.n_local_workers if sum(costs) > _MIN_PARALLEL_SECONDS else 1
        n_workers = _count_local_workers(recordings, max_workers, feature_bytes)
        completed = executor.run_tasks(process_recording, tasks, max_workers=n_workers, hint=_MEMORY_HINT)

    description = f"Extracting features from {format_count(len(recordings), 'recording')}, unless cached"
    context.report_estimate(description, max([sum(costs) / max(n_workers, 1), *costs]))
    results = {}
    with open_progress_bar("Extracting features", sum(costs), context.progress) as advance:
        for index, result in completed:
            results[index] = result
            advance(costs[index])
    return [results[index] for index in range(len(recordings))]


def _estimate_seconds(recording: Recording, study: Study) -> float:
    """Estimate the CPU time to process ``recording``."""
    n_values = recording.duration * recording.sfreq * len(recording.channels)
    needs_cleaning = not recording.cleaned if study.cleaning.enabled is None else study.cleaning.enabled
    if not needs_cleaning:
        return n_values * _SECONDS_PER_VALUE_WITHOUT_CLEANING
    seconds = _SECONDS_PER_RECORDING + n_values * _SECONDS_PER_VALUE_WITH_CLEANING
    if study.cleaning.ica != "off" and len(recording.channels) >= MIN_ICA_CHANNELS:
        seconds += _ICA_SECONDS_PER_COMPONENT * min(len(recording.channels), MAX_ICA_COMPONENTS)
    return seconds


def _is_readable_on_cluster(recordings: Sequence[Recording], executor: Executor) -> bool:
    """Return whether every recording comes from files that the cluster's workers can read."""
    if executor.cluster is None or not all(recording.files for recording in recordings):
        return False
    return executor.cluster.has_files([path for recording in recordings for path in recording.files])


def _count_local_workers(recordings: Sequence[Recording], max_workers: int, feature_bytes: float) -> int:
    """Limit ``max_workers`` so that each worker has enough memory for the largest recording."""
    largest = max(recordings, key=_estimate_peak_bytes)
    duration_fraction = largest.duration / (sum(recording.duration for recording in recordings) or 1)
    return limit_workers_to_memory(
        max_workers,
        _estimate_peak_bytes(largest) + _N_FEATURE_COPIES * duration_fraction * feature_bytes,
        f"{largest.name}, in addition to the features of all recordings,",
        f"{_MEMORY_HINT} For fewer features, change {format_option('features')} or {format_option('step')}.",
        reserved_bytes=2 * feature_bytes,  # Concatenating the features copies them.
    )


def _estimate_peak_bytes(recording: Recording) -> float:
    """Estimate the memory to process ``recording``. Masks and spectra count as two more channels."""
    return _PEAK_BYTES_PER_VALUE * recording.duration * recording.sfreq * (len(recording.channels) + 2)
