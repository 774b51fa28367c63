"""Tables of all scores, and the per-group scores of leave-one-out protocols."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes

from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.model_selection.protocols import find_protocol
from eegfold.report.blocks import Block, Chart, Collapsible, Paragraph, ReportSection, ReportTable
from eegfold.report.charts.groups import compute_group_scores, draw_group_bars
from eegfold.report.charts.style import MUTED_COLOR, create_figure, truncate_label
from eegfold.report.labels import format_protocol_label, is_leaky
from eegfold.report.selection import ScoreSet, build_score_set_blocks, is_leave_one_out, make_scorer
from eegfold.report.tables import PERCENT_FORMAT
from eegfold.results.results import Results
from eegfold.utils.text import format_count, pluralize

TITLE = "Scores"

_METRIC_NAMES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "f1_weighted": "Weighted F1",
    "f1_macro": "Macro F1",
    "kappa": "Cohen's kappa",
    "roc_auc": "ROC AUC",
    "mean_recall": "Mean recall",
}
_DECIMAL_METRICS = ("kappa", "roc_auc")
_CELL_HEADINGS = {"value": "Score", "ci": "95% CI", "mean_sd": "Mean ± SD", "chance": "Chance"}
_PREFORMATTED = "{}"
"""The format of a column that is already text. Having a format makes it align and sort as numbers."""


def build_section(results: Results) -> ReportSection | None:
    """Build the score tables of each task and calibration, or return None if there are no scores."""
    blocks = build_score_set_blocks(results, _build_score_blocks)
    note = Paragraph(
        "Each score is computed from the predictions of all test folds, and a trial's class scores "
        "are the mean of its windows' scores. Mean ± SD is over folds, or over subjects for within-subject "
        "protocols. The CIs in this section are not adjusted for model selection.",
        "note",
    )
    return ReportSection(TITLE, [note, *blocks]) if blocks else None


def _build_score_blocks(score_set: ScoreSet) -> Iterator[Block]:
    """Yield the tables of one task and calibration."""
    headline, cells = score_set.headline, _format_scores(score_set.scores)
    yield _make_headline_table(score_set, cells)
    if len(score_set.protocols) > 1:
        yield _make_protocol_table(
            score_set,
            cells[(cells["metric"] == headline.metric) & (cells["level"] == headline.level)],
            caption=f"{METRIC_SPECS[headline.metric].title} per {headline.level} by model and protocol.",
            name="ladder",
        )

    f1_values = cells["mean_sd"].mask(score_set.scores["fold_mean"].isna(), cells["value"] + " pooled")
    f1_cells = cells.assign(value=f1_values)[cells["metric"] == "f1_weighted"]
    for level in dict.fromkeys(["window", headline.level]):
        table = _make_protocol_table(
            score_set,
            f1_cells[f1_cells["level"] == level],
            caption=f"Weighted F1 per {level} by model and protocol, mean ± SD.",
            name=f"weighted f1 {level}",
        )
        yield table if level == "window" else Collapsible("Weighted F1 per trial", [table])

    yield _make_metric_tables(score_set, cells)
    for protocol in score_set.protocols:
        if is_leave_one_out(score_set.results, protocol):
            identity = find_protocol(protocol).held_out[0]
            yield _make_leave_one_out_table(score_set, cells, protocol, identity)
            yield _make_group_chart(score_set, protocol, identity)


def _format_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Format each row of ``scores`` as the text columns of ``_CELL_HEADINGS``, with None if undefined."""
    rows = []
    for score in scores.itertuples():
        format_score = ("{:.3f}" if score.metric in _DECIMAL_METRICS else PERCENT_FORMAT).format
        row: dict[str, str | None] = dict.fromkeys(_CELL_HEADINGS)
        if pd.notna(score.value):
            row["value"] = format_score(score.value)
        if pd.notna(score.ci_low) and pd.notna(score.ci_high):
            row["ci"] = f"{format_score(score.ci_low)} to {format_score(score.ci_high)}"
        if pd.notna(score.fold_mean):
            std = f" ± {format_score(score.fold_sd).rstrip('%')}" if pd.notna(score.fold_sd) else ""
            row["mean_sd"] = format_score(score.fold_mean) + std
        if pd.notna(score.chance):
            row["chance"] = format_score(score.chance)
        rows.append(row)
    cells = pd.DataFrame(rows, index=scores.index)
    return cells.join(scores[["protocol", "model", "level", "metric", "leaky"]])


def _make_headline_table(score_set: ScoreSet, cells: pd.DataFrame) -> ReportTable:
    """Tabulate the headline metric of each model, per trial and per window side by side."""
    headline = score_set.headline
    protocol = headline.protocol if headline.protocol in score_set.protocols else score_set.protocols[-1]
    cells = cells[(cells["protocol"] == protocol) & (cells["metric"] == headline.metric)]
    frames = []
    for level, level_cells in cells.groupby("level"):
        frame = level_cells.set_index(["model", "leaky"])[list(_CELL_HEADINGS)]
        frames.append(frame.rename(columns=_CELL_HEADINGS | {"value": f"Per {level}"}))
    frame = pd.concat(frames, axis="columns").rename(index=score_set.format_model_label, level="model")
    return ReportTable(
        frame.rename_axis(["Model", "leaky"]).reset_index(),
        caption=f"{METRIC_SPECS[headline.metric].title}, protocol {protocol}. "
        "These CIs are not adjusted for model selection.",
        formats=dict.fromkeys(frame, _PREFORMATTED),
        name=f"headline {score_set.name}",
        csv_frame=score_set.scores.loc[cells.index],
    )


def _make_protocol_table(score_set: ScoreSet, cells: pd.DataFrame, *, caption: str, name: str) -> ReportTable:
    """Tabulate the ``value`` cells of one metric and level by model and protocol, with chance last."""
    values = cells.pivot(index="model", columns="protocol", values="value").loc[score_set.models]
    chance = cells.groupby("protocol")["chance"].first().rename("(chance)").to_frame().T
    frame = pd.concat([values.rename(index=score_set.format_model_label), chance])[score_set.protocols]
    return ReportTable(
        frame.reset_index(names="Model"),
        caption=caption,
        formats=dict.fromkeys(score_set.protocols, _PREFORMATTED),
        leaky_columns=set(cells["protocol"][cells["leaky"]]),
        name=f"{name} {score_set.name}",
        csv_frame=score_set.scores.loc[cells.index],
        n_footer_rows=1,
    )


def _make_metric_tables(score_set: ScoreSet, cells: pd.DataFrame) -> Collapsible:
    """Make a collapsed table for each metric, with every protocol, model and level."""
    headings = {"protocol": "Protocol", "model": "Model", "level": "Level", **_CELL_HEADINGS}
    frame = cells.assign(model=cells["model"].map(score_set.format_model_label))
    frame = frame[[*headings, "leaky"]].rename(columns=headings)
    formats = dict.fromkeys(_CELL_HEADINGS.values(), _PREFORMATTED)
    tables = [
        Collapsible(metric_name, [ReportTable(frame[cells["metric"] == metric], formats=formats)])
        for metric, metric_name in _METRIC_NAMES.items()
    ]
    return Collapsible("All metrics, protocols and models, with CIs", tables)


def _make_leave_one_out_table(
    score_set: ScoreSet, cells: pd.DataFrame, protocol: str, identity: str
) -> ReportTable:
    """Tabulate the mean recall and the pooled window-level metrics of a leave-one-out protocol."""
    task = score_set.task
    cells = cells[(cells["protocol"] == protocol) & (cells["level"] == "window")]
    by_metric = {metric: rows.set_index("model") for metric, rows in cells.groupby("metric")}
    recall = by_metric.pop("mean_recall")
    values = {"Mean recall ± SD": recall["mean_sd"]}
    chance = {"Mean recall ± SD": recall["chance"].iloc[0]}
    for metric, metric_name in _METRIC_NAMES.items():
        if metric in by_metric:
            values[metric_name] = by_metric[metric]["value"]
            chance[metric_name] = by_metric[metric]["chance"].iloc[0]
    model_rows = pd.DataFrame(values).rename(index=score_set.format_model_label)
    chance_row = pd.DataFrame(chance, index=["(chance)"])
    frame = pd.concat([model_rows.assign(leaky=recall["leaky"].iloc[0]), chance_row.assign(leaky=False)])

    caption = (
        f"Leave-one-{identity}-out, {format_protocol_label(task, protocol)}, per window: mean recall, and "
        f"metrics pooled over all {format_count(task.get_protocol(protocol).n_splits, 'split')}."
    )
    if max_folds := score_set.results.study.evaluation.most_folds:
        caption += f" More than {max_folds} {pluralize(identity)} are grouped into {max_folds} folds."
    return ReportTable(
        frame.reset_index(names="Model"),
        caption=caption,
        formats=dict.fromkeys(values, _PREFORMATTED),
        name=f"leave one out {score_set.name} {protocol}",
        csv_frame=score_set.scores.loc[cells.index],
        n_footer_rows=1,
    )


def _make_group_chart(score_set: ScoreSet, protocol: str, identity: str) -> Chart:
    """Plot the recall in each held-out group, ordered by class if every group has only one."""
    task, model = score_set.task, score_set.select_main_model(protocol)
    scorer = make_scorer(score_set.results, (task.name, protocol, model, score_set.calibration), "window")
    groups = compute_group_scores(scorer, identity)
    has_one_class_per_group = groups["label"].notna().all()
    groups = groups.sort_values(["label", "value"] if has_one_class_per_group else ["value"], kind="stable")

    figure = create_figure(height=3.2)
    axes = figure.subplots()
    draw_group_bars(
        axes,
        groups["value"],
        chance=1 / len(task.classes),
        leaky=is_leaky(task, protocol),
        label=format_protocol_label(task, protocol),
    )
    if has_one_class_per_group:
        _draw_class_labels(axes, groups.groupby("label", observed=True).size())
    axes.set(xlabel=f"Held-out {pluralize(identity)}", ylabel="Recall")
    figure.legend(loc="outside upper center", ncols=2)
    caption = (
        f"Recall of {model} in each of {format_count(len(groups), identity)}: {groups['value'].mean():.1%} "
        f"on average, with an SD of {100 * groups['value'].std():.1f} percentage points."
    )
    return Chart(f"groups {score_set.name} {protocol}", figure, caption)


def _draw_class_labels(axes: Axes, bar_counts: pd.Series) -> None:
    """Separate the bars of each class by a line and name the class, given the number of bars by class."""
    boundaries = bar_counts.cumsum().to_numpy() - 0.5
    axes.vlines(boundaries[:-1], 0, 1.03, color=MUTED_COLOR, linewidth=0.7)
    for (label, n_bars), boundary in zip(bar_counts.items(), boundaries, strict=True):
        max_length = int(130 * n_bars / bar_counts.sum())
        if max_length >= min(len(label), 12):
            text, rotation = truncate_label(label, max_length), 0
        else:
            text, rotation = truncate_label(label, 12), 90
        axes.text(boundary - n_bars / 2, 1.05, text, ha="center", va="bottom", size=8, rotation=rotation)
