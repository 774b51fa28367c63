"""The page of a comparison between runs, with its forest plots."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from eegfold.comparison.comparison import Comparison
from eegfold.comparison.formatting import format_tables
from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.report.blocks import Block, Chart, Paragraph, ReportSection, ReportTable
from eegfold.report.charts.style import (
    CHANCE_LINE_STYLE,
    MUTED_COLOR,
    PRIMARY_COLOR,
    create_figure,
    truncate_label,
    use_report_style,
)
from eegfold.report.page import write_page
from eegfold.utils.text import format_count

_TITLES = {"scores": "Runs", "differences": "Differences", "forest": "Data sets"}
_NUMERIC_HEADINGS = ("Score", "Chance", "Difference", "Effect", "95% CI", "p", "Adjusted p")


def write_comparison_page(comparison: Comparison, directory: Path) -> None:
    """Write ``report.html``, with its figures and tables, to an existing ``directory``."""
    builders = {
        _TITLES[name]: partial(_build_section, comparison, name, caption, cells)
        for name, (caption, cells) in format_tables(comparison).items()
    }
    scores = comparison.scores
    subtitle = (
        f"{format_count(len(scores), 'run')} on {format_count(scores['dataset'].nunique(), 'data set')}"
    )
    with use_report_style():
        write_page(builders, directory, subtitle, title="Comparison of runs")


def _build_section(comparison: Comparison, name: str, caption: str, cells: pd.DataFrame) -> ReportSection:
    table, blocks = getattr(comparison, name), list[Block]()
    if name == "scores":
        blocks += [
            Paragraph(finding.message, "note" if finding.severity == "info" else "warning")
            for finding in comparison.findings
        ]
    elif name == "differences":
        labels = table["run"] + " − " + table["reference"]
        effects = table.assign(label=labels, effect=table["difference"], is_pooled=False)
        figure = plot_forest(effects, "difference", comparison.metric)
        blocks.append(Chart("differences", figure, "Paired differences, with unadjusted 95% CIs."))
    else:
        for contrast, effects in table.groupby("contrast", sort=False):
            figure = plot_forest(effects, contrast, comparison.metric)
            blocks.append(Chart(f"forest {contrast}", figure, f"Forest plot: {contrast}, with 95% CIs."))
    formats = {heading: "{}" for heading in _NUMERIC_HEADINGS if heading in cells}
    return ReportSection(
        _TITLES[name], [*blocks, ReportTable(cells, caption, formats, name=name, csv_frame=table)]
    )


def plot_forest(effects: pd.DataFrame, contrast: str, metric: str) -> Figure:
    """Plot each ``effect`` with its CI beside its ``label``, and one that ``is_pooled`` as a diamond."""
    spec = METRIC_SPECS[metric]
    scale, unit = (1, "") if spec.is_regression else (100, ", percentage points")
    values, lows, highs = scale * effects[["effect", "ci_low", "ci_high"]].to_numpy(float).T
    rows, is_pooled = np.arange(len(effects)), effects["is_pooled"].to_numpy(bool)
    figure = create_figure(8, 0.9 + 0.3 * len(effects))
    axes = figure.subplots()
    axes.axvline(0, **CHANCE_LINE_STYLE)
    axes.hlines(rows[~is_pooled], lows[~is_pooled], highs[~is_pooled], color=MUTED_COLOR)
    axes.plot(values[~is_pooled], rows[~is_pooled], "s", color=MUTED_COLOR)
    for row in rows[is_pooled]:
        x = [lows[row], values[row], highs[row], values[row]]
        axes.fill(x, row + np.array([0, -0.3, 0, 0.3]), color=PRIMARY_COLOR)
    axes.set_yticks(rows, [truncate_label(label, 50) for label in effects["label"]])
    axes.set(ylim=(len(effects) - 0.4, -0.6), xlabel=f"{spec.title}: {truncate_label(contrast, 50)}{unit}")
    return figure
