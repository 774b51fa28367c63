"""The choice of how a headline is tested: by its model's fast procedure, by refitting, or not at all."""

from eegfold.config.analyses import AUTOMATIC_STOP_AFTER
from eegfold.evaluation.plan import Evaluation, EvaluationPlan
from eegfold.model_selection.tuning import N_INNER_FOLDS
from eegfold.stats.fast_permutation import N_FAST_PERMUTATIONS
from eegfold.stats.null_distributions import PermutationBudget

_MAX_AUTOMATIC_SECONDS = 8.0
"""The limit on the estimated CPU time of an unrequested test. Estimates for small fits are about twice too
high, but unlike measured times they give the same decision on every machine."""
_SPLITTING_SECONDS = 0.01
_MIN_AUTOMATIC_PERMUTATIONS = 99
_AUTOMATIC_PERMUTATIONS_PER_TASK = 40


def is_refit_requested(
    plan: EvaluationPlan, headline_models: list[Evaluation], refits: list[Evaluation]
) -> bool:
    """Return whether the refits that ``statistics.permutations`` requests include the headline's test.

    Parameters
    ----------
    plan : EvaluationPlan
    headline_models : list of Evaluation
        The headline's model, or the candidates of its nested selection.
    refits : list of Evaluation
        The evaluations that ``statistics.models`` selects.

    Returns
    -------
    bool
        False for a model in ``models.headline`` that has a fast procedure, which is used instead.
    """
    prefers_fast = plan.headline_model is not None and plan_fast_test(plan, headline_models) is not None
    return (
        bool(plan.study.statistics.permutations) and set(headline_models) <= set(refits) and not prefers_fast
    )


def plan_fast_test(plan: EvaluationPlan, headline_models: list[Evaluation]) -> PermutationBudget | None:
    """Plan the test without refitting, or return None if the headline's procedure has none."""
    if len(headline_models) > 1 or not headline_models[0].job.pipeline.trainer.has_fast_permutations:
        return None
    return PermutationBudget(max(N_FAST_PERMUTATIONS, plan.study.statistics.permutations))


def plan_automatic_refits(
    plan: EvaluationPlan, headline_models: list[Evaluation]
) -> PermutationBudget | None:
    """Plan a short sequential test, or return None if even that is estimated to be slow."""
    if headline_models[0].model.is_baseline:
        return None
    n_permutations = max(_MIN_AUTOMATIC_PERMUTATIONS, _AUTOMATIC_PERMUTATIONS_PER_TASK * len(plan.tasks))
    if n_permutations * estimate_refit_seconds(headline_models) > _MAX_AUTOMATIC_SECONDS:
        return None
    return PermutationBudget(n_permutations, plan.study.statistics.stop_after or AUTOMATIC_STOP_AFTER)


def estimate_refit_seconds(headline_models: list[Evaluation]) -> float:
    """Estimate the CPU seconds of one permutation of the headline's procedure, from the size of its fits."""
    jobs = [evaluation.job for evaluation in headline_models]
    seconds = _SPLITTING_SECONDS + sum(job.estimate_seconds(split) for job in jobs for split in job.splits)
    return seconds * count_fits_per_split(headline_models)


def count_fits_per_split(headline_models: list[Evaluation]) -> int:
    """Count the fits of each model per split, including those of a nested selection."""
    return 1 + N_INNER_FOLDS if len(headline_models) > 1 else 1
