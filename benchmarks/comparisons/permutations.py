"""Permutation tests on a simulated table of the familiarity paper's size: 3,960 × 84, in 37 blocks.

The baselines refit scikit-learn models on every core, with eegfold's permuted labels and folds. The ridge
baseline runs the first 40 of the 1,000 permutations, and its time is extrapolated. A boosting fit takes
seconds, so the boosting comparisons time one permutation over 5 folds of blocks, and their agreement is
measured on the true labels. No time includes starting the workers.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from harness import Comparison, measure_function
from joblib import Parallel, cpu_count, delayed

from eegfold.config.study import Study
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.estimators.selection import select_models
from eegfold.evaluation.cross_validation import cross_validate
from eegfold.evaluation.plan import EvaluationPlan, TaskPlan
from eegfold.evaluation.planning import make_plan
from eegfold.execution.context import ExecutionContext
from eegfold.execution.executor import Executor
from eegfold.execution.scheduler import FitScheduler
from eegfold.model_selection.protocol_splits import ProtocolSplits
from eegfold.stats.null_distributions import (
    PermutationTest,
    compute_ridge_alpha,
    compute_ridge_null,
    draw_ridge_permutations,
)
from eegfold.stats.permutation import PermutationScheme, permute_task
from eegfold.stats.refitted_nulls import compute_refitted_nulls

CLASS_SIZES = ((39, 12), (39, 12), (20, 6), (22, 7))
"""The number of trials and the number of blocks of each class."""
N_WINDOWS_PER_TRIAL = 33
N_FEATURES = 84
N_PERMUTATIONS = 1000
N_BASELINE_PERMUTATIONS = 40


def simulate_windows() -> Windows:
    """Simulate correlated noise, block and trial fingerprints, and a class effect in every feature."""
    rng = np.random.default_rng(0)
    labels = np.repeat(range(len(CLASS_SIZES)), [n_trials for n_trials, _ in CLASS_SIZES])
    blocks_in_class = np.concatenate(
        [np.arange(n_trials) * n_blocks // n_trials for n_trials, n_blocks in CLASS_SIZES]
    )
    blocks = np.unique(100 * labels + blocks_in_class, return_inverse=True)[1]
    metadata = pd.DataFrame({"block": blocks, "trial": range(len(labels)), "label": labels})
    metadata = metadata.loc[metadata.index.repeat(N_WINDOWS_PER_TRIAL)]
    features = rng.normal(size=(len(metadata), N_FEATURES)) + rng.normal(size=(len(metadata), 1))
    for column, std in {"block": 0.3, "trial": 0.5, "label": 0.25}.items():
        features += rng.normal(0, std, (metadata[column].max() + 1, N_FEATURES))[metadata[column]]
    columns = pd.DataFrame({"name": range(N_FEATURES), "channel": None, "band": None, "kind": None})
    return Windows(features.astype(np.float32), normalize_metadata(metadata), columns.astype("str"))


def plan_test(protocol: str, model: str) -> tuple[EvaluationPlan, PermutationTest]:
    """Plan a run, and the test of the paper's score: recall, averaged over the blocks."""
    study = Study(evaluation={"protocols": protocol}, models={"names": model}, statistics={"permutations": 1})
    plan = make_plan(simulate_windows(), study, select_models(study.models, {}))
    [task] = plan.tasks
    test = PermutationTest(
        task=task,
        protocol_splits=task.protocols.applicable[0],
        level="window",
        metric="mean_recall",
        scheme=PermutationScheme.from_groups(task.groups),
    )
    return plan, test


def fit_and_predict(model: Any, X: np.ndarray, y: np.ndarray, split: Split) -> np.ndarray:
    """Fit a clone of ``model`` on the training set, and predict the test set."""
    from sklearn.base import clone

    return clone(model).fit(X[split.train], y[split.train]).predict(X[split.test])


def compute_mean_recall(
    task: TaskPlan, y: np.ndarray, splits: list[Split], predictions: list[np.ndarray]
) -> float:
    """Average the recall over the blocks, given the predictions for each split."""
    test_indices = np.concatenate([split.test for split in splits])
    is_correct = pd.Series(np.concatenate(predictions) == y[test_indices])
    return is_correct.groupby(task.groups["block"][test_indices]).mean().mean()


def prepare_eegfold_ridge() -> Callable[[], np.ndarray]:
    """Prepare eegfold's closed-form ridge test."""
    plan, test = plan_test("block:each", "ridge")
    return lambda: compute_ridge_null(plan.study.evaluation, test, N_PERMUTATIONS).scores[
        :N_BASELINE_PERMUTATIONS
    ]


def prepare_baseline_ridge() -> Callable[[], list[float]]:
    """Prepare the refitting of ``RidgeClassifier`` for the first permutations."""
    from sklearn.linear_model import RidgeClassifier
    from sklearn.preprocessing import StandardScaler

    plan, test = plan_test("block:each", "ridge")
    scheme, splits, permutations = draw_ridge_permutations(plan.study.evaluation, test, N_PERMUTATIONS)
    permuted_labels = permutations[1 : N_BASELINE_PERMUTATIONS + 1, scheme.group_codes]
    model = RidgeClassifier(compute_ridge_alpha(test.task), fit_intercept=False)
    X = test.task.windows.features
    parallel = Parallel(n_jobs=-1)

    def predict_split(split: Split) -> list[np.ndarray]:
        scaled = StandardScaler().fit(X[split.train]).transform(X)  # Shared by all permutations.
        return [fit_and_predict(model, scaled, y, split) for y in permuted_labels]

    def compute_null_scores() -> list[float]:
        by_permutation = zip(*parallel(delayed(predict_split)(split) for split in splits), strict=True)
        return [
            compute_mean_recall(test.task, y, splits, predictions)
            for y, predictions in zip(permuted_labels, by_permutation, strict=True)
        ]

    return compute_null_scores


def prepare_eegfold_boosting(model: str) -> Callable[[], float]:
    """Prepare one refitted permutation in eegfold. The timed function returns the observed score."""
    plan, test = plan_test("block", model)
    scheduler = FitScheduler(ExecutionContext(Executor(jobs=cpu_count())))
    cv_result = cross_validate(plan, scheduler)

    def run_permutation() -> float:
        [null], _ = compute_refitted_nulls(cv_result, scheduler, [test], plan.evaluations)
        return null.observed

    return run_permutation


def prepare_baseline_boosting(class_weight: str | None) -> Callable[[], float]:
    """Prepare one permutation with scikit-learn. The timed function returns the observed score."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    plan, test = plan_test("block", "dummy")
    model = HistGradientBoostingClassifier(class_weight=class_weight, random_state=0)
    X, settings = test.task.windows.features, plan.study.evaluation
    parallel = Parallel(n_jobs=-1)

    def score_task(task: TaskPlan, protocol_splits: ProtocolSplits) -> float:
        y, splits = task.groups.labels, protocol_splits.splits
        predictions = parallel(delayed(fit_and_predict)(model, X, y, split) for split in splits)
        return compute_mean_recall(test.task, y, splits, predictions)

    observed = score_task(test.task, test.protocol_splits)

    def run_permutation() -> float:
        rng = np.random.default_rng([settings.seed, 2])  # The same stream as in compute_refitted_nulls.
        score_task(*permute_task(test.task, test.protocol_splits, test.scheme, settings, rng))
        return observed

    return run_permutation


def compare_ridge() -> Comparison:
    """Time the closed-form ridge test against refitting."""
    eegfold_timing = measure_function(prepare_eegfold_ridge, repeats=5)
    baseline_timing = measure_function(prepare_baseline_ridge, repeats=2)
    extrapolated_seconds = baseline_timing.seconds * N_PERMUTATIONS / N_BASELINE_PERMUTATIONS
    max_difference = np.abs(eegfold_timing.value - baseline_timing.value).max()
    return Comparison(
        work=f"{N_PERMUTATIONS:,} permutations, ridge, 37 folds",
        baseline=f"refitting `RidgeClassifier`, scaled from {N_BASELINE_PERMUTATIONS} permutations",
        eegfold_timing=eegfold_timing,
        baseline_timing=replace(baseline_timing, seconds=extrapolated_seconds),
        target=1000,
        agreement=f"those {N_BASELINE_PERMUTATIONS} null scores differ by at most {max_difference:.0e}",
    )


def run_comparisons() -> Iterator[Comparison]:
    """Yield the ridge comparison, and each boosting model against each baseline."""
    yield compare_ridge()
    eegfold_timings = {
        model: measure_function(prepare_eegfold_boosting, model) for model in ("lightgbm", "hist-boosting")
    }
    # Only the weighted baseline is equivalent. The other shows the cost of scikit-learn's weighted binning.
    for class_weight in ("balanced", None):
        baseline_timing = measure_function(prepare_baseline_boosting, class_weight)
        for model, timing in eegfold_timings.items():
            yield Comparison(
                work=f"a permutation, `{model}`, 5 folds",
                baseline=f"`HistGradientBoostingClassifier` loop, {class_weight or 'no'} class weights",
                eegfold_timing=timing,
                baseline_timing=baseline_timing,
                target=3,
                agreement=f"mean recall {timing.value:.1%} against {baseline_timing.value:.1%}",
            )
