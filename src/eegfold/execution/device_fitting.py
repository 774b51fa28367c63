"""Running the batches that share a table: local workers plan the fits, and one process trains on the GPU."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from math import ceil

from numpy.typing import NDArray

from eegfold.containers.split import Split
from eegfold.containers.windows import Windows
from eegfold.estimators.neural.training_data import TableFit
from eegfold.execution.batches import FitBatch
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.failures import WorkerCrashError, describe_exception
from eegfold.execution.fitting import FitBatchResult, fit_on_shared_table
from eegfold.execution.remote_call import BroadcastData
from eegfold.pipeline.shared_table import plan_table_fits
from eegfold.pipeline.trainer import Trainer

logger = logging.getLogger(__name__)

_MIN_FITS_PER_TASK = 100
"""Fewer fits are planned in less time than a worker takes to start."""
_TASKS_PER_WORKER = 2
"""Per batch. The executor submits more than this, so that planning continues while the GPU trains."""


def fit_device_batches(
    executor: Executor, batches: Sequence[FitBatch], data: BroadcastData, n_workers: int
) -> Iterator[tuple[FitBatch, FitBatchResult]]:
    """Fit ``batches`` one at a time in the same process, which keeps their table on the device.

    Parameters
    ----------
    executor : Executor
    batches : sequence of FitBatch
        Their jobs have ``uses_shared_table``.
    data : BroadcastData
        Their windows, by digest.
    n_workers : int
        The maximum number of workers that plan fits.

    Yields
    ------
    batch : FitBatch
    result : FitBatchResult
    """
    tasks: list[WorkerTask] = []
    batch_indices, task_ranges = [], []
    for batch_index, batch in enumerate(batches):
        fits = [(fit.split, fit.job.labels) for fit in batch.fits]
        task_size = max(ceil(len(fits) / (_TASKS_PER_WORKER * n_workers)), _MIN_FITS_PER_TASK)
        starts = range(0, len(fits), task_size)
        task_ranges.append(range(len(tasks), len(tasks) + len(starts)))
        for start in starts:
            arguments = batch.windows_digest, batch.job.pipeline.trainer, fits[start : start + task_size]
            tasks.append(WorkerTask(f"Model '{batch.job.model.name}'", arguments))
            batch_indices.append(batch_index)

    plans = {}
    with closing(executor.try_tasks(_plan_fits, tasks, shared=(data,), max_workers=n_workers)) as results:
        for task_index, plan in results:
            plans[task_index] = plan.reason if isinstance(plan, WorkerCrashError) else plan
            batch_index = batch_indices[task_index]
            if all(index in plans for index in task_ranges[batch_index]):
                batch, batch_plans = batches[batch_index], [plans.pop(i) for i in task_ranges[batch_index]]
                yield batch, _train_batch(executor, batch, data[batch.windows_digest], batch_plans)


def _plan_fits(
    windows_by_digest: Mapping[str, Windows],
    windows_digest: str,
    trainer: Trainer,
    fits: list[tuple[Split, NDArray | None]],
) -> list[TableFit] | str:
    """Return the result of ``plan_table_fits``, or the description of its exception."""
    try:
        return plan_table_fits(trainer, windows_by_digest[windows_digest], fits)
    except Exception as error:
        logger.debug("Planning the fits of model '%s' raised an exception", trainer.model.name)
        return describe_exception(error)


def _train_batch(
    executor: Executor, batch: FitBatch, windows: Windows, plans: list[list[TableFit] | str]
) -> FitBatchResult:
    """Train ``batch`` in the most recently used PyTorch worker, unless one of its ``plans`` is an error."""
    fits: list[TableFit] = []
    for plan in plans:
        if isinstance(plan, str):
            return FitBatchResult(None, error=plan)
        fits += plan
    task = WorkerTask(f"Model '{batch.job.model.name}'", (batch.windows_digest, batch.job.pipeline, fits))
    try:
        return executor.run_task(fit_on_shared_table, task, shared=(windows,), isolate=True)
    except WorkerCrashError as error:
        return FitBatchResult(None, error=error.reason)
