"""The test for stimulus recognition: a probe's cross-subject score with known and with held-out stimuli.

It runs where subjects share stimuli, on five folds, or on some of them if the data is large. A gap is
reported if known stimuli beat both new ones and chance by 5 points, and McNemar's test agrees.
"""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import bdtr

from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.findings import Finding
from eegfold.containers.schema import HEADLINE_METRIC
from eegfold.containers.split import Split
from eegfold.diagnostics.context import AUDIT_ALPHA, MIN_SERIOUS_FRACTION, AuditContext, subsample_splits
from eegfold.estimators.registry import MODELS
from eegfold.evaluation.cross_validation import CVResult
from eegfold.evaluation.plan import Evaluation, TaskPlan
from eegfold.evaluation.planning import make_evaluation
from eegfold.execution.scheduler import FitScheduler
from eegfold.metrics.scorer import Scorer
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.utils.options import format_option

logger = logging.getLogger(__name__)

_PROBE_MODEL = "stimulus-probe"
_CROSS_SUBJECT = "subject"
_CROSS_STIMULUS = "subject-stimulus"
_MIN_GAP = 0.05
_MAX_COMPARISONS = 5e7
"""The probe compares each test trial with every stimulus. Above this many pairs, trials are sampled."""
_MIN_SAMPLED_TRIALS = 5000


def has_shared_stimuli(groups: GroupIndex) -> bool:
    """Return whether subjects, trials and stimuli are known, and some stimulus has several subjects."""
    has_identities = {"subject", "trial", "stimulus"} <= set(groups.known_identities)
    return has_identities and groups.has_spanning_group("stimulus", "subject")


def compute_probe_scores(cv_result: CVResult, task: TaskPlan, scheduler: FitScheduler) -> pd.DataFrame:
    """Score the stimulus probe under the protocols ``subject`` and ``subject-stimulus``.

    The run's own predictions of the probe are used if it has any. Otherwise the probe is fitted on a
    subsample of the splits.

    Parameters
    ----------
    cv_result : CVResult
    task : TaskPlan
    scheduler : FitScheduler

    Returns
    -------
    DataFrame
        One row per applicable protocol, with the trial-level balanced accuracy (``value``) and its 95% CI.
        ``gap`` is True if the score with known stimuli exceeds both the other score and chance by 0.05,
        and McNemar's test confirms the difference. Empty if ``subject`` is not applicable.

    Raises
    ------
    RuntimeError
        If a fit fails.
    """
    scorers = _make_probe_scorers(cv_result, task, scheduler)
    if _CROSS_SUBJECT not in scorers:
        return pd.DataFrame()
    table = pd.DataFrame(
        {
            "task": task.name,
            "protocol": name,
            "trials": len(scorers[name].labels),
            **scorers[name].summarize_metric(HEADLINE_METRIC),
        }
        for name in (_CROSS_SUBJECT, _CROSS_STIMULUS)
        if name in scorers
    )
    has_gap = False
    if _CROSS_STIMULUS in scorers:
        known_score, held_out_score = table["value"]
        if known_score > max(held_out_score, table["chance"][0]) + _MIN_GAP:
            has_gap = _is_significantly_better(scorers[_CROSS_SUBJECT], scorers[_CROSS_STIMULUS])
    return table.drop(columns=["fold_mean", "fold_sd"]).assign(gap=has_gap)


def make_probe_finding(context: AuditContext, probe_scores: pd.DataFrame) -> Finding:
    """Report the probe's scores, and whether stimulus recognition can affect the audited score.

    Parameters
    ----------
    context : AuditContext
    probe_scores : DataFrame
        The non-empty result of :func:`compute_probe_scores`.

    Returns
    -------
    Finding
    """
    scores = probe_scores.set_index("protocol")["value"]
    message = (
        "Subjects share stimuli. A probe that only matches each trial to the training stimuli scores "
        f"{scores[_CROSS_SUBJECT]:.1%} cross-subject balanced accuracy "
        f"(chance {probe_scores['chance'].iloc[0]:.1%})"
    )
    if _CROSS_STIMULUS not in scores:
        message += ". There are too few stimuli to hold any out, so class and stimulus cannot be separated."
        return Finding("stimulus", "warning", message, code="stimulus_probe_inconclusive")

    message += f", and {scores[_CROSS_STIMULUS]:.1%} when the stimuli are held out too."
    if not probe_scores["gap"].any():
        message += " That is no clear sign of stimulus recognition."
        return Finding("stimulus", "info", message, code="stimulus_probe_no_gap")

    message += " So a cross-subject score can come from recognising the stimulus instead of the class."
    if context.compute_shared_fraction("stimulus") >= MIN_SERIOUS_FRACTION:
        message += (
            f" Under {context.splits_name} the test stimuli also occur in training: report {_CROSS_STIMULUS} "
            f"instead ({format_option('goal', _CROSS_STIMULUS)})."
        )
        return Finding("stimulus", "serious", message, code="stimulus_probe_gap")
    message += (
        f" The score under {context.splits_name} is not affected, because its test stimuli are held out."
    )
    return Finding("stimulus", "warning", message, code="stimulus_probe_gap")


def _make_probe_scorers(cv_result: CVResult, task: TaskPlan, scheduler: FitScheduler) -> dict[str, Scorer]:
    """Make a trial-level scorer of the probe for each protocol, fitting it where the run has not."""
    scorers = {}
    for evaluation in cv_result.predictions:
        is_probe = evaluation.model.registry_name == _PROBE_MODEL
        if is_probe and evaluation.task is task and evaluation.calibration == "none":
            predictions = cv_result.predictions[evaluation]
            scorers[evaluation.protocol.base_name] = Scorer(predictions, evaluation.sampling, "trial")

    study = cv_result.plan.study
    settings = EvaluationSettings(seed=study.evaluation.seed, purge_gap=study.evaluation.purge_gap)
    pending: list[Evaluation] = []
    for name in (_CROSS_SUBJECT, _CROSS_STIMULUS):
        if name in scorers:
            continue
        try:
            protocol_splits = make_protocol_splits(task.groups, PROTOCOLS[name], settings)
            splits = _sample_test_trials(subsample_splits(protocol_splits.splits), task.groups, settings.seed)
            protocol_splits = replace(protocol_splits, splits=splits)
            pending.append(make_evaluation(study, task, protocol_splits, MODELS[_PROBE_MODEL]))
        except UnsupportedSplitError:
            logger.debug("The stimulus probe cannot use the protocol %s", name, exc_info=True)

    for job_index, result in scheduler.run_jobs([evaluation.job for evaluation in pending], "Stimulus probe"):
        if result.error:
            raise RuntimeError(result.error)
        evaluation = pending[job_index]
        predictions = evaluation.make_predictions(result.scores)
        scorers[evaluation.protocol.name] = Scorer(predictions, evaluation.sampling, "trial")
    return scorers


def _sample_test_trials(splits: list[Split], groups: GroupIndex, seed: int) -> list[Split]:
    """Sample the test trials, so that the time is linear in the stimuli. Both protocols get one sample."""
    n_trials = groups.count_groups("trial")
    n_sampled = max(_MAX_COMPARISONS / groups.count_groups("stimulus"), _MIN_SAMPLED_TRIALS)
    if n_trials <= n_sampled:
        return splits
    is_sampled = (np.random.default_rng(seed).permutation(n_trials) < n_sampled)[groups["trial"]]
    sampled_splits = [replace(split, test=split.test[is_sampled[split.test]]) for split in splits]
    return [split for split in sampled_splits if len(split.test)]


def _is_significantly_better(first: Scorer, second: Scorer) -> bool:
    """Run McNemar's one-sided exact test on the trials that both scored, in which a class effect cancels."""
    first_correct, second_correct = (
        pd.Series(scorer.predicted == scorer.labels, scorer.metadata["trial"].cat.codes, dtype=int)
        for scorer in (first, second)
    )
    differences = first_correct - second_correct
    n_only_first, n_only_second = int((differences > 0).sum()), int((differences < 0).sum())
    return bool(bdtr(n_only_second, n_only_first + n_only_second, 0.5) < AUDIT_ALPHA)
