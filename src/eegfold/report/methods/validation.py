"""The paragraph of the methods text on cross-validation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import isqrt

from eegfold.model_selection.protocols import DEFAULT_FOLDS, Protocol, find_protocol, get_requested_folds
from eegfold.report.methods.phrases import format_model_names, has_finding, join_phrases
from eegfold.report.selection import get_scored_tasks
from eegfold.results.records import ProtocolRecord, TaskRecord
from eegfold.results.results import Results
from eegfold.utils.text import format_count, pluralize


def describe_cross_validation(results: Results) -> Iterator[str]:
    """Yield the sentences on the protocols that have a score, and on their leakage."""
    task_names_by_text: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for task, _ in get_scored_tasks(results):
        scored_protocols = set(results.scores["protocol"][results.scores["task"] == task.name])
        records = [record for record in task.protocols if record.protocol in scored_protocols]
        schemes = _describe_schemes(results, task, records)
        task_names_by_text[schemes, *_describe_leakage(results, records)].append(task.name)
    for (schemes, *leakage_sentences), task_names in task_names_by_text.items():
        subject = "Performance"
        if len(task_names_by_text) > 1:
            subject += " on " + join_phrases(f"“{name}”" for name in task_names)
        yield f"{subject} was estimated with {schemes}."
        yield from leakage_sentences
    if task_names_by_text:
        yield from _describe_fold_construction(results)


def format_protocol_names(results: Results, protocol_names: Iterable[str]) -> str:
    """Join the standard terms for the protocols ``protocol_names``, such as ``cross-subject validation``."""
    all_protocols = [find_protocol(name) for name in results.scores["protocol"].unique()]
    phrases = []
    for protocol in map(find_protocol, protocol_names):
        phrase = _format_term(protocol)
        # Variants of one protocol, such as trial and trial:each, are distinguished by their folds.
        if sum(other.base_name == protocol.base_name for other in all_protocols) > 1:
            folds = get_requested_folds(protocol, results.study.evaluation) or DEFAULT_FOLDS
            if folds == "each":
                phrase += " (leave-one-out)"
            else:
                phrase += f" ({folds:.0%} hold-out)" if isinstance(folds, float) else f" ({folds}-fold)"
        phrases.append(phrase)
    return join_phrases(phrases)


def _format_term(protocol: Protocol) -> str:
    """Format the term for ``protocol`` without commas, so that it can be an item of a list."""
    if protocol.is_given:
        return "the predefined folds"
    return f"{protocol.short_description.replace(', ', ' ')} validation"


def _describe_schemes(results: Results, task: TaskRecord, records: list[ProtocolRecord]) -> str:
    """Describe the protocols of one task as an enumeration."""
    schemes = []
    for record in records:
        protocol = find_protocol(record.protocol)
        if protocol.is_given:
            splits = format_count(record.n_splits, "split")
            schemes.append(f"the predefined folds supplied with the data ({splits})")
        else:
            folds = get_requested_folds(protocol, results.study.evaluation)
            if folds == "each" and (max_folds := results.study.evaluation.most_folds):
                # The limit applies to each subject separately, so the number of splits is not comparable.
                folds = max_folds if protocol.per_subject or record.n_splits >= max_folds else folds
            schemes.append(f"{_describe_folds(protocol, record, task, folds)} ({_format_term(protocol)})")
    if len(schemes) == 1:
        return schemes[0]
    numbered = [f"({number}) {scheme}" for number, scheme in enumerate(schemes, 1)]
    return f"{len(schemes)} validation schemes: {'; '.join(numbered[:-1])}; and {numbered[-1]}"


def _describe_folds(
    protocol: Protocol, record: ProtocolRecord, task: TaskRecord, folds: int | float | str | None
) -> str:
    """Describe how one protocol split the data. ``folds`` is the requested number, fraction or ``each``."""
    identities = protocol.held_out or ("window",)
    groups = " and ".join(map(pluralize, identities))
    if protocol.is_chronological:
        return _describe_chronological_folds(folds)
    if protocol.per_subject:
        groups = f"each subject's {groups}"
    if isinstance(folds, float):
        groups = groups if protocol.per_subject else f"the {groups}"
        if len(identities) > 1:
            groups += " each"
        return f"a single random split in which {100 * folds:g}% of {groups} were held out for testing"
    if len(identities) > 1:
        n_folds = isqrt(record.n_splits)
        n_requested = folds or DEFAULT_FOLDS
        division = f"{n_folds} folds" if n_folds**2 == record.n_splits and n_folds == n_requested else "folds"
        return (
            f"{format_count(record.n_splits, 'split')} in which {groups} were each divided into {division} "
            "and each pair of folds was tested with a model trained on the remaining "
            f"{groups}"
        )

    identity = identities[0]
    if protocol.per_subject:
        if folds == "each":
            return f"leave-one-{identity}-out cross-validation within each subject"
        n_folds = int(folds or DEFAULT_FOLDS)
        # A subject with fewer groups than folds gets fewer folds.
        if record.n_splits == n_folds * task.counts.get("subject", 0):
            return f"{n_folds}-fold cross-validation over {groups}"
        return f"cross-validation with up to {n_folds} folds over {groups}"
    if record.n_splits == task.counts.get(identity):
        return f"leave-one-{identity}-out cross-validation with {format_count(record.n_splits, 'fold')}"
    return f"{record.n_splits}-fold cross-validation over {groups}"


def _describe_chronological_folds(folds: int | float | str | None) -> str:
    """Describe the forward-chaining splits within each subject."""
    if isinstance(folds, float):
        return (
            f"a split in which the last {100 * folds:g}% of each subject's trials were held out for testing"
        )
    if folds == "each":
        return "splits in which each trial was tested with a model trained on that subject's earlier trials"
    return (
        f"splits in which each subject's data were divided into up to {int(folds or DEFAULT_FOLDS) + 1} "
        "consecutive periods and each period after the first was tested with a model trained on the earlier "
        "ones"
    )


def _describe_leakage(results: Results, records: list[ProtocolRecord]) -> Iterator[str]:
    """Yield one sentence per cause of leakage, with the protocols that it affects."""
    protocols_by_cause = defaultdict(list)
    for record in records:
        if record.leaks:
            protocols_by_cause[_describe_leakage_cause(record.leaks)].append(record.protocol)
    for cause, protocol_names in protocols_by_cause.items():
        names = format_protocol_names(results, protocol_names)
        yield f"Estimates from {names} were susceptible to data leakage, because {cause}."


def _describe_leakage_cause(leaks: tuple[str, ...]) -> str:
    """Describe the main cause among the ``leaks`` of a ``ProtocolRecord``."""
    both_sets = "in both the training and the test set"
    if "trial" in leaks:
        return f"windows from the same trial occurred {both_sets}"
    if leaks[0] == "samples":
        return f"overlapping windows occurred {both_sets}"
    if leaks[0] == "unknown":
        return f"trial membership was unknown, so windows from the same trial may have occurred {both_sets}"
    return (
        f"the class label was associated with the {leaks[0]} and the same {pluralize(leaks[0])} occurred "
        f"{both_sets}"
    )


def _describe_fold_construction(results: Results) -> Iterator[str]:
    """Yield the sentences on stratification, purging, and protocols that only some models ran under."""
    scores, settings = results.scores, results.study.evaluation
    protocols = [find_protocol(name) for name in scores["protocol"].unique()]
    if any(protocol.per_subject for protocol in protocols):
        yield "In within-subject validation, a separate model was fitted for each subject."
    requested_folds = [
        get_requested_folds(protocol, settings)
        for protocol in protocols
        if not (protocol.is_given or protocol.is_chronological)
    ]
    if results.study.is_regression:
        yield "Folds were assigned independently of the target."
        if has_finding(results, "contiguous_folds"):
            yield "Where trials overlapped in time, trial-wise validation tested consecutive trials together."
    elif has_finding(results, "contiguous_folds"):
        yield (
            "Where trials overlapped in time or lay within the purge gap, trial-wise validation tested "
            "consecutive trials together. Any other folds were assigned at random and were stratified by "
            "class as far as the grouping allowed."
        )
    elif any(folds is None or isinstance(folds, int) for folds in requested_folds):
        yield (
            "In k-fold cross-validation, folds were assigned at random and were stratified by class as far "
            "as the grouping allowed."
        )
    if has_finding(results, "label_runs_as_blocks"):
        yield "Consecutive trials with the same label were treated as one block."

    if has_finding(results, "training_rebalanced"):
        yield (
            "Where holding out part of a subject's data shifted that subject's class proportions in "
            "training, training data were dropped at random so that the subject had the same class counts in "
            "every split in which they were tested."
        )

    # In version 1 result directories, every finding about overlapping windows has the code "overlap".
    has_purging = settings.purge_gap or has_finding(results, "training_windows_purged", "overlap")
    has_times = results.predictions["start"].notna().any()
    if has_purging and has_times and any(protocol.held_out for protocol in protocols):
        gap = f" or lay within {settings.purge_gap:g} s of one" if settings.purge_gap else ""
        sentence = f"Training windows that overlapped a test window{gap} were discarded"
        if unpurged := [protocol.name for protocol in protocols if not protocol.held_out]:
            sentence += f", except in {format_protocol_names(results, unpurged)}"
        yield f"{sentence}."

    for protocol_name, protocol_scores in scores.groupby("protocol", sort=False):
        if protocol_scores["model"].nunique() < scores["model"].nunique():
            models = format_model_names(results, protocol_scores["model"].unique())
            yield f"Results for {format_protocol_names(results, [protocol_name])} were limited to {models}."
