"""The data quality of each recording, and what preprocessing changed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

import pandas as pd

from eegfold.containers.quality import RecordingQuality
from eegfold.report.blocks import Block, Chart, Collapsible, Paragraph, ReportSection, ReportTable
from eegfold.report.charts.quality import plot_removed_components, plot_spectra
from eegfold.report.tables import PERCENT_FORMAT
from eegfold.results.results import Results
from eegfold.utils.text import format_count, format_list

TITLE = "Quality"

_MAX_PLOTTED_RECORDINGS = 6
_MAX_VISIBLE_ROWS = 12


def build_section(results: Results) -> ReportSection | None:
    """Build the quality tables and charts, or return None if the source had only features."""
    if not results.quality:
        return None
    recordings = sorted(results.quality, key=_estimate_affected_fraction, reverse=True)
    summary = Paragraph(_summarize_preprocessing(recordings, causal=bool(results.study.cleaning.causal)))
    return ReportSection(TITLE, [summary, *_build_tables(recordings), *_build_charts(recordings)])


def _estimate_affected_fraction(quality: RecordingQuality) -> float:
    """Sum the fractions of rejected windows, bad channels and removed components, to rank recordings."""
    n_removed = len(quality.components_removed)
    return (
        quality.n_rejected_windows / max(quality.n_windows, 1)
        + len(quality.bad_channels) / max(len(quality.map_channels), 16)
        + n_removed / max(n_removed + len(quality.components_kept), 1)
    )


def _summarize_preprocessing(recordings: list[RecordingQuality], *, causal: bool) -> str:
    """State which data the preprocessing used, and how many trials and windows were rejected."""
    if not any(quality.steps for quality in recordings):
        scope = "No preprocessing step was applied."
    elif causal:
        scope = "Preprocessing does not use the labels, and is causal: it uses only earlier samples."
    else:
        scope = (
            "Preprocessing does not use the labels. However, it uses each whole recording, including the "
            "test trials, so it is not fitted on training data alone."
        )
    dropped_trials = _format_fraction(
        sum(sum(quality.dropped_trial_counts.values()) for quality in recordings),
        sum(sum(quality.trial_counts.values()) for quality in recordings),
        "trial",
    )
    rejected_windows = _format_fraction(
        sum(quality.n_rejected_windows for quality in recordings),
        sum(quality.n_windows for quality in recordings),
        "window",
    )
    return (
        f"{scope} In {format_count(len(recordings), 'recording')}, {dropped_trials} were rejected or "
        f"incomplete, and {rejected_windows} were rejected."
    )


def _format_fraction(count: int, total: int, noun: str) -> str:
    """Format ``count`` as a part of ``total``: ``5 of 200 trials (2.5%)``."""
    return f"{count:,} of {format_count(total, noun)} ({count / max(total, 1):.1%})"


def _build_tables(recordings: list[RecordingQuality]) -> Iterator[Block]:
    """Yield the tables of dropped trials, of the recordings, and of skipped and applied steps."""
    trial_counts = sum((Counter(quality.trial_counts) for quality in recordings), Counter[str]())
    dropped_counts = sum((Counter(quality.dropped_trial_counts) for quality in recordings), Counter[str]())
    if dropped_counts:
        rows = [
            (label, n_trials, dropped_counts[label], dropped_counts[label] / n_trials)
            for label, n_trials in trial_counts.items()
        ]
        yield ReportTable(
            pd.DataFrame(rows, columns=["Class", "Trials", "Dropped", "Fraction"]),
            caption="Dropped trials by class.",
            formats={"Fraction": PERCENT_FORMAT},
            name="trials lost",
        )

    table = ReportTable(
        pd.DataFrame(map(_make_recording_row, recordings)),
        caption="Recordings. The most affected ones are listed first.",
        formats=dict.fromkeys(("Time marked bad", "Windows rejected"), PERCENT_FORMAT),
        name="recordings",
    )
    if len(recordings) <= _MAX_VISIBLE_ROWS:
        yield table
    else:
        yield Collapsible(f"All {format_count(len(recordings), 'recording')}", [table])

    skipped_steps = _tabulate_descriptions(recordings, "Skipped step and reason", _describe_skipped_steps)
    if not skipped_steps.empty:
        yield ReportTable(skipped_steps)
    applied_steps = _tabulate_descriptions(recordings, "Steps, in order", _describe_applied_steps)
    if not applied_steps.empty:
        yield Collapsible("Steps applied", [ReportTable(applied_steps)])


def _make_recording_row(quality: RecordingQuality) -> dict[str, object]:
    """Make the cells of one recording."""
    n_dropped, n_trials = sum(quality.dropped_trial_counts.values()), sum(quality.trial_counts.values())
    dropped_trials = f"{n_dropped:,} of {n_trials:,}"
    if quality.dropped_trial_counts:
        by_class = ", ".join(f"{label}: {count}" for label, count in quality.dropped_trial_counts.items())
        dropped_trials += f" ({by_class})"
    channels = [
        f"{channel.name} ({channel.describe_reason()}, {channel.describe_action()})"
        for channel in quality.bad_channels
    ]
    components = [f"#{component.index} {component.label}" for component in quality.components_removed]
    return {
        "Recording": quality.recording,
        "Bad channels": ", ".join(channels) or None,
        "Components removed": ", ".join(components) or None,
        "Trials dropped": dropped_trials,
        "Windows rejected": quality.n_rejected_windows / max(quality.n_windows, 1),
        "Time marked bad": quality.bad_duration / quality.duration if quality.duration else None,
    }


def _describe_skipped_steps(quality: RecordingQuality) -> list[str]:
    """Describe each skipped step with its reason."""
    return [step.describe() for step in quality.skipped_steps]


def _describe_applied_steps(quality: RecordingQuality) -> list[str]:
    """Describe the whole sequence of applied steps as one item, if there are any."""
    return ["; ".join(step.describe() for step in quality.steps)] if quality.steps else []


def _tabulate_descriptions(
    recordings: list[RecordingQuality], heading: str, describe: Callable[[RecordingQuality], Iterable[str]]
) -> pd.DataFrame:
    """List each distinct description once, with the recordings that it applies to."""
    names_by_description = defaultdict(list)
    for quality in recordings:
        for description in describe(quality):
            names_by_description[description].append(quality.recording)
    rows = [
        (description, "all" if len(names) == len(recordings) else format_list(names, 1))
        for description, names in names_by_description.items()
    ]
    return pd.DataFrame(rows, columns=[heading, "Recordings"])


def _build_charts(recordings: list[RecordingQuality]) -> Iterator[Block]:
    """Yield the charts of the spectra and of the removed components."""
    with_spectra = [quality for quality in recordings if quality.spectrum_before and quality.spectrum_after]
    if with_spectra:
        caption = "Power spectral density (median over channels) before and after preprocessing."
        if len(with_spectra) > 1:
            caption += (
                " Left: the median and the 10th to 90th percentile over recordings. Right: the most affected "
                "recordings, on the same scales."
            )
        yield Chart("quality spectra", plot_spectra(with_spectra, _MAX_PLOTTED_RECORDINGS), caption)
    with_components = [quality for quality in recordings if quality.components_removed]
    if figure := plot_removed_components(with_components[:_MAX_PLOTTED_RECORDINGS]):
        caption = (
            "The highest-variance ICA components that were removed from the most affected recordings, with "
            "their ICLabel class and probability. Red and blue are opposite signs. quality.json has all maps."
        )
        yield Chart("quality components", figure, caption)
