"""The number of workers that clean the recordings."""

from dataclasses import replace

import pytest
from helpers.feature_recordings import resolve_study

from eegfold.datasets.simulation import Simulation
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor
from eegfold.execution.extraction.dispatch import process_recordings


@pytest.mark.parametrize(("n_recordings", "ica", "n_expected"), [(2, "on", 1), (20, "on", 2), (20, "off", 1)])
def test_many_short_recordings_with_ica_run_in_parallel(monkeypatch, n_recordings, ica, n_expected):
    [recording] = Simulation(subjects=1, trials_per_class=2).make_recordings()
    study, _ = resolve_study(recording)
    study = study.model_copy(
        update={"cleaning": study.cleaning.model_copy(update={"enabled": True, "ica": ica})}
    )
    worker_counts = []

    def record_worker_count(self, function, tasks, max_workers, hint):
        worker_counts.append(max_workers)
        return enumerate(tasks)

    monkeypatch.setattr(Executor, "n_local_workers", 2)
    monkeypatch.setattr(Executor, "run_tasks", record_worker_count)
    process_recordings(
        [replace(recording, duration=60.0)] * n_recordings, study, None, ExecutionContext(), 0, {}
    )
    assert worker_counts == [n_expected]
