"""The fit scheduler, which loads each fit from the cache or sends it to the executor."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from eegfold.containers.windows import Windows
from eegfold.estimators.specification import ModelSpec
from eegfold.execution.batches import FitBatch, make_batches
from eegfold.execution.context import ExecutionContext
from eegfold.execution.device_fitting import fit_device_batches
from eegfold.execution.executor import WorkerTask
from eegfold.execution.failures import WorkerCrashError
from eegfold.execution.fitting import FitBatchResult, fit_and_predict, import_model_libraries
from eegfold.execution.jobs import FitJob, FitJobResult
from eegfold.execution.progress import open_progress_bar
from eegfold.execution.remote_call import BroadcastData
from eegfold.utils.memory import limit_workers_to_memory
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count

logger = logging.getLogger(__name__)

_MIN_PARALLEL_SECONDS = 2.0
"""The estimated CPU time below which starting workers costs more than it saves."""
_MIN_WARM_UP_COST = 10.0
"""The total ``relative_cost`` above which models need workers for any set of recordings."""


@dataclass(eq=False)
class FitScheduler:
    """Runs fit jobs in batches, using the cache and as many workers as the memory allows.

    Parameters
    ----------
    context : ExecutionContext, optional
        By default, all cores and no cache.

    Attributes
    ----------
    is_warm : bool
        Whether local workers have imported the models' libraries. Even a small job is then faster in a
        worker than in this process, which would have to import them too.
    """

    context: ExecutionContext = field(default_factory=ExecutionContext)
    is_warm: bool = field(default=False, init=False)

    def warm_up_workers(self, models: Sequence[ModelSpec]) -> None:
        """Let local workers import the libraries of slow ``models`` while this process does other work."""
        executor = self.context.executor
        models = [model for model in models if not (model.imports_torch or model.uses_torch_on_gpu)]
        total_cost = sum(model.relative_cost for model in models)
        if not executor.cluster and executor.n_local_workers > 1 and total_cost > _MIN_WARM_UP_COST:
            executor.warm_up_workers(partial(import_model_libraries, models))
            self.is_warm = True

    def run_jobs(
        self, jobs: Sequence[FitJob], description: str = "Fitting"
    ) -> Iterator[tuple[int, FitJobResult]]:
        """Run all fits of ``jobs``.

        Parameters
        ----------
        jobs : sequence of FitJob
        description : str, default="Fitting"
            The name of the stage in the progress bar and the log.

        Yields
        ------
        index : int
            The index in ``jobs``, as soon as that job's last fit completes.
        result : FitJobResult
            A failed or crashed fit sets its ``error``.

        Raises
        ------
        InputError
            If a single fit needs more than the available memory.
        """
        results = {index: FitJobResult(job) for index, job in enumerate(jobs)}
        n_pending_fits = [len(job.splits) for job in jobs]
        batches, windows_by_digest = make_batches(jobs)
        for batch, batch_result in self._load_or_fit_batches(batches, windows_by_digest, description):
            start = 0
            for fit in batch.fits:
                stop = start + len(fit.split.test)
                result = results[fit.job_index]
                if batch_result.scores is not None:
                    result.split_scores[fit.split_index] = batch_result.scores[start:stop]
                start = stop
                result.error = result.error or batch_result.error
                result.seconds += batch_result.seconds / len(batch.fits)
                result.warnings.update(batch_result.warnings)
                n_pending_fits[fit.job_index] -= 1
                if n_pending_fits[fit.job_index] == 0:
                    yield fit.job_index, results.pop(fit.job_index)

    def estimate_wall_seconds(self, cpu_seconds: Sequence[float]) -> float:
        """Estimate the wall time of tasks that take ``cpu_seconds`` each, when all workers share them."""
        executor = self.context.executor
        n_workers = max(executor.cluster.n_workers, 1) if executor.cluster else executor.n_local_workers
        return max([sum(cpu_seconds) / n_workers, *cpu_seconds])

    def _load_or_fit_batches(
        self, batches: list[FitBatch], windows_by_digest: dict[str, Windows], description: str
    ) -> Iterator[tuple[FitBatch, FitBatchResult]]:
        """Yield the cached batches, then fit, cache and yield the others."""
        uncached_batches = []
        for batch in batches:
            if cached_result := self._load_result(batch):
                yield batch, cached_result
            else:
                uncached_batches.append(batch)
        self._report_workload(description, uncached_batches, batches)

        # Locally, PyTorch gets its own workers, so that it never shares a process with the other models.
        batches_by_isolation: dict[bool, list[FitBatch]] = {}
        for batch in uncached_batches:
            isolate = not self.context.executor.cluster and batch.job.loads_torch
            batches_by_isolation.setdefault(isolate, []).append(batch)
        n_workers = {
            isolate: self._choose_worker_count(group) for isolate, group in batches_by_isolation.items()
        }

        total_seconds = sum(batch.estimated_seconds for batch in uncached_batches)
        with open_progress_bar(description, total_seconds, self.context.progress) as advance_progress:
            for isolate, group in sorted(batches_by_isolation.items()):
                for batch, result in self._fit_batches(group, windows_by_digest, n_workers[isolate], isolate):
                    self._save_result(batch, result)
                    advance_progress(batch.estimated_seconds)
                    yield batch, result

    def _load_result(self, batch: FitBatch) -> FitBatchResult | None:
        """Load the result of ``batch`` from the cache, or return None."""
        arrays = self.context.cache.load_arrays("fits", batch.cache_key) if batch.is_cacheable else None
        if not arrays:
            return None
        return FitBatchResult(arrays["scores"], float(arrays["seconds"]), arrays["warnings"].tolist())

    def _save_result(self, batch: FitBatch, result: FitBatchResult) -> None:
        """Save ``result`` in the cache, unless the batch failed or is not cacheable."""
        if batch.is_cacheable and result.scores is not None:
            warnings = np.array(result.warnings, dtype=str)
            self.context.cache.save_arrays(
                "fits", batch.cache_key, scores=result.scores, seconds=result.seconds, warnings=warnings
            )

    def _report_workload(
        self, description: str, uncached_batches: list[FitBatch], batches: list[FitBatch]
    ) -> None:
        """Log the number of fits, and report the estimated time if it is long."""
        n_uncached = sum(len(batch.fits) for batch in uncached_batches)
        n_total = sum(len(batch.fits) for batch in batches)
        workload = f"{description}: {format_count(n_uncached, 'fit')}"
        if n_uncached < n_total:
            workload += f" of {n_total:,} are not in the cache"
        logger.info("%s", workload)
        seconds = self.estimate_wall_seconds([batch.estimated_seconds for batch in uncached_batches])
        self.context.report_estimate(workload, seconds)

    def _choose_worker_count(self, batches: list[FitBatch]) -> int:
        """Choose the number of local workers from the estimated time and memory of ``batches``."""
        executor = self.context.executor
        is_short = sum(batch.estimated_seconds for batch in batches) < _MIN_PARALLEL_SECONDS
        if executor.cluster or (executor.jobs is None and is_short and not self.is_warm):
            return 1
        largest_batch = max(batches, key=lambda batch: batch.estimated_bytes)
        return limit_workers_to_memory(
            executor.n_local_workers,
            largest_batch.estimated_bytes,
            task_name=f"One fit of '{largest_batch.job.model.name}'",
            hint=(
                f"Remove it from {format_option('models')}, make fewer windows with {format_option('step')}, "
                f"or use a cluster with {format_option('scheduler')}."
            ),
        )

    def _fit_batches(
        self, batches: list[FitBatch], windows_by_digest: dict[str, Windows], n_workers: int, isolate: bool
    ) -> Iterator[tuple[FitBatch, FitBatchResult]]:
        """Run ``batches`` on the executor, converting a model's repeated crash to a failed result."""
        data = BroadcastData(
            {batch.windows_digest: windows_by_digest[batch.windows_digest] for batch in batches}
        )
        if isolate and (device_batches := [batch for batch in batches if batch.job.uses_shared_table]):
            yield from fit_device_batches(self.context.executor, device_batches, data, n_workers)
            batches = [batch for batch in batches if not batch.job.uses_shared_table]
            if not batches:
                return
        tasks = []
        for batch in batches:
            fits = [(fit.split, fit.job.labels) for fit in batch.fits]
            tasks.append(
                WorkerTask(
                    f"Model '{batch.job.model.name}'", (batch.windows_digest, batch.job.pipeline, fits)
                )
            )
        if not isolate and min(n_workers, len(tasks)) > 1:
            self.is_warm = True
        for index, result in self.context.executor.try_tasks(
            fit_and_predict,
            tasks,
            shared=(data,),
            max_workers=n_workers,
            isolate=isolate,
            prefer_workers=self.is_warm,
            use_cluster=True,
        ):
            if isinstance(result, WorkerCrashError):
                result = FitBatchResult(None, error=result.reason)
            yield batches[index], result
