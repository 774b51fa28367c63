"""The null distribution of a headline whose model predicts many permutations without refitting.

The folds are stratified by the true labels, so labels are permuted within folds. If that leaves few
permutations, the folds are also reassigned up to 100 times, and the permutations are divided among the
assignments. If the folds allow almost no exchange, draws repeat, and p is at least 0.01. Folds that do not
depend on the labels, as under leave-one-out, restrict nothing.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from math import ceil, exp, log

import numpy as np
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.split import Split
from eegfold.evaluation.plan import Evaluation
from eegfold.evaluation.planning import make_evaluation
from eegfold.execution.executor import Executor, WorkerTask
from eegfold.execution.jobs import FitJob
from eegfold.metrics.permuted import PermutationScorer
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.results.conclusion import ALPHA
from eegfold.stats.permutation import JointPermutationScheme, PermutationScheme, permute_task
from eegfold.stats.target_permutation import compute_target_null
from eegfold.transfer.state import iterate_groups_in_time
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import make_indicator_matrix
from eegfold.utils.memory import limit_workers_to_memory
from eegfold.utils.options import format_option

logger = logging.getLogger(__name__)

N_FAST_PERMUTATIONS = 1000

_MIN_DISTINCT_PERMUTATIONS = 500
_MAX_DRAWS_PER_PERMUTATION = 8
"""With few distinct permutations, the fold assignments cover each about this many times."""
_MAX_ASSIGNMENTS = 100
_N_INVARIANCE_CHECKS = 3
_PERMUTATIONS_PER_FIT = 200
"""About this many permutations of two classes take as long as one fit."""
_MIN_PARALLEL_SECONDS = 3.0
_SERIAL_EXECUTOR = Executor(jobs=1)
_TASK_NAME = "The permutation test"

type Assignment = tuple[PermutationScheme, Sequence[Split]]


def compute_fast_null(
    study: Study,
    evaluation: Evaluation,
    scheme: PermutationScheme,
    observed: float,
    n_permutations: int,
    executor: Executor = _SERIAL_EXECUTOR,
) -> NDArray[np.float64]:
    """Compute the headline metric of ``evaluation`` for permuted labels.

    The folds are stratified by the true labels, so labels are permuted within folds. If that leaves few
    permutations, the draws are divided equally between the true folds and folds that are reassigned for
    unrestricted permutations. Either way, the true labels are exchangeable with every draw.

    Parameters
    ----------
    study : Study
    evaluation : Evaluation
        Its trainer must have fast permutations.
    scheme : PermutationScheme
    observed : float
        Its score with the true labels.
    n_permutations : int
    executor : Executor, optional
        Runs the fold assignments, or else the splits, in parallel if that is worth starting its workers.

    Returns
    -------
    ndarray
        ``n_permutations`` scores. Draws repeat if there are fewer distinct permutations.
    """
    rng = np.random.default_rng([study.evaluation.seed, 3])
    if evaluation.task.groups.targets is not None:
        return compute_target_null(evaluation, scheme, observed, n_permutations, rng)
    assignments = draw_assignments(study, evaluation, scheme, rng)
    tasks: list[WorkerTask] = []
    chunks = np.array_split(np.arange(1 + n_permutations), len(assignments))
    for (restricted, splits), chunk in zip(assignments, chunks, strict=True):
        permutations = restricted.draw_permutations(len(chunk), rng)
        if not tasks:
            permutations[0] = scheme.labels
        tasks.append(WorkerTask(_TASK_NAME, (splits, scheme.group_codes, permutations)))
    job = evaluation.job
    n_workers = count_permutation_workers(executor, job, job.splits, n_permutations, len(tasks))
    executor = replace(executor, jobs=n_workers)
    if len(tasks) == 1:
        scores = score_fast_permutations(evaluation, splits, scheme.group_codes, permutations, executor)
    else:
        # The workers need only the task's metadata.
        windows = replace(job.windows, rows=evaluation.task.windows.rows)
        task = replace(evaluation.task, windows=windows, prepared_windows={})
        results = dict(
            executor.run_tasks(score_fast_permutations, tasks, shared=(replace(evaluation, task=task),))
        )
        scores = np.concatenate([results[index] for index in range(len(tasks))])
    # Rounding may change a borderline prediction. Ties with the true labels must remain ties.
    return np.where(np.isclose(scores[1:], scores[0], rtol=0, atol=1e-9), observed, scores[1:])


def count_permutation_workers(
    executor: Executor, job: FitJob, splits: Sequence[Split], n_permutations: int, n_assignments: int = 1
) -> int:
    """Count the workers for the fast permutations of ``splits``: 1 if they are quick, else as many as fit."""
    n_fits = n_assignments + n_permutations * max(job.n_classes - 1, 1) / _PERMUTATIONS_PER_FIT
    if n_fits * sum(map(job.estimate_seconds, splits)) < _MIN_PARALLEL_SECONDS:
        return 1
    return limit_workers_to_memory(
        executor.n_local_workers,
        2 * max(map(job.estimate_memory, splits)),
        task_name=f"The permutation test of '{job.model.name}'",
        hint=f"Make fewer windows with {format_option('step')}.",
    )


def score_fast_permutations(
    evaluation: Evaluation,
    splits: Sequence[Split],
    group_codes: NDArray[np.int64],
    permutations: NDArray[np.uint8],
    executor: Executor = _SERIAL_EXECUTOR,
) -> NDArray[np.float64]:
    """Compute the headline metric that refitting ``evaluation`` would give for each permutation.

    Parameters
    ----------
    evaluation : Evaluation
    splits : sequence of Split
    group_codes : ndarray of shape (n_windows,)
        The column of ``permutations`` from which each window takes its label.
    permutations : ndarray of shape (n_permutations, n_groups), dtype uint8
    executor : Executor, optional
        Runs the splits.

    Returns
    -------
    ndarray of shape (n_permutations,)
    """
    task = evaluation.task
    # A sample is a tested trial, or a window if the trials are not known.
    test_indices = np.concatenate([split.test for split in splits])
    sample_codes = np.full(len(group_codes), -1)
    sample_codes[test_indices] = combine_codes([task.groups[task.groups.finest_identity][test_indices]])
    first_indices = find_first_indices(sample_codes[test_indices])
    sample_indices = test_indices[first_indices]
    split_indices = np.arange(len(splits)).repeat([len(split.test) for split in splits])[first_indices]
    scorer = PermutationScorer.from_metadata(
        task.metric, task.windows.rows.iloc[sample_indices], split_indices, evaluation.sampling
    )
    permutations, inverse = find_distinct_permutations(permutations)
    outputs = predict_samples(
        evaluation.job, splits, group_codes, permutations, sample_codes, scorer.reduce_scores, executor
    )
    return scorer.score_outputs(permutations[:, group_codes[sample_indices]], outputs)[inverse]


def find_distinct_permutations(permutations: NDArray) -> tuple[NDArray, NDArray[np.int64]]:
    """Return the distinct rows of ``permutations`` in order, and the index of each row among them."""
    codes: dict[bytes, int] = {}
    inverse = np.array([codes.setdefault(row.tobytes(), len(codes)) for row in permutations])
    return permutations[find_first_indices(inverse)], inverse


def predict_samples(
    job: FitJob,
    splits: Sequence[Split],
    group_codes: NDArray[np.int64],
    permutations: NDArray[np.uint8],
    sample_codes: NDArray[np.int64],
    reduce_scores: Callable[[NDArray], NDArray],
    executor: Executor = _SERIAL_EXECUTOR,
) -> NDArray:
    """Average the class scores of each sample's test windows, for every permutation.

    Parameters
    ----------
    job : FitJob
        Its trainer must have fast permutations.
    splits, group_codes, permutations, executor
        As for ``score_fast_permutations``.
    sample_codes : ndarray of shape (n_windows,)
        The sample of each tested window, from 0, and otherwise -1.
    reduce_scores : callable
        Such as ``PermutationScorer.reduce_scores``.

    Returns
    -------
    ndarray of shape (n_outputs, n_samples, n_permutations)
        From ``reduce_scores``.
    """
    shape = (sample_codes.max() + 1, len(permutations))
    window_counts = np.bincount(np.concatenate([sample_codes[split.test] for split in splits]))
    samples_by_split = [np.unique(sample_codes[split.test]) for split in splits]
    is_tested_once = sum(map(len, samples_by_split)) == shape[0]
    template = np.empty((1 if job.model.is_regressor else job.n_classes, 0, 0), np.float32)
    template = reduce_scores(template) if is_tested_once else template
    outputs = np.zeros((len(template), *shape), template.dtype)
    shared = (
        job,
        group_codes,
        permutations,
        sample_codes,
        window_counts,
        reduce_scores if is_tested_once else None,
    )
    tasks = [WorkerTask(_TASK_NAME, (split,)) for split in splits]
    for index, split_outputs in executor.run_tasks(_predict_split, tasks, shared=shared):
        outputs[:, samples_by_split[index]] += split_outputs
    return outputs if is_tested_once else reduce_scores(outputs)


def _predict_split(
    job: FitJob,
    group_codes: NDArray[np.int64],
    permutations: NDArray[np.uint8],
    sample_codes: NDArray[np.int64],
    window_counts: NDArray[np.int64],
    reduce_scores: Callable[[NDArray], NDArray] | None,
    split: Split,
) -> NDArray:
    """Compute one split's part of the mean scores of the samples that it tests, reduced if requested."""
    samples, codes = np.unique(sample_codes[split.test], return_inverse=True)
    indicator = make_indicator_matrix(codes, np.float32, _compute_pooling_weights(job, split))
    counts = window_counts[samples, None].astype(np.float32)
    batches = []
    for scores in job.pipeline.trainer.predict_permutations(job.windows, split, group_codes, permutations):
        means = np.stack([indicator @ class_scores / counts for class_scores in scores])
        batches.append(reduce_scores(means) if reduce_scores else means)
    return np.concatenate(batches, axis=2)


def _compute_pooling_weights(job: FitJob, split: Split) -> NDArray[np.float64] | None:
    """Compute each test window's weight in the sum of its trial's running means, under causal pooling."""
    if not job.pipeline.uses_causal_pooling:
        return None
    weights = np.empty(len(split.test))
    for indices, _ in iterate_groups_in_time(job.windows.rows.iloc[split.test], "trial", None):
        weights[indices[::-1]] = np.cumsum(1 / np.arange(len(indices), 0, -1))
    return weights


def estimate_reassignment_seconds(evaluation: Evaluation, scheme: PermutationScheme) -> float:
    """Estimate the CPU seconds that the fast test spends on refitting for reassigned folds."""
    restricted, job = _restrict_scheme(scheme, evaluation), evaluation.job
    n_assignments = _count_assignments(restricted.log_n_permutations, scheme.log_n_permutations)
    return (n_assignments - 1) * sum(map(job.estimate_seconds, job.splits))


def draw_assignments(
    study: Study,
    evaluation: Evaluation,
    scheme: PermutationScheme,
    rng: np.random.Generator,
    max_assignments: int = _MAX_ASSIGNMENTS,
) -> list[Assignment]:
    """List the fold assignments, the true one first, each with the scheme of its permutations."""
    splits = evaluation.job.splits
    restricted = _restrict_scheme(scheme, evaluation)
    n_assignments = _count_assignments(restricted.log_n_permutations, scheme.log_n_permutations)
    # Beyond max_assignments, more are drawn only to reach _MAX_ASSIGNMENTS distinct permutations.
    n_required = ceil(_MAX_ASSIGNMENTS * exp(-restricted.log_n_permutations))
    n_assignments = min(n_assignments, max(max_assignments, n_required))
    if n_assignments == 1:
        return [(restricted, splits)]
    reassignments = _generate_reassignments(study, evaluation, scheme, rng)
    first_draws = list(islice(reassignments, _N_INVARIANCE_CHECKS))
    split_keys = _make_split_keys(splits)
    if all(_make_split_keys(other_splits) == split_keys for _, other_splits in first_draws):
        # The folds do not depend on the labels, as under leave-one-out.
        return [(scheme, splits)]
    return list(islice(chain([(restricted, splits)], first_draws, reassignments), n_assignments))


def _restrict_scheme(scheme: PermutationScheme, evaluation: Evaluation) -> PermutationScheme:
    """Keep the permutations for which the splits of ``evaluation`` are as balanced as for its own labels."""
    protocol_splits, splits = evaluation.protocol_splits, list(evaluation.job.splits)
    holds_out_whole_groups = {"dataset", "subject", "stimulus"} & set(protocol_splits.inner_protocol.held_out)
    if isinstance(scheme, JointPermutationScheme) and not (holds_out_whole_groups or protocol_splits.leaks):
        # Each subject's stimuli are in different folds, so only the identity keeps all class counts.
        return PermutationScheme(
            scheme.identity, scheme.group_codes, scheme.labels, np.arange(len(scheme.labels))
        )
    if any(finding.code == "training_rebalanced" for finding in protocol_splits.findings):
        # The training rows were chosen by their labels too.
        splits += [replace(split, test=split.train) for split in splits]
    return scheme.restrict_to_folds(splits)


def _count_assignments(log_n_restricted: float, log_n_unrestricted: float) -> int:
    """Choose the number of fold assignments from the log counts of permutations within and across folds."""
    if log_n_restricted >= log_n_unrestricted - 1e-9:
        return 1
    if exp(-log_n_unrestricted) > ALPHA:
        return _MAX_ASSIGNMENTS // 10  # No result can be significant, so a rough p-value is enough.
    log_n_required = min(
        log(_MIN_DISTINCT_PERMUTATIONS), log(_MAX_DRAWS_PER_PERMUTATION) + log_n_unrestricted
    )
    n_assignments = max(ceil(exp(log_n_required - log_n_restricted)), 1)
    if log_n_restricted < log_n_unrestricted / 2:
        # Permutations within the true folds keep many labels, so they must be a small part of the null.
        n_assignments = max(n_assignments, _MAX_ASSIGNMENTS // 2)
    return min(n_assignments, _MAX_ASSIGNMENTS)


def _generate_reassignments(
    study: Study, evaluation: Evaluation, scheme: PermutationScheme, rng: np.random.Generator
) -> Iterator[Assignment]:
    """Yield the folds of unrestricted permutations, without end."""
    first_indices = find_first_indices(scheme.group_codes)
    while True:
        task, protocol_splits = permute_task(
            evaluation.task, evaluation.protocol_splits, scheme, study.evaluation, rng
        )
        try:
            permuted = make_evaluation(study, task, protocol_splits, evaluation.model, evaluation.calibration)
        except UnsupportedSplitError:
            logger.debug("A permutation cannot be calibrated, so the true folds replace it", exc_info=True)
            permuted = evaluation
        labels = permuted.task.groups.labels[first_indices]
        yield _restrict_scheme(replace(scheme, labels=labels), permuted), permuted.job.splits


def _make_split_keys(splits: Sequence[Split]) -> set[tuple[bytes, bytes]]:
    """Identify a set of splits, whatever their order."""
    return {(np.sort(split.train).tobytes(), np.sort(split.test).tobytes()) for split in splits}
