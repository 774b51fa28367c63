"""The resources that all stages of a run share: the executor, the cache and the status output."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from eegfold.config.evaluation import ComputeSettings
from eegfold.execution.cache import Cache
from eegfold.execution.executor import Executor
from eegfold.execution.local_backend import stop_all_pools
from eegfold.utils.errors import require_extra
from eegfold.utils.options import format_option
from eegfold.utils.text import escape_control_characters, format_duration

logger = logging.getLogger(__name__)

_MIN_REPORTED_ESTIMATE_SECONDS = 45


@dataclass(frozen=True)
class ExecutionContext:
    """The executor and the cache of a run.

    Parameters
    ----------
    executor : Executor, optional
        By default, one local worker per core.
    cache : Cache, optional
        By default, disabled.
    progress : bool, default=False
        Whether to write progress bars and status messages to stderr.
    """

    executor: Executor = field(default_factory=Executor)
    cache: Cache = field(default_factory=Cache)
    progress: bool = False

    def report_status(self, message: str) -> None:
        """Print ``message`` to stderr if ``progress`` is set, and otherwise log it."""
        if self.progress:
            print(escape_control_characters(message), file=sys.stderr, flush=True)
        else:
            logger.info("%s", message)

    def report_estimate(self, description: str, seconds: float) -> None:
        """Report that the stage ``description`` will take ``seconds``, if that is 45 or more."""
        if seconds >= _MIN_REPORTED_ESTIMATE_SECONDS:
            self.report_status(f"{description}: roughly {format_duration(seconds)}.")


@contextmanager
def open_execution_context(settings: ComputeSettings, progress: bool) -> Iterator[ExecutionContext]:
    """Open the cache and connect to the cluster, if any. When the block completes, trim the cache.

    Parameters
    ----------
    settings : ComputeSettings
    progress : bool
        Whether to write progress bars and status messages to stderr.

    Yields
    ------
    ExecutionContext
    """
    cache = Cache.from_setting(settings.cache)
    with ExitStack() as stack:
        cluster = None
        if settings.scheduler:
            require_extra("distributed", "cluster", format_option("scheduler"))
            from eegfold.execution.dask_backend import connect_to_cluster

            cluster = stack.enter_context(connect_to_cluster(settings.scheduler))
        context = ExecutionContext(Executor(settings.jobs, cluster), cache, progress)
        if cluster and not cluster.n_workers:
            context.report_status(
                f"The scheduler at {settings.scheduler} has no workers yet. The fits will wait for one."
            )
        try:
            yield context
        except KeyboardInterrupt:
            # Workers that are warming up belong to no stage, and would delay the exit until they finish.
            stop_all_pools()
            raise
    cache.trim_entries(settings.cache_gb * 1e9)
