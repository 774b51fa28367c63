"""The impurity-based feature importance of a random forest."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.jobs import FitJob
from eegfold.explanation.refit import get_configured_model, make_refit_evaluation, select_evenly_spaced

_MAX_SPLITS = 5


def compute_forest_importance(study: Study, headline: Evaluation, executor: Executor) -> pd.DataFrame:
    """Compute each feature's mean decrease in impurity, averaged over up to five training sets.

    Parameters
    ----------
    study : Study
        Provides the hyperparameters of the model ``forest``.
    headline : Evaluation
        Provides the task, protocol and calibration.
    executor : Executor

    Returns
    -------
    DataFrame
        One row per feature, with the columns ``name``, ``channel``, ``band``, ``importance`` (summing to 1)
        and ``splits``.
    """
    job = make_refit_evaluation(study, headline, get_configured_model(study, "forest")).job
    splits = select_evenly_spaced(job.splits, _MAX_SPLITS)
    tasks = [WorkerTask("Forest importance", (split.train,)) for split in splits]
    importances = dict(executor.run_tasks(_fit_forest, tasks, shared=(job,)))
    mean_importance = np.mean([importances[index] for index in range(len(tasks))], axis=0)
    table = job.windows.columns[["name", "channel", "band"]].astype("str")
    return table.assign(importance=mean_importance, splits=len(splits))


def _fit_forest(job: FitJob, train_indices: NDArray[np.int32]) -> NDArray[np.float64]:
    """Fit the forest on one training set and return its feature importances."""
    with warnings.catch_warnings(action="ignore"):  # A model's warnings are reported with its scores.
        return job.pipeline.trainer.fit(job.windows.take(train_indices)).estimator.feature_importances_
