"""When and where the target is decodable: the time course, temporal generalisation and the searchlight."""

from collections.abc import Iterator

import pandas as pd

from eegfold.model_selection.protocols import find_protocol
from eegfold.report.blocks import Block, Chart, Collapsible, Paragraph, ReportSection, ReportTable
from eegfold.report.charts.mvpa import (
    MAX_SEARCHLIGHT_BANDS,
    MAX_SEARCHLIGHT_CHANNELS,
    METRIC_LABELS,
    plot_generalization,
    plot_searchlight_maps,
    plot_searchlight_matrix,
    plot_time_course,
)
from eegfold.report.labels import make_task_heading
from eegfold.report.methods.mvpa import describe_ci_groups, describe_null_distribution
from eegfold.report.tables import format_p_value
from eegfold.results.conclusion import ALPHA
from eegfold.results.results import Results
from eegfold.utils.text import format_count, format_list

TITLE = "When and where"

_SCORE_FORMAT = "{:.3f}"


def build_section(results: Results) -> ReportSection | None:
    """Build the blocks of each stored analysis of each task, or return None if there are none."""
    builders = {
        "time_resolved": _build_time_course_blocks,
        "temporal_generalization": _build_generalization_blocks,
        "searchlight": _build_searchlight_blocks,
    }
    blocks: list[Block] = []
    for task in results.record.tasks:
        task_blocks: list[Block] = []
        for name, build_blocks in builders.items():
            table = results.analyses.get(name)
            if table is not None and (is_task_row := table["task"] == task.name).any():
                task_blocks += build_blocks(table[is_task_row])
        if task_blocks and task.blocking_reasons:
            warning = "The headline allows no conclusion, so do not interpret these scores as neural effects."
            task_blocks.insert(0, Paragraph(warning, "warning"))
        blocks += [*make_task_heading(results, task), *task_blocks] if task_blocks else []
    return ReportSection(TITLE, blocks) if blocks else None


def _build_time_course_blocks(table: pd.DataFrame) -> Iterator[Block]:
    """Yield the summary, the chart and the significant clusters of the time course."""
    peak = table.loc[table["value"].idxmax()]
    clusters = _summarize_clusters(table, {"time": ""})
    if clusters.empty:
        yield Paragraph("No cluster of times is significantly above chance, so the peaks below may be noise.")
    else:
        spans = [f"{start:.3f} to {stop:.3f} s" for start, stop in clusters.iloc[:, :2].to_numpy()]
        yield Paragraph(
            f"Decoding peaks at {peak['time']:.3f} s, with {METRIC_LABELS[peak['metric']]} "
            f"{peak['value']:.3f} (chance {peak['chance']:g}), which is optimistic as the highest of "
            f"{len(table):,}. It is above chance in {format_count(len(clusters), 'cluster')}: "
            f"{format_list(spans, 4)}."
        )
        if (clusters["End (s)"] < 0).any():
            yield Paragraph(
                "A significant cluster ends before the event. Check whether the previous trial or the "
                "recording predicts the label, or whether a filter or the baseline spreads the effect.",
                "warning",
            )
    features = "the channels' amplitudes" if peak["input"] == "amplitude" else "the window's features"
    caption = (
        f"Time-resolved decoding from {features}, {_describe_validation(peak)}. The CIs are pointwise, over "
        f"{describe_ci_groups(peak)}. Clusters are tested with {describe_null_distribution(peak)}. A "
        "significant cluster shows that there is an effect, but not when it starts or ends."
    )
    yield Chart(f"time resolved {peak['task']}", plot_time_course(table), caption)
    yield from _make_cluster_table(clusters, "time resolved", peak)


def _build_generalization_blocks(table: pd.DataFrame) -> Iterator[Block]:
    """Yield the chart and the significant clusters of the temporal generalisation matrix."""
    row = table.iloc[0]
    clusters = _summarize_clusters(table, {"train_time": "Training ", "time": "Test "})
    outlines = "No cluster is" if clusters.empty else "The outlined clusters are"
    caption = (
        f"Temporal generalisation: the model of each training time is tested at every time, "
        f"{_describe_validation(row)}. Scores along the diagonal alone suggest a changing pattern, and a "
        f"square a stable one. {outlines} significant (p ≤ {ALPHA}) with {describe_null_distribution(row)}."
    )
    yield Chart(f"temporal generalization {row['task']}", plot_generalization(table), caption)
    yield from _make_cluster_table(clusters, "temporal generalization", row)


def _build_searchlight_blocks(table: pd.DataFrame) -> Iterator[Block]:
    """Yield the summary, the charts and the table of the searchlight."""
    table = table.sort_values("value", ascending=False, kind="stable")
    row, significant = table.iloc[0], table[table["p"] <= ALPHA]
    if significant.empty:
        yield Paragraph("No single channel or band is significantly above chance after correction.")
    else:
        names = [" ".join(location.dropna()) for _, location in significant[["channel", "band"]].iterrows()]
        yield Paragraph(
            f"After correction, decoding is above chance at {len(names):,} of "
            f"{format_count(len(table), 'searchlight location')}: {format_list(names, 5)}."
        )
    caption = (
        f"Searchlight: a separate model for each channel and each band or other measure, "
        f"{_describe_validation(row)}. Dots mark a family-wise p ≤ {ALPHA}, "
        f"from the maximum statistic of {describe_null_distribution(row)}."
    )
    for name, limit in {"channel": MAX_SEARCHLIGHT_CHANNELS, "band": MAX_SEARCHLIGHT_BANDS}.items():
        if table[name].nunique() > limit:
            caption += f" Only the {name}s with the highest scores are shown."
    yield Chart(f"searchlight {row['task']}", plot_searchlight_matrix(table.sort_index()), caption)
    if (figure := plot_searchlight_maps(table.sort_index())) is not None:
        caption = "The searchlight's highest scores on the scalp. They locate information, not its sources."
        yield Chart(f"searchlight maps {row['task']}", figure, caption)
    scores = {"value": METRIC_LABELS[row["metric"]], "ci_low": "95% CI lower", "ci_high": "95% CI upper"}
    headings = {"channel": "Channel", "band": "Band", **scores, "p": "Family-wise p"}
    report_table = ReportTable(
        table[list(headings)].head(20).fillna({"channel": "all", "band": "all"}).rename(columns=headings),
        caption=f"The searchlight's highest scores. The CIs are over {describe_ci_groups(row)}.",
        formats={**dict.fromkeys(scores.values(), _SCORE_FORMAT), "Family-wise p": format_p_value},
        name=f"searchlight {row['task']}",
    )
    yield Collapsible("Table of the searchlight", [report_table])


def _describe_validation(row: pd.Series) -> str:
    """Name the model and the protocol of an analysis."""
    return f"with a ridge model tested on {find_protocol(row['protocol']).test_set}"


def _summarize_clusters(table: pd.DataFrame, prefixes: dict[str, str]) -> pd.DataFrame:
    """Summarize each significant cluster, with its extent along each column in ``prefixes``."""
    aggregations = {
        f"{prefix}{limit} (s)".capitalize(): (column, function)
        for column, prefix in prefixes.items()
        for limit, function in (("start", "min"), ("end", "max"))
    }
    return (
        table[table["p"] <= ALPHA]
        .groupby("cluster")
        .agg(**aggregations, Peak=("value", "max"), p=("p", "min"))
    )


def _make_cluster_table(clusters: pd.DataFrame, name: str, row: pd.Series) -> list[Block]:
    """Make a list with the collapsed table of ``clusters``, which is empty if they are."""
    table = ReportTable(
        clusters,
        caption=f"Significant clusters. The peak is the highest {METRIC_LABELS[row['metric']]}.",
        formats={**dict.fromkeys(clusters, _SCORE_FORMAT), "p": format_p_value},
        name=f"{name} clusters {row['task']}",
    )
    return [] if clusters.empty else [Collapsible("Table of the clusters", [table])]
