"""The unadjusted scores of the covariates and of the EEG, with which an adjusted headline is compared."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.schema import STRATUM_COLUMN
from eegfold.containers.split import Split
from eegfold.evaluation.analysis import AnalysisResult
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import TaskPlan
from eegfold.execution.predictions import make_prediction_table
from eegfold.execution.scheduler import FitScheduler
from eegfold.metrics.scoring import make_scorer
from eegfold.model_selection.covariate_basis import CovariateBasis
from eegfold.results.records import FailureRecord
from eegfold.utils.grouping import combine_codes, find_first_indices


def score_unadjusted_predictors(cv_result: CVResult, scheduler: FitScheduler) -> AnalysisResult:
    """Score the covariates alone, and the headline's model without adjustment, on the headline's splits.

    Parameters
    ----------
    cv_result : CVResult
    scheduler : FitScheduler

    Returns
    -------
    AnalysisResult
        The table ``covariates``, with the ``task`` and the fields of ``UnadjustedScore``, if there are any.
    """
    records, failures = [], []
    for task in cv_result.plan.tasks:
        codes = task.groups.strata.unmatched_codes
        if codes is None or (best := cv_result.find_best(task)) is None:
            continue
        splits = best.job.splits
        scores = {"covariates": np.concatenate([_predict_from_covariates(task, split) for split in splits])}
        job = replace(best.job, windows=replace(best.job.windows, covariates=None))
        [(_, result)] = scheduler.run_jobs([job], "Fitting without adjustment")
        if result.error:
            model = f"{best.model.name} without adjustment"
            failures.append(
                FailureRecord(task=task.name, protocol=best.protocol.name, model=model, error=result.error)
            )
        else:
            scores["eeg"] = result.scores
        metadata = task.windows.rows.assign(**{STRATUM_COLUMN: codes})
        for predictors, values in scores.items():
            scorer = make_scorer(
                make_prediction_table(metadata, splits, values), best.sampling, task.groups.score_level
            )
            summary = scorer.summarize_metric(task.metric)
            columns = {key: summary[key] for key in ("value", "ci_low", "ci_high", "chance")}
            records.append({"task": task.name, "predictors": predictors, **columns})
    return AnalysisResult({"covariates": pd.DataFrame(records)} if records else {}, failures=failures)


def _predict_from_covariates(task: TaskPlan, split: Split) -> NDArray[np.float32]:
    """Fit a logistic or ridge regression on one row per training trial, and score the test windows."""
    from sklearn.linear_model import LogisticRegression, Ridge

    groups, covariates = task.groups, task.windows.covariates
    assert covariates is not None
    train = split.train[find_first_indices(combine_codes([groups[groups.finest_identity][split.train]]))]
    basis = CovariateBasis.from_covariates(covariates.iloc[train])
    X, X_test = (basis.make_design(covariates.iloc[indices]) for indices in (train, split.test))
    # The penalty counts independent samples, however many trials each of them has.
    n_samples = len(np.unique(groups[groups.get_coarsest_label_level(within="dataset")][train]))
    penalty = len(train) / n_samples
    if groups.targets is not None:
        return np.asarray(Ridge(penalty).fit(X, groups.targets[train]).predict(X_test)[:, None], np.float32)
    scores, labels = np.zeros((len(X_test), groups.n_classes), np.float32), groups.labels[train]
    if np.ptp(labels):
        classifier = LogisticRegression(alpha=penalty, class_weight="balanced", max_iter=1000).fit(X, labels)
        scores[:, classifier.classes_] = classifier.predict_proba(X_test)
    else:
        scores[:, labels[0]] = 1
    return scores
