"""Permutation importance of groups of features, measured on held-out windows."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from eegfold.config.study import Study
from eegfold.containers.schema import METADATA_COLUMNS, TARGET_COLUMN
from eegfold.containers.segments import Segments
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows
from eegfold.estimators.specification import BuildContext, ModelSpec
from eegfold.evaluation.plan import Evaluation
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.jobs import FitJob
from eegfold.explanation.refit import (
    get_configured_model,
    make_refit_evaluation,
    select_evenly_spaced,
    subsample_stratified,
)
from eegfold.metrics.intervals import VarianceComponent, combine_variances
from eegfold.pipeline.classifier import FittedClassifier
from eegfold.pipeline.trainer import Trainer
from eegfold.utils.grouping import combine_codes

FeatureGroups = dict[tuple[str, str], NDArray[np.intp]]
"""Column indices, keyed by the kind of group (``band``, ``channel`` or ``feature``) and its name."""

# The work is limited by counts and estimated costs, never by measured time, so that runs are reproducible.
_TARGET_TOTAL_FIT_SECONDS = 2.5
_MAX_FIT_SECONDS = 1.5
_MIN_SPLITS, _MAX_SPLITS = 3, 25
_MAX_SEGMENT_SPLITS = 5
_MAX_TRAINING_WINDOWS = 6_000
_MIN_TEST_WINDOWS, _MAX_TEST_WINDOWS = 200, 2_000
_MAX_REPEATS = 5
_MAX_UNNAMED_GROUPS = 200
_TARGET_SCORED_VALUES = 2e7
_MAX_BATCH_VALUES = 4e6
_MAX_LDA_FEATURES = 2_000


class _SplitSample(NamedTuple):
    """The window indices that are used of one split."""

    train: NDArray[np.integer]
    test: NDArray[np.integer]
    """A small test set is repeated, once for each permutation."""
    replacements: NDArray[np.integer]
    """For each element of ``test``, the window that supplies the permuted feature values."""


def compute_permutation_importance(study: Study, headline: Evaluation, executor: Executor) -> pd.DataFrame:
    """Compute the decrease in the true class's score when the columns of a group are permuted together.

    Classes have equal weight, so an uninformative group has an expected importance of exactly 0. A loss
    such as the log loss would instead increase for any permutation that creates atypical inputs. For a
    regressor, the score is the product of the true and the predicted value, both standardised as the target.

    Parameters
    ----------
    study : Study
    headline : Evaluation
        The evaluation to explain. A linear model replaces its model if that is slow to refit, needs an
        optional package, or reads more than the features.
    executor : Executor

    Returns
    -------
    DataFrame
        One row per feature group (``by``, ``name``), with ``importance`` and its 95% CI (``ci_low``,
        ``ci_high``), the refitted ``model``, and the numbers of ``splits``, ``training_windows`` and
        ``test_windows``.
    """
    evaluation = make_refit_evaluation(study, headline, _select_model(study, headline))
    job, labels = evaluation.job, evaluation.task.groups.labels
    n_splits = np.clip(_TARGET_TOTAL_FIT_SECONDS // _estimate_fit_seconds(job), _MIN_SPLITS, _MAX_SPLITS)
    splits = select_evenly_spaced(job.splits, int(n_splits))
    if (segments := job.windows.segments) is not None:
        splits = [
            replace(
                split, train=_pick_windows(segments, split.train), test=_pick_windows(segments, split.test)
            )
            for split in select_evenly_spaced(splits, _MAX_SEGMENT_SPLITS)
        ]
    feature_groups = group_features(job.windows.columns)

    rng = np.random.default_rng(study.evaluation.seed)
    n_test = _TARGET_SCORED_VALUES / (len(feature_groups) * len(job.windows.columns))
    n_test_per_split = int(np.clip(n_test, _MIN_TEST_WINDOWS, _MAX_TEST_WINDOWS)) // len(splits)
    samples = [_sample_split(split, labels, n_test_per_split, rng) for split in splits]

    # Workers receive only the sampled windows, whatever the size of the feature matrix.
    used_indices = np.unique(np.concatenate([indices for sample in samples for indices in sample]))
    windows = replace(job.windows, rows=job.windows.rows.filter([*METADATA_COLUMNS, TARGET_COLUMN])).take(
        used_indices
    )
    if windows.segments is not None:
        windows = _replace_features(windows, windows.segments.values[windows.segments.indices])
    tasks = []
    for sample in samples:
        local_sample = _SplitSample(*(np.searchsorted(used_indices, indices) for indices in sample))
        tasks.append(WorkerTask("Permutation importance", (job.pipeline.trainer, local_sample)))
    if min(executor.n_local_workers, len(tasks)) == 1:
        # Import the model's libraries now: the executor's thread limit applies only to loaded libraries.
        evaluation.model.build_estimator(BuildContext())
    results = dict(executor.run_tasks(_compute_score_decreases, tasks, shared=(windows, feature_groups)))

    decreases = np.concatenate([results[index] for index in range(len(tasks))])
    test_indices = np.concatenate([sample.test for sample in samples])
    table = pd.DataFrame(list(feature_groups), columns=["by", "name"])
    return table.join(_summarize_decreases(decreases, test_indices, evaluation)).assign(
        model=evaluation.model.name,
        splits=len(splits),
        training_windows=max(len(sample.train) for sample in samples),
        test_windows=len(np.unique(test_indices)),
    )


def group_features(columns: pd.DataFrame) -> FeatureGroups:
    """Group the features by band and by channel.

    A feature with neither is a group of its own. More than 200 such features are divided into 200 groups
    of adjacent columns. A connectivity feature belongs to both of its channels.

    Parameters
    ----------
    columns : DataFrame
        One row per feature, with the columns ``name``, ``band`` and ``channel``.

    Returns
    -------
    FeatureGroups
    """
    feature_groups: FeatureGroups = {}
    for kind in ("band", "channel"):
        memberships = columns[kind].astype(object).reset_index(drop=True)
        if kind == "channel" and "kind" in columns:
            is_pair = (columns["kind"] == "connectivity") & (columns[kind].astype("str").str.count("-") == 1)
            pairs = memberships.astype("str").str.split("-")
            memberships = memberships.mask(is_pair.to_numpy(bool), pairs).explode()
        codes, names = pd.factorize(memberships)
        for code, name in enumerate(names):
            feature_groups[kind, str(name)] = memberships.index.to_numpy()[codes == code]
    unnamed_indices = np.flatnonzero(columns["band"].isna() & columns["channel"].isna())
    if len(unnamed_indices):
        for indices in np.array_split(unnamed_indices, min(len(unnamed_indices), _MAX_UNNAMED_GROUPS)):
            first_name, last_name = map(str, columns["name"].iloc[indices[[0, -1]]])
            group_name = first_name if first_name == last_name else f"{first_name} to {last_name}"
            feature_groups["feature", group_name] = indices
    return feature_groups


def _select_model(study: Study, headline: Evaluation) -> ModelSpec:
    """Select the headline's model if it is fast and reads only features, and otherwise a linear model."""
    model = headline.model
    is_supported = (
        model.input_type == "features" and not model.optional_dependency and not model.uses_metadata
    )
    if is_supported and _estimate_fit_seconds(headline.job) <= _MAX_FIT_SECONDS:
        return model
    n_features = headline.task.windows.features.shape[1]
    return get_configured_model(
        study, "lda" if n_features <= _MAX_LDA_FEATURES and not study.is_regression else "ridge"
    )


def _estimate_fit_seconds(job: FitJob) -> float:
    """Estimate the CPU time of one fit on the largest subsampled training set."""
    largest = max(job.splits, key=lambda split: len(split.train))
    return job.estimate_seconds(replace(largest, train=largest.train[:_MAX_TRAINING_WINDOWS]))


def _pick_windows(segments: Segments, indices: NDArray[np.int32]) -> NDArray[np.int32]:
    """Represent each segment that lies wholly within the windows at ``indices`` by its first window."""
    codes, first_indices, counts = np.unique(segments.indices[indices], return_index=True, return_counts=True)
    return indices[first_indices[counts >= segments.sizes[codes]]]


def _replace_features(windows: Windows, features: NDArray[np.float32]) -> Windows:
    """Replace the features. For a model of segments, each row becomes a segment of its own."""
    segments = windows.segments
    if segments is not None:
        indices = np.arange(len(features))
        segments = replace(segments, values=features, indices=indices, sizes=np.ones_like(indices))
    return replace(windows, features=features, segments=segments)


def _sample_split(split: Split, labels: NDArray, max_test: int, rng: np.random.Generator) -> _SplitSample:
    """Subsample the training and test windows of ``split``, and draw the replacement windows."""
    train = subsample_stratified(split.train, labels, _MAX_TRAINING_WINDOWS, rng)
    test = subsample_stratified(split.test, labels, max_test, rng)
    n_repeats = int(np.clip(max_test // len(test), 1, _MAX_REPEATS))
    if np.ptp(labels[test]):
        replacements = np.concatenate([rng.permutation(test) for _ in range(n_repeats)])
    else:
        # Permuting within one class, such as one patient's windows, would not remove class information.
        replacements = rng.choice(np.concatenate([split.train, split.test]), n_repeats * len(test))
    return _SplitSample(train, np.tile(test, n_repeats), replacements)


def _compute_score_decreases(
    windows: Windows, feature_groups: FeatureGroups, trainer: Trainer, sample: _SplitSample
) -> NDArray[np.float64]:
    """Fit one split, and return the decreases in the true class's score, of shape (n_test, n_groups)."""
    test = windows.take(sample.test)
    replacement_features = windows.features[sample.replacements]
    group_columns = list(feature_groups.values())
    batch_size = max(int(_MAX_BATCH_VALUES / replacement_features.size), 1)
    with warnings.catch_warnings(action="ignore"):  # A model's warnings are reported with its scores.
        train = windows.take(sample.train)
        classifier = trainer.fit(train)
        if classifier.is_regressor:
            targets = train.rows[TARGET_COLUMN]
            weights = (test.rows[TARGET_COLUMN] - targets.mean()) / targets.var()
            test = replace(test, rows=test.rows.assign(**{TARGET_COLUMN: weights}))
        original_scores = _predict_true_class_scores(classifier, test, test.features[None])
        permuted_scores = []
        for start in range(0, len(group_columns), batch_size):
            batch = group_columns[start : start + batch_size]
            variants = np.repeat(test.features[None], len(batch), axis=0)
            for variant, column_indices in zip(variants, batch, strict=True):
                variant[:, column_indices] = replacement_features[:, column_indices]
            permuted_scores.append(_predict_true_class_scores(classifier, test, variants))
    return (original_scores - np.concatenate(permuted_scores)).T


def _predict_true_class_scores(
    classifier: FittedClassifier, windows: Windows, variants: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Score (n_variants, n_windows, n_features) inputs, and return (n_variants, n_windows) true-class scores.

    All variants are scored in one call, because an ensemble's prediction time is mostly per-call overhead.
    """
    indices = np.tile(np.arange(len(windows)), len(variants))
    metadata = windows.rows[["label"]].iloc[indices]
    if windows.covariates is not None:
        windows = replace(windows, covariates=windows.covariates.iloc[indices])
    stacked = replace(_replace_features(windows, variants.reshape(len(metadata), -1)), rows=metadata)
    if classifier.is_regressor:
        predicted = classifier.predict_scores(stacked).reshape(len(variants), -1).astype(float)
        return np.asarray(windows.rows[TARGET_COLUMN].to_numpy() * predicted)
    true_class_scores = classifier.predict_scores(stacked)[
        np.arange(len(metadata)), metadata["label"].cat.codes
    ]
    return true_class_scores.reshape(len(variants), -1).astype(float)


def _summarize_decreases(
    decreases: NDArray[np.float64], test_indices: NDArray[np.integer], evaluation: Evaluation
) -> pd.DataFrame:
    """Compute each column's class-balanced mean, with a 95% CI over the protocol's independent groups."""
    groups = evaluation.task.groups
    labels = combine_codes([groups.labels[test_indices]])
    weights = 1 / np.bincount(labels)[labels] / (labels.max() + 1)
    independent_codes = [
        combine_codes([groups[identity][test_indices]])
        for identity in evaluation.protocol_splits.independent_groups
    ]
    records = []
    for decrease in decreases.T:
        importance = weights @ decrease
        influence = weights * (decrease - importance)
        components = [VarianceComponent.from_influence(influence, codes) for codes in independent_codes]
        variance, degrees_of_freedom = combine_variances(components, evaluation.sampling.tested_fraction)
        margin = stdtrit(degrees_of_freedom, 0.975) * np.sqrt(variance) if degrees_of_freedom >= 1 else np.nan
        records.append((importance, importance - margin, importance + margin))
    return pd.DataFrame(records, columns=["importance", "ci_low", "ci_high"])
