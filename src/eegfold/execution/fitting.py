"""The task that fits and tests one batch, usually in a worker."""

import logging
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from eegfold.containers.schema import TARGET_COLUMN
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows, is_regression
from eegfold.estimators.neural.training_data import TableFit
from eegfold.estimators.specification import BuildContext, ModelSpec
from eegfold.execution.failures import describe_exception, get_first_line
from eegfold.execution.jobs import FitJob
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.shared_table import plan_table_fits, score_table_fits

logger = logging.getLogger(__name__)

_thread_controllers: dict[str, ThreadpoolController] = {}


@dataclass(frozen=True)
class FitBatchResult:
    """The outcome of one batch of fits.

    Attributes
    ----------
    scores : ndarray of shape (n_tested, n_classes), float32, or None
        The class scores of the test rows of all fits, in order. None if a fit failed.
    seconds : float
        The time to fit and predict.
    warnings : sequence of str
        The first line of each distinct warning.
    error : str or None
    """

    scores: NDArray[np.float32] | None
    seconds: float = 0.0
    warnings: Sequence[str] = ()
    error: str | None = None


def fit_and_predict(
    windows_by_digest: Mapping[str, Windows],
    windows_digest: str,
    pipeline: DecodingPipeline,
    fits: list[tuple[Split, NDArray | None]],
) -> FitBatchResult:
    """Fit ``pipeline`` on the training rows of each split, and score its test rows.

    Parameters
    ----------
    windows_by_digest : mapping of str to Windows
    windows_digest : str
        The key of the windows to use.
    pipeline : DecodingPipeline
    fits : list of (Split, ndarray of shape (n_windows,) or None)
        Each split, with the class codes that replace the true labels in training, if any.

    Returns
    -------
    FitBatchResult
        An exception is returned as its ``error``, so that one model's failure does not abort the others.
    """
    windows = windows_by_digest[windows_digest]

    def compute_scores() -> list[NDArray[np.float32]]:
        training_sets = [_replace_labels(windows, labels).take(split.train) for split, labels in fits]
        fitted_pipelines = pipeline.fit_batch(training_sets, overwrite=True)
        del training_sets
        return [
            fitted_pipeline.predict_scores(windows.take(split.test))
            for fitted_pipeline, (split, _) in zip(fitted_pipelines, fits, strict=True)
        ]

    def compute_table_scores() -> list[NDArray[np.float32]]:
        table_fits = plan_table_fits(pipeline.trainer, windows, fits)
        return score_table_fits(pipeline, windows, windows_digest, table_fits)

    uses_shared_table = FitJob(pipeline, windows, ()).uses_shared_table
    return _record_fits(pipeline.trainer.model, compute_table_scores if uses_shared_table else compute_scores)


def fit_on_shared_table(
    windows: Windows, windows_digest: str, pipeline: DecodingPipeline, fits: list[TableFit]
) -> FitBatchResult:
    """Like ``fit_and_predict``, for fits that ``plan_table_fits`` has planned."""
    compute_scores = partial(score_table_fits, pipeline, windows, windows_digest, fits)
    return _record_fits(pipeline.trainer.model, compute_scores)


def _record_fits(model: ModelSpec, compute_scores: Callable[[], list[NDArray[np.float32]]]) -> FitBatchResult:
    """Call ``compute_scores`` on one thread, and record its time, warnings and exception."""
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", UserWarning)
        try:
            with _get_thread_controller(model).limit(limits=1):
                start_time = time.perf_counter()
                scores = compute_scores()
        except Exception as error:
            logger.debug("Fitting model '%s' raised an exception", model.name)
            return FitBatchResult(None, error=describe_exception(error))
    messages = {
        get_first_line(warning.message)
        for warning in caught_warnings
        if not issubclass(warning.category, DeprecationWarning)
    }
    return FitBatchResult(np.concatenate(scores), time.perf_counter() - start_time, sorted(messages))


def import_model_libraries(models: Sequence[ModelSpec]) -> None:
    """Import the libraries of ``models``, so that a worker is ready to fit them."""
    for model in models:
        _get_thread_controller(model)


def _get_thread_controller(model: ModelSpec) -> ThreadpoolController:
    """Import the libraries of ``model``, and return the controller of their thread pools.

    A controller covers only libraries that are already loaded, and imports must not count as fit time.
    """
    key = model.registry_name or model.name
    if key not in _thread_controllers:
        model.build_estimator(BuildContext())
        _thread_controllers[key] = ThreadpoolController()
    return _thread_controllers[key]


def _replace_labels(windows: Windows, labels: NDArray | None) -> Windows:
    """Return ``windows`` with the class codes or targets ``labels``, or unchanged for None."""
    if labels is None:
        return windows
    if is_regression(windows.rows):
        return replace(windows, rows=windows.rows.assign(**{TARGET_COLUMN: labels}))
    label_column = pd.Categorical.from_codes(labels, dtype=windows.rows["label"].dtype)
    return replace(windows, rows=windows.rows.assign(label=label_column))
