"""The protocol and the models that ``train`` scores, and the findings about what that leaves out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from eegfold.api.request import Request
from eegfold.config.loader import build_study
from eegfold.config.search import MODEL_KEY
from eegfold.containers.findings import Finding
from eegfold.evaluation.plan import Evaluation, EvaluationPlan
from eegfold.model_selection.protocols import find_protocol
from eegfold.utils.options import format_command, format_option


def release_protocols(request: Request, options: Mapping[str, Any]) -> Request:
    """Let every standard protocol compete for the score, unless the call itself names protocols.

    The protocols of a preset or a study file are those that ``run`` compares, and may all be leaky or test
    only known subjects. A saved model is applied to new subjects and stimuli.

    Parameters
    ----------
    request : Request
    options : mapping
        The keyword arguments from which ``request`` was made.

    Returns
    -------
    Request
    """
    study, keys = request.study, options.get("settings") or {}
    evaluation = study.evaluation
    if options.get("protocols") is None and "evaluation.protocols" not in keys:
        listed = [find_protocol(name) for name in evaluation.protocols or ()]
        # Keep the folds of a name such as "subject:each".
        folds = {item.base_name: item.folds for item in listed if item.folds and "subject" in item.held_out}
        evaluation = evaluation.model_copy(
            update={"protocols": None, "protocol_folds": folds | evaluation.protocol_folds}
        )
    updates: dict[str, Any] = {"evaluation": evaluation}
    updates["tasks"] = {
        name: task if f"tasks.{name}.protocols" in keys else task.model_copy(update={"protocols": None})
        for name, task in study.tasks.items()
    }
    if options.get("models") is not None or "models.names" in keys:
        updates["models"] = study.models.model_copy(update={"by_protocol": {}})
    return replace(request, study=study.model_copy(update=updates))


def drop_preset_comparisons(request: Request, options: Mapping[str, Any]) -> tuple[Request, list[Finding]]:
    """Replace a preset's list of models with its headline model, or with the defaults if it fixes none.

    The list is a paper's benchmark. Nested selection among it, on every split of subjects and stimuli, takes
    thousands of fits. Models that the call or a study file chooses are kept.

    Parameters
    ----------
    request, options
        See `release_protocols`.

    Returns
    -------
    request : Request
    findings : list of Finding
        One if the list was replaced.
    """
    study, models = request.study, request.study.models
    is_named = options.get("models") is not None or MODEL_KEY in (options.get("settings") or {})
    if not request.preset or is_named or MODEL_KEY in study.search or not models.names:
        return request, []
    if models.names != build_study(request.preset).models.names:
        return request, []
    trained_model = f"the model '{models.headline}'" if models.headline else "the default model"
    message = (
        f"The {len(models.names)} models of the preset '{request.preset}' are compared only by "
        f"{format_command('run')}. This is {trained_model} with the preset's other settings. To train "
        f"another, name it in {format_option('models')}."
    )
    models = models.model_copy(
        update={"names": (models.headline,) if models.headline else None, "by_protocol": {}}
    )
    finding = Finding("model", "warning", message, code="preset_models_omitted")
    return replace(request, study=study.model_copy(update={"models": models})), [finding]


def check_training_plan(plan: EvaluationPlan, evaluations: list[Evaluation]) -> list[Finding]:
    """Warn if ``evaluations`` omit a model that the study names, or do not test on new subjects.

    Parameters
    ----------
    plan : EvaluationPlan
        The complete plan.
    evaluations : list of Evaluation
        Those that ``train`` keeps, which share one task and protocol.

    Returns
    -------
    list of Finding
    """
    task, protocol = evaluations[0].task, evaluations[0].protocol
    findings = []
    requested_names = {name.lower() for name in plan.study.models.names or ()}
    kept_names = {evaluation.model.name for evaluation in evaluations}
    for model in plan.models:
        if model.name.lower() not in requested_names or model.name in kept_names:
            continue
        if model.is_baseline:
            cause = "it is a baseline, which is saved only if it is the only model"
        elif not model.supports_protocol(protocol):
            cause = f"it does not apply to the protocol '{protocol.name}'"
        else:
            cause = f"models.by_protocol does not list it for '{protocol.name}'"
        message = f"Model '{model.name}' was left out: {cause}. {format_command('run')} can score it."
        findings.append(Finding("model", "warning", message, code="named_model_omitted"))

    has_subjects = "subject" in task.groups.known_identities and task.groups.count_groups("subject") > 1
    if has_subjects and not {"subject", "dataset"} & set(protocol.held_out):
        reason = task.protocols.skipped.get("subject")
        hint = (
            f"The subject protocol cannot be used: {reason}."
            if reason
            else f"For that, use {format_option('goal', 'subject')}."
        )
        message = (
            f"The score is for {protocol.generalizes_to}, and does not estimate the accuracy on new "
            f"subjects. {hint}"
        )
        findings.append(Finding("split", "warning", message, code="score_not_cross_subject"))
    return findings
