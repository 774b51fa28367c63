"""Grouping fits into batches. A batch is one task for a worker and one entry in the cache."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from eegfold.containers.schema import IDENTITIES, METADATA_COLUMNS, TARGET_COLUMN
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows
from eegfold.estimators.specification import BuildContext
from eegfold.execution.cache_keys import compute_windows_digest
from eegfold.execution.jobs import FitJob
from eegfold.utils.digests import compute_digest

_TARGET_BATCH_SECONDS = 0.25
"""Shorter fits are batched, because sending and caching each would take longer than the fit."""
_MAX_SHARED_TABLE_FITS = 4096
_MAX_SHARED_TABLE_VALUES = 2**24
"""The row indices, scores and feature statistics of a batch whose fits share a table."""


class SplitFit(NamedTuple):
    """The fit of one job on one of its splits."""

    job_index: int
    job: FitJob
    split_index: int

    @property
    def split(self) -> Split:
        """The split that is fitted and tested."""
        return self.job.splits[self.split_index]


@dataclass(frozen=True, eq=False)
class FitBatch:
    """Fits of one pipeline on the same windows.

    The grouping depends on neither the number of workers nor the cache, so neither affects the scores.

    Attributes
    ----------
    fits : list of SplitFit
    windows_digest : str
    cache_key : str
    """

    fits: list[SplitFit]
    windows_digest: str
    cache_key: str

    @property
    def job(self) -> FitJob:
        """The job of the first fit. Those of the others differ only in their splits and labels."""
        return self.fits[0].job

    @property
    def is_cacheable(self) -> bool:
        """False for an estimator that is not registered, whose code the cache key does not cover."""
        return self.job.model.registry_name is not None

    @cached_property
    def estimated_seconds(self) -> float:
        """The estimated CPU time of all fits."""
        return sum(fit.job.estimate_seconds(fit.split) for fit in self.fits)

    @property
    def estimated_bytes(self) -> float:
        """The estimated peak memory, with all fits in memory at once unless they share a table."""
        if self.job.uses_shared_table:
            return self.job.estimate_memory(self.fits[0].split)
        return sum(fit.job.estimate_memory(fit.split) for fit in self.fits)


def make_batches(jobs: Sequence[FitJob]) -> tuple[list[FitBatch], dict[str, Windows]]:
    """Group the fits of ``jobs`` into batches.

    Parameters
    ----------
    jobs : sequence of FitJob

    Returns
    -------
    batches : list of FitBatch
        The slowest come first, so that the workers finish at about the same time.
    windows_by_digest : dict of str to Windows
        The data of the batches, without the parts that no model reads.
    """
    # Many jobs share the same Windows and Split objects, so each object is hashed once, by `id`.
    unique_windows = {id(job.windows): job.windows for job in jobs}
    stripped_windows = {key: _strip_windows(windows) for key, windows in unique_windows.items()}
    windows_digests = {key: compute_windows_digest(windows) for key, windows in stripped_windows.items()}
    unique_splits = {id(split): split for job in jobs for split in job.splits}
    split_digests = {key: compute_digest(split.train, split.test) for key, split in unique_splits.items()}
    label_digests = [compute_digest(job.labels) for job in jobs]

    compatible_fits: dict[tuple[str, str, str], list[SplitFit]] = defaultdict(list)
    for job_index, job in enumerate(jobs):
        group_key = windows_digests[id(job.windows)], _compute_settings_digest(job), job.model.name
        compatible_fits[group_key] += [SplitFit(job_index, job, index) for index in range(len(job.splits))]

    batches = []
    for (windows_digest, settings_digest, _), fits in compatible_fits.items():
        batch_size = _compute_batch_size(fits[0])
        for start in range(0, len(fits), batch_size):
            batch_fits = fits[start : start + batch_size]
            if batch_fits[0].job.uses_shared_table:  # Fits on the same rows are planned together.
                batch_fits.sort(key=lambda fit: fit.split_index)
            fit_digests = [(label_digests[fit.job_index], split_digests[id(fit.split)]) for fit in batch_fits]
            cache_key = compute_digest(windows_digest, settings_digest, fit_digests)
            batches.append(FitBatch(batch_fits, windows_digest, cache_key))
    # The sort is stable, so jobs of equal cost keep their order, and each is scored before the next ends.
    batches.sort(
        key=lambda batch: -max(batch.job.estimate_seconds(batch.job.splits[0]), _TARGET_BATCH_SECONDS)
    )
    return batches, {windows_digests[key]: windows for key, windows in stripped_windows.items()}


def _compute_batch_size(first_fit: SplitFit) -> int:
    """Compute the number of fits per batch: the model's own choice if it trains in batches, else by time."""
    job = first_fit.job
    trainer = job.pipeline.trainer
    if job.uses_shared_table:
        n_values = len(first_fit.split.train) + job.n_classes * len(first_fit.split.test) + 2 * job.n_features
        return int(np.clip(_MAX_SHARED_TABLE_VALUES // n_values, 1, _MAX_SHARED_TABLE_FITS))
    if job.model.get_fit_batch_size and not trainer.param_grid:
        build_context = BuildContext(
            seed=0,
            n_train=len(first_fit.split.train),
            n_classes=job.n_classes,
            columns=job.windows.columns,
            device=trainer.device,
        )
        return job.model.get_fit_batch_size(build_context)
    return max(1, int(_TARGET_BATCH_SECONDS / job.estimate_seconds(first_fit.split)))


def _compute_settings_digest(job: FitJob) -> str:
    """Compute the digest of everything but the data that determines a fit; unique for a user's estimator."""
    model = job.model
    if model.registry_name is None:
        return uuid4().hex
    trainer_settings = {name: value for name, value in vars(job.pipeline.trainer).items() if name != "model"}
    return compute_digest(
        model.registry_name,
        model.compute_external_digest(),
        sorted(model.params.items()),
        trainer_settings,
        job.pipeline.study.transfer.pooling,
    )


def _strip_windows(windows: Windows) -> Windows:
    """Drop findings, quality records, extra columns and identity names, which slow every row selection."""
    metadata = windows.rows.filter([*METADATA_COLUMNS, TARGET_COLUMN])
    numbered_identities = {}
    for identity in IDENTITIES:
        n_groups = len(metadata[identity].cat.categories)
        numbered_identities[identity] = metadata[identity].cat.rename_categories(range(n_groups))
    return replace(windows, rows=metadata.assign(**numbered_identities), findings=[], quality=[])
