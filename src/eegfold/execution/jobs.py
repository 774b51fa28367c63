"""The input and the output of the fit scheduler."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.split import Split
from eegfold.containers.windows import Windows
from eegfold.estimators.resources import ResourceEstimate
from eegfold.estimators.specification import ModelSpec
from eegfold.model_selection.tuning import expand_param_grid
from eegfold.pipeline.decoding import DecodingPipeline

_FIT_OVERHEAD_VALUES = 200_000
"""The fixed cost of a fit, in training values. It dominates for most models below a few thousand rows."""
_VALUES_PER_SECOND = 1e7
"""The training throughput of a model whose ``relative_cost`` is 1."""
_SHARED_TABLE_TIME_FACTOR = 0.03
"""The CPU time of planning a fit for the GPU, relative to that of the fit on a CPU."""


@dataclass(frozen=True, eq=False)
class FitJob:
    """One pipeline, to be fitted and tested on every split of one protocol.

    Parameters
    ----------
    pipeline : DecodingPipeline
        The unfitted pipeline.
    windows : Windows
        The output of ``pipeline.transform``.
    splits : sequence of Split
    labels : ndarray of shape (n_windows,), optional
        Class codes or targets to train on instead of the true labels, for a permutation test.
    """

    pipeline: DecodingPipeline
    windows: Windows
    splits: Sequence[Split]
    labels: NDArray | None = None

    @property
    def model(self) -> ModelSpec:
        """The pipeline's model."""
        return self.pipeline.trainer.model

    @property
    def n_features(self) -> int:
        """The number of values per window that the model reads: features, or channels × samples."""
        if (segments := self.windows.segments) is not None:
            return max(segments.values.size // len(self.windows), 1)
        if self.model.input_type == "signals" and self.windows.signals is not None:
            return self.windows.signals[0].size
        return self.windows.features.shape[1]

    @cached_property
    def n_classes(self) -> int:
        """The number of classes in ``windows``."""
        return len(self.windows.rows["label"].cat.categories)

    @property
    def loads_torch(self) -> bool:
        """Whether a fit imports PyTorch, and therefore needs an isolated worker."""
        return self.model.imports_torch or self.model.requires_torch(self.pipeline.trainer.device)

    @cached_property
    def uses_shared_table(self) -> bool:
        """Whether all fits train on a GPU from one copy of the features, which covariates would change."""
        trainer = self.pipeline.trainer
        is_stackable = self.model.get_fit_batch_size is not None and not trainer.param_grid
        return is_stackable and trainer.device not in ("auto", "cpu") and self.windows.covariates is None

    def estimate_seconds(self, split: Split) -> float:
        """Estimate the CPU seconds of one fit on ``split``, including hyperparameter tuning."""
        param_grid = self.pipeline.trainer.param_grid
        n_fits = 1 + 2 * len(expand_param_grid(param_grid)) if param_grid else 1
        n_values = len(split.train) * self.n_features + _FIT_OVERHEAD_VALUES
        time_factor = self._estimate_resources(split).time_factor
        if self.uses_shared_table:
            time_factor *= _SHARED_TABLE_TIME_FACTOR
        return n_fits * self.model.relative_cost * time_factor * n_values / _VALUES_PER_SECOND

    def estimate_memory(self, split: Split) -> float:
        """Estimate the peak bytes of one fit: its float32 rows, the libraries' copies, and the model."""
        data_bytes = 4 * self.n_features * (3 * len(split.train) + 2 * len(split.test))
        # A symmetric matrix has half as many distinct values.
        n_dimensions = self.n_features // (2 if self.model.input_type == "signals" else 1)
        gram_bytes = self.model.gram_bytes * min(len(split.train), n_dimensions) ** 2
        return data_bytes + gram_bytes + self._estimate_resources(split).memory_bytes

    def _estimate_resources(self, split: Split) -> ResourceEstimate:
        """Return the model's own estimate for the size of ``split``, or the default."""
        if self.model.estimate_resources is None:
            return ResourceEstimate()
        return self.model.estimate_resources(self.model.params, len(split.train), self.n_classes)


@dataclass(eq=False)
class FitJobResult:
    """The test scores of a job, or its error.

    Attributes
    ----------
    job : FitJob
    split_scores : dict of int to ndarray of shape (n_test, n_classes), float32
        The class scores of each split, by its index.
    seconds : float
        The total time of the fits, including the original time of those that came from the cache.
    error : str or None
        Why a fit failed. The job then has no ``scores``, because those of the other splits would mislead.
    warnings : set of str
        The first line of each warning that a fit emitted.
    """

    job: FitJob
    split_scores: dict[int, NDArray[np.float32]] = field(default_factory=dict)
    seconds: float = 0.0
    error: str | None = None
    warnings: set[str] = field(default_factory=set)

    @property
    def scores(self) -> NDArray[np.float32]:
        """The class scores of the test rows of all splits, in order, of shape (n_tested, n_classes)."""
        return np.concatenate([self.split_scores[index] for index in range(len(self.job.splits))])
