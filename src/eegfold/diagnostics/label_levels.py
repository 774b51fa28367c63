"""Checks for classes that coincide with stimuli, subjects, sessions, recordings or blocks."""

from eegfold.containers.findings import Severity
from eegfold.containers.schema import NESTED_IDENTITIES
from eegfold.diagnostics.context import (
    AuditContext,
    CheckResult,
    get_leakage_severity,
    make_confound_finding,
)
from eegfold.diagnostics.formatting import format_classes, format_percent
from eegfold.utils.text import format_count, pluralize


def check_single_groups(context: AuditContext) -> list[CheckResult]:
    """Check for classes that consist of a single stimulus, subject, session, recording or block.

    Parameters
    ----------
    context : AuditContext

    Returns
    -------
    list of CheckResult
        A finding for the stimulus and for the coarsest nested identity, where affected; otherwise one
        result without a finding.
    """
    groups = context.groups
    name = "One stimulus or recording per class"
    results = []
    for identities in (("stimulus",), NESTED_IDENTITIES[:-1]):
        for identity in identities:
            if identity not in groups.known_identities:
                continue
            has_class = groups.count_classes(identity, groups["window"]) > 0
            is_pure_group = has_class.sum(axis=1) == 1
            is_confounded = (has_class.sum(axis=0) == 1) & has_class[is_pure_group].any(axis=0)
            if not is_confounded.any():
                continue
            noun_phrase = "Each of the classes" if is_confounded.sum() > 1 else "The class"
            message = (
                f"{noun_phrase} {format_classes(groups.metadata, is_confounded)} has a single {identity}, "
                f"which no other class shares. Recognising that {identity} is then equivalent to recognising "
                f"the class, and no split can separate the two. Use several {pluralize(identity)} per class."
            )
            severity: Severity = "serious" if is_confounded.mean() >= 0.5 else "warning"
            finding = make_confound_finding(
                severity, message, code="single_group_per_class", confound=f"the {identity}"
            )
            results.append(CheckResult(name, finding=finding))
            break
    return results or [CheckResult(name)]


def check_label_level(context: AuditContext) -> list[CheckResult]:
    """Check for blocks, recordings, sessions or subjects that contain only one class each.

    Parameters
    ----------
    context : AuditContext

    Returns
    -------
    list of CheckResult
        One result. Its finding is only informative if the splits hold out these groups.
    """
    groups = context.groups
    name = "One class per block, recording or subject"
    identity = groups.get_coarsest_label_level()
    # Blocks may isolate some classes, but too few for the block to count as a label level.
    has_few_separated_classes = (
        identity == groups.finest_identity
        and "block" in groups.known_identities
        and groups.find_separated_classes("block").any()
    )
    if has_few_separated_classes:
        identity = "block"
    elif identity == groups.finest_identity:
        return [CheckResult(name)]

    plural = pluralize(identity)
    is_separated = groups.find_separated_classes(identity)
    if is_separated.any() and not is_separated.all():
        observation = (
            f"Some {plural} contain only {format_classes(groups.metadata, is_separated)}, so any difference "
            f"between {plural} predicts that class."
        )
    else:
        observation = (
            f"The label is constant within each {identity}, so any difference between {plural} predicts it."
        )

    severity: Severity
    if shared_fraction := context.compute_shared_fraction(identity):
        severity = "warning" if has_few_separated_classes else get_leakage_severity(shared_fraction)
        consequence = (
            f"Under {context.splits_name}, {format_percent(shared_fraction)} of the test windows come from "
            f"{plural} that are also in the training set. Hold out whole {plural}."
        )
    else:
        severity = "info"
        consequence = (
            f"Under {context.splits_name} the test {plural} are held out, but a difference in setup or order "
            "that is correlated with the class would still raise the score. Verify that there was none."
        )
    finding = make_confound_finding(
        severity,
        f"{observation} {consequence}",
        code="label_constant_within_group",
        confound=f"the {identity}",
    )
    return [CheckResult(name, note=format_count(groups.count_groups(identity), identity), finding=finding)]
