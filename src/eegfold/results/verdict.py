"""The verdict: a task's headline score in words."""

from math import ceil

from eegfold.containers.metric_specs import METRIC_SPECS, format_level
from eegfold.containers.schema import NESTED_IDENTITIES
from eegfold.model_selection.protocols import find_protocol
from eegfold.results.conclusion import draw_conclusion, is_significant
from eegfold.results.covariate_verdict import describe_adjustment
from eegfold.results.records import Headline, ProtocolRecord, TaskRecord
from eegfold.results.regression_verdict import describe_conclusions, format_level_scores
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, format_list, pluralize

_MIN_GROUPS_FOR_NARROW_CI = 6


def describe_leakage(record: ProtocolRecord) -> str:
    """Describe why a protocol is leaky, as a clause. Return an empty string if it is leakage-free."""
    if not record.leaks:
        return ""
    if "trial" in record.leaks:
        return "windows of one trial are in both the training and the test set"
    level = record.leaks[0]
    if level == "samples":
        return "overlapping windows are in both the training and the test set"
    if level == "unknown":
        return (
            "the trials are not known, so windows of one trial may be in both the training and the test set"
        )
    return (
        f"the {level} predicts the label, and the same {pluralize(level)} are in both the training and "
        "the test set"
    )


def format_verdict(task: TaskRecord) -> str:
    """Format the complete verdict of ``task`` as one paragraph."""
    return " ".join(filter(None, format_verdict_parts(task)))


def format_verdict_parts(task: TaskRecord) -> tuple[str, str]:
    """Format the verdict of a task in two parts.

    Parameters
    ----------
    task : TaskRecord

    Returns
    -------
    summary : str
        The headline score, preceded by any reason why it is not valid.
    qualifications : str
        Further scores and caveats. May be empty.
    """
    headline = task.headline
    if headline is None:
        return "No model could be fitted, so there is no score.", ""
    record = task.get_protocol(headline.protocol)
    sentences = [_format_leakage_warning(task, record)] if record.leaks else []
    sentences += task.blocking_reasons
    if headline.is_baseline:
        sentences.append(f"There is no headline score, as {headline.model} is only a baseline.")
    sentences.append(_format_score(task, headline))
    if draw_conclusion(task) != "none":
        sentences += describe_adjustment(task, headline)
        sentences += _describe_follow_ups(task, headline)
    return " ".join(sentences), " ".join(_list_qualifications(task, headline))


def _format_score(task: TaskRecord, headline: Headline) -> str:
    format_value = METRIC_SPECS[headline.metric].format_value
    chance = format_value(headline.chance)
    conclusions = {
        "none": f"from which no conclusion about the classes follows (chance is {chance})",
        "above_chance": f"which is above chance ({chance})",
        "significant_only": (
            f"so these data hold information about the class, "
            f"though the score on new data may be as low as chance ({chance})"
        ),
        "below_chance": f"which is below chance ({chance})",
        "unclear": f"which is not clearly above chance ({chance})",
    }
    if task.target is not None:
        conclusions = describe_conclusions(task.target, headline)
    conclusion = draw_conclusion(task)
    candidates = f"{headline.n_candidates} {'pipelines' if headline.search else 'models'}"
    model = f"nested selection among {candidates}" if headline.is_nested else headline.model
    calibration = "" if headline.calibration == "none" else f" with {headline.calibration} calibration"
    verb = "scores" if task.target is None else f"predicts {task.target} with"
    evidence = f"95% CI {format_value(headline.ci_low)} to {format_value(headline.ci_high)}"
    # Leakage and confounds make the p-value small too, so it would suggest a conclusion.
    if headline.p_value is not None and conclusion != "none":
        evidence += f", permutation p = {_format_p_value(headline.p_value)}"
    spec = METRIC_SPECS[headline.metric]
    value = format_value(headline.value)
    score = f"{spec.label} = {value}" if spec.is_regression else f"{value} {spec.label}"
    adjustment = f" and adjusted for {format_list(task.covariates)}" if task.covariates else ""
    return (
        f"Under {find_protocol(headline.protocol).description} ({headline.protocol}){adjustment}, "
        f"{model}{calibration} {verb} {score} "
        f"{format_level(headline.level)} ({evidence}), "
        f"{conclusions[conclusion]}{_format_inflation(headline)}."
    )


def _describe_follow_ups(task: TaskRecord, headline: Headline) -> list[str]:
    """State the confirmed follow-up scores, each with the condition to which it is limited."""
    sentences = []
    for score in task.follow_up_scores:
        if not score.is_confirmed or score.p_value is None:
            continue
        if score.calibration == "none":
            condition = f"within subjects, given their labelled data ({score.protocol})"
        else:
            condition = (
                f"with unsupervised alignment, given unlabelled data of each new subject ({score.protocol})"
            )
        evidence = (
            f"in a separate test, {headline.model} scores {score.value:.1%} (95% CI {score.ci_low:.1%} to "
            f"{score.ci_high:.1%}, corrected p = {_format_p_value(score.p_value)})"
        )
        if score.ci_low > headline.chance:
            sentences.append(f"Decoding does work {condition}: {evidence}.")
        elif not is_significant(headline.p_value):  # Otherwise the headline's sentence says as much.
            sentences.append(
                f"Decoding does work on these data {condition}: {evidence}, though its score on new data may "
                "be as low as chance."
            )
    return sentences


def _format_p_value(p_value: float) -> str:
    """Round up to three decimals, so that the result is never 0 and stays on its side of 0.05."""
    return f"{ceil(round(p_value * 1000, 6)) / 1000:.3f}"


def _format_inflation(headline: Headline) -> str:
    """Format the clause that compares the headline with the leaky reference score."""
    leaky, leakage_free = headline.leaky_reference, headline.leakage_free_reference
    if leaky is None:
        return ""
    spec = METRIC_SPECS[headline.metric]
    format_value = spec.format_value
    if spec.is_regression:
        return f"; the leaky {leaky.protocol} protocol gives {format_value(leaky.value)}"
    points = 100 * (leaky.value - headline.model_value)
    if points < 0.05:
        comparison = "no higher"
    elif leakage_free and 100 * (leaky.value - leakage_free.value) < points / 2:
        comparison = f"{points:.1f} points higher"  # Leakage explains less than half of the difference.
    else:
        comparison = f"inflated by {points:.1f} points"
    score = format_value(leaky.value)
    if headline.is_nested:
        score += f" for {headline.model} against {format_value(headline.model_value)}"
    return f"; the leaky {leaky.protocol} protocol gives {score}, {comparison}"


def _list_qualifications(task: TaskRecord, headline: Headline) -> list[str]:
    format_value = METRIC_SPECS[headline.metric].format_value
    sentences = format_level_scores(headline, task.strata)
    if headline.search:
        sentences.append(
            f"On all the data the search picks {headline.search.format_selected()}, whose own score of "
            f"{format_value(headline.search.best_value)} is the best on the test folds and therefore "
            "optimistic. The run's other scores use these settings."
        )
    elif headline.is_nested:
        sentences.append(
            f"On all the data the selection picks {headline.model}, whose own score of "
            f"{format_value(headline.model_value)} is the best on the test folds and therefore optimistic."
        )
    if headline.test_hint and not headline.is_baseline:
        sentences.append(f"There is no permutation test of this score. {headline.test_hint}")
    model = headline.model if sentences or headline.inflated_comparison else "it"
    identities = task.get_protocol(headline.protocol).independent_groups
    n_groups, identity = min((task.counts[identity], identity) for identity in identities)
    is_better = METRIC_SPECS[headline.metric].sign * (headline.value - headline.chance) > 0
    includes_chance = headline.ci_low <= headline.chance <= headline.ci_high
    if n_groups < _MIN_GROUPS_FOR_NARROW_CI and is_better and includes_chance:
        sentences.append(f"The CI is wide, as there are only {format_count(n_groups, identity)}.")
    leaky, leakage_free = headline.leaky_reference, headline.leakage_free_reference
    if (
        task.target is None
        and leaky
        and leakage_free
        and min(leaky.value, leakage_free.value) > headline.model_value
    ):
        points = max(100 * (leaky.value - leakage_free.value), 0)
        sentences.append(
            f"Leakage itself adds {points:.1f} points, as the leakage-free {leakage_free.protocol} protocol "
            f"gives {format_value(leakage_free.value)}; the rest of the difference is due to holding out "
            "more."
        )
    if reference := headline.cross_subject_reference:
        leakage = describe_leakage(task.get_protocol(reference.protocol))
        caveat = f", but {leakage}" if leakage else ""
        sentences.append(
            f"Holding out only subjects, {model} scores {format_value(reference.value)}{caveat}."
        )
    if reference := headline.given_folds_reference:
        leakage = describe_leakage(task.get_protocol(reference.protocol))
        caveat = f"but {leakage}" if leakage else "and they have no leakage through any known identity"
        sentences.append(f"On the predefined folds {model} scores {format_value(reference.value)}, {caveat}.")
    if inflated := headline.inflated_comparison:
        sentences.append(
            f"The gap is largest for {inflated.model}, which scores {inflated.leaky_value:.1%} under the "
            f"leaky {inflated.protocol} protocol and {inflated.value:.1%} under {headline.protocol}."
        )
    if headline.n_comparisons:
        sentences.append(f"The model {headline.model} was fixed in advance; the others are comparisons.")
    if headline.n_candidates > 1 and not headline.is_nested:
        sentences.append(
            f"It is the best of {format_count(headline.n_candidates, 'model')}, selected on the test folds, "
            "and its CI is widened for that selection."
        )
    return sentences


def _format_leakage_warning(task: TaskRecord, record: ProtocolRecord) -> str:
    if any(not other.leaks for other in task.protocols):
        return f"This score is leaky: {describe_leakage(record)}."
    protocol = _find_leakage_free_protocol(record)
    if protocol in task.skipped_protocols:
        hint = f"The {protocol} protocol would be leakage-free, but {task.skipped_protocols[protocol]}."
    elif "trial" not in task.counts:
        hint = "Add a trial or subject column, and hold that out."
    else:
        hint = f"Add {protocol} to {format_option('protocols')} for a leakage-free score."
    return f"Every protocol in this run is leaky: {describe_leakage(record)}. {hint}"


def _find_leakage_free_protocol(record: ProtocolRecord) -> str:
    """Name the protocol that holds out every label level that leaks in ``record``."""
    identity = next(level for level in (*record.leaks, "trial") if level in NESTED_IDENTITIES)
    if "stimulus" not in record.leaks:
        return identity
    return "stimulus" if identity == "trial" and record.protocol != "subject" else "subject-stimulus"
