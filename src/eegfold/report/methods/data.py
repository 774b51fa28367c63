"""The paragraphs of the methods text on the data, the epochs and the features."""

import re
from collections.abc import Iterator, Mapping

from eegfold.config.cleaning import CleaningSettings
from eegfold.config.tasks import Task
from eegfold.containers.source import LOADED_WINDOWS
from eegfold.features.registry import FEATURE_SETS
from eegfold.report.dataset import get_largest_task_counts, is_simulated
from eegfold.report.methods.phrases import (
    DATASET_CITATIONS,
    FEATURE_DESCRIPTIONS,
    format_number,
    has_finding,
    join_phrases,
)
from eegfold.results.records import TaskRecord
from eegfold.results.results import Results
from eegfold.utils.text import format_count

_MAX_LISTED_CHANNELS = 32
_MAX_LISTED_CLASSES = 20


def describe_data(results: Results) -> Iterator[str]:
    """Yield the sentences on the source and size of the data, and on the classes of each task."""
    record, counts = results.record, get_largest_task_counts(results)
    source_names = re.findall(r"(?:^|: )([A-Z-]+) ", record.source)
    citations = [citation for name, citation in DATASET_CITATIONS.items() if name in source_names]
    data_type = "simulated EEG data" if is_simulated(results) else "EEG data"
    subjects = f" from {format_count(counts['subject'], 'subject')}" if "subject" in counts else ""
    yield f"We analysed {data_type}{subjects} (source: {'; '.join([record.source, *citations])})."

    identities = [name for name in ("recording", "stimulus", "trial", "window") if name in counts]
    sizes = [format_count(counts[identity], identity) for identity in identities]
    if record.channels:
        channels = format_count(len(record.channels), "channel")
        if len(record.channels) <= _MAX_LISTED_CHANNELS:
            channels += f" ({', '.join(record.channels)})"
        sizes.append(channels)
    yield f"The analysed data comprised {join_phrases(sizes)}."
    if has_finding(results, "trials_rejected_in_file"):
        yield "Trials that the recording files marked as rejected were excluded."
    if has_finding(results, "trials_from_runs"):
        yield "Each run of consecutive rows with the same identifiers and label was treated as one trial."

    for task in record.tasks:
        if task.target is not None:
            yield f"We predicted “{task.target}” by regression, excluding any data without a value."
            continue
        subject = f"The task “{task.name}”" if len(record.tasks) > 1 else "The classification task"
        yield f"{subject} had {_describe_classes(task)}."
        yield from _describe_labeling(results.study.tasks.get(task.name, Task()))


def _describe_classes(task: TaskRecord) -> str:
    """Describe the number of classes and, unless they are many, the name and size of each."""
    class_count = format_count(len(task.classes), "class")
    if len(task.classes) > _MAX_LISTED_CLASSES:
        return class_count
    level = "trial" if "trial" in task.counts else "window"
    if len(sizes := set(task.classes.values())) == 1:
        return f"{class_count} with {format_count(sizes.pop(), level)} each: {join_phrases(task.classes)}"
    classes = [f"{name} ({format_count(size, level)})" for name, size in task.classes.items()]
    return f"{class_count}: {join_phrases(classes)}"


def _describe_labeling(task: Task) -> Iterator[str]:
    """Yield the rules that derived the classes from the labels or from other trial variables."""
    if task.highest:
        variables = join_phrases(f"“{column}”" for column in task.highest)
        yield f"Each trial was labelled by the highest of the variables {variables}, and ties were excluded."
    elif task.threshold is not None:
        yield (
            f"Trials were labelled high if the variable “{task.column}” exceeded "
            f"{format_number(task.threshold)}, and low otherwise."
        )
    elif task.column:
        yield f"Trials were labelled by the variable “{task.column}”."
    merged_classes = [
        f"{name} ({', '.join(labels)})"
        for name, labels in (task.classes or {}).items()
        if tuple(labels) != (name,)
    ]
    if merged_classes:
        yield f"The original labels were mapped to classes as follows: {join_phrases(merged_classes)}."


def describe_features(results: Results) -> Iterator[str]:
    """Yield the sentences on the epochs, the windows, their rejection and the features."""
    if results.quality:
        if results.record.source != LOADED_WINDOWS:
            yield from _describe_windows(results)
            yield from _describe_rejection(results)
        yield from _describe_feature_extraction(results)
    else:
        yield (
            f"Each window was represented by {format_count(results.record.n_features, 'precomputed feature')}"
            ", and no signal preprocessing was applied in this analysis."
        )
    # In version 1 result directories, every finding about duplicates has the code "duplicate".
    codes = "exact_duplicates_dropped", "conflicting_duplicates_dropped", "duplicate"
    if results.study.audit.drop_copies and has_finding(results, *codes):
        yield "Any identical windows were counted once, or were excluded if their labels conflicted."
    equalized_findings = [
        finding for finding in results.findings if finding.code == "window_counts_equalized"
    ]
    if identities := dict.fromkeys(f"{finding.details['identity']}s" for finding in equalized_findings):
        outcome, levels = ("target", "quantiles") if results.study.is_regression else ("class", "classes")
        yield (
            f"Because the amount of data in the {join_phrases(identities)} depended on the {outcome}, the "
            f"longer ones were truncated until its distribution matched across {levels}."
        )


def _describe_windows(results: Results) -> Iterator[str]:
    """Yield the sentences on the epochs, the baseline correction and the windows."""
    windows, baseline, sfreq = results.study.windows, results.study.cleaning.baseline, results.record.sfreq
    tmin = windows.tmin or 0
    if windows.kind != "continuous":
        if windows.tmax is not None:
            interval = f"{format_number(tmin)} s to {format_number(windows.tmax)} s relative to event onset"
        elif tmin:
            interval = f"{format_number(tmin)} s relative to event onset until the end of the event"
        else:
            interval = "the onset to the end of its event"
        yield f"Each trial was epoched from {interval}."
        if isinstance(baseline, tuple):
            start, stop = map(format_number, baseline)
            yield f"Epochs were baseline-corrected by subtracting their mean from {start} s to {stop} s."
        elif baseline == "pre-event" and tmin < 0:
            yield "Epochs were baseline-corrected by subtracting their mean before event onset."
    if not windows.length:
        return
    rate = f" at a sampling rate of {sfreq:g} Hz" if sfreq else ""
    step = windows.step or windows.length
    signals = "The recordings" if windows.kind == "continuous" else "The epochs"
    if windows.tmax is not None and windows.length >= windows.tmax - tmin - 1e-9:
        yield f"Each epoch was analysed as a single window{rate}."
    elif step == windows.length:
        yield f"{signals} were divided into non-overlapping windows of {windows.length:g} s{rate}."
    else:
        yield f"{signals} were divided into windows of {windows.length:g} s with a step of {step:g} s{rate}."


def _describe_rejection(results: Results) -> Iterator[str]:
    """Yield the criteria for rejecting windows, and the number that were rejected."""
    n_windows = sum(quality.n_windows for quality in results.quality)
    n_rejected = sum(quality.n_rejected_windows for quality in results.quality)
    amplitude_criterion = _describe_amplitude_criterion(results.study.cleaning)
    if amplitude_criterion:
        yield f"Windows were rejected if they overlapped a bad segment or if {amplitude_criterion}."
    elif n_rejected:
        yield "Windows were rejected if they overlapped a bad segment."
    if n_rejected:
        fraction = n_rejected / n_windows
        yield f"This removed {n_rejected:,} of {format_count(n_windows, 'window')} ({fraction:.1%})."
    elif amplitude_criterion:
        yield "No window met these criteria."


def _describe_amplitude_criterion(settings: CleaningSettings) -> str:
    """Describe the thresholds of ``preprocessing.rejection``, or return an empty string if it was off."""
    if settings.reject == "off" or (settings.reject == "auto" and settings.enabled is False):
        return ""
    if settings.causal:
        threshold = 500 if isinstance(settings.reject, str) else settings.reject
        return (
            "the largest deviation of any channel from its mean in the window was above "
            f"{threshold:g} µV or below 0.5 µV"
        )
    if not isinstance(settings.reject, str):
        return f"any channel deviated from its mean by more than {settings.reject:g} µV"
    return (
        "the absolute amplitude of any channel exceeded 5 times that channel's median peak amplitude "
        "per second (threshold limited to 75–500 µV, and evaluated after a 1 Hz high-pass and a 7.5–13 Hz "
        "band-stop filter)"
    )


def _describe_feature_extraction(results: Results) -> Iterator[str]:
    """Yield the sentences on the feature sets and their parameters."""
    settings, record = results.study.features, results.record
    feature_sets = settings.sets or ()
    requirements = {FEATURE_SETS[name].requirement for name in feature_sets if FEATURE_SETS.is_built_in(name)}
    sentence = f"We extracted {format_count(record.n_features, 'feature')} from each window"
    descriptions = join_phrases(
        FEATURE_DESCRIPTIONS.get(name, f"the feature set “{name}”") for name in feature_sets
    )
    yield f"{sentence}: {descriptions}." if descriptions else f"{sentence}."

    if settings.bands and requirements & {"filters", "welch"}:
        sentence = f"The frequency bands were {_format_ranges(settings.bands, 'Hz')}"
        if record.sfreq and max(high for _, high in settings.bands.values()) > record.sfreq / 2:
            sentence += f", truncated at the Nyquist frequency of {record.sfreq / 2:g} Hz"
        yield f"{sentence}."
    if "de" in feature_sets:
        yield (
            "Differential entropy was computed as ½ ln(2πe s²), where s² was the variance of the window "
            "after zero-phase finite impulse response band-pass filtering."
        )
        if settings.filter_scope == "window":
            yield "Each window was filtered separately, after being mirrored at both ends."
    if "connectivity" in feature_sets:
        yield (
            "Connectivity was computed over the time points of each window, from the analytic signal of each "
            "band after a Tukey taper."
        )
    if "welch" in requirements and settings.welch_segment and set(feature_sets) != {"connectivity"}:
        edges = "both edges" if settings.band_edges == "closed" else "its lower but not its upper edge"
        yield (
            "Power spectra were estimated with Welch's method (Welch, 1967), using Hann-tapered segments of "
            f"{settings.welch_segment:g} s with {settings.welch_overlap:.0%} overlap, and each band included "
            f"{edges}."
        )
        if {"psd", "spectrum"} & set(feature_sets):
            unit = "decibels" if settings.psd_scale == "log" else "µV²/Hz"
            yield f"Power spectral density was expressed in {unit}."
    if "epoch" in requirements and settings.erp_windows:
        intervals = _format_ranges(settings.erp_windows, "ms", scale=1000)
        yield f"The ERP components were {intervals}."
    if "epoch" in requirements and settings.erp_bin:
        yield f"The time course was averaged in bins of {1000 * settings.erp_bin:g} ms."


def _format_ranges(ranges: Mapping[str, tuple[float, float]], unit: str, scale: float = 1) -> str:
    """Format named ranges, multiplied by ``scale``: ``alpha (8–14 Hz) and beta (14–30 Hz)``."""
    return join_phrases(
        f"{name} ({format_number(scale * low)}–{format_number(scale * high)} {unit})"
        for name, (low, high) in ranges.items()
    )
