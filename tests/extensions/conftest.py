import pytest

from eegfold.estimators.registry import MODELS
from eegfold.execution.executor import Executor
from eegfold.features.registry import FEATURE_SETS


@pytest.fixture(autouse=True)
def isolate_registries(monkeypatch):
    """Start each test without plugins, and remove those that it registers."""
    for registry in (MODELS, FEATURE_SETS):
        monkeypatch.setattr(registry, "plugins", {})


@pytest.fixture
def run_without_workers(monkeypatch):
    """Run every task in this process, since each worker would spend seconds on its imports."""

    def run_tasks(executor, function, tasks, *, shared=(), **options):
        return ((index, function(*shared, *task.args)) for index, task in enumerate(tasks))

    monkeypatch.setattr(Executor, "try_tasks", run_tasks)
