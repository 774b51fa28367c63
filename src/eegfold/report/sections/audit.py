"""The checks for leakage and confounds."""

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from eegfold.containers.schema import HEADLINE_METRIC
from eegfold.report.blocks import Block, Chart, Collapsible, Heading, Paragraph, ReportSection, ReportTable
from eegfold.report.charts.style import (
    CHANCE_LINE_STYLE,
    TEXT_COLOR,
    create_figure,
    get_bar_style,
    get_text_style,
    truncate_label,
)
from eegfold.report.labels import format_task_suffix, get_registry_name
from eegfold.report.tables import PERCENT_FORMAT
from eegfold.results.records import TaskRecord
from eegfold.results.results import Results, match_evaluation

TITLE = "Audit"

_PROBE_MODEL = "stimulus-probe"
_PROBE_PROTOCOL_LABELS = {
    "subject": "Cross-subject,\nshared stimuli",
    "subject-stimulus": "Cross-subject,\ncross-stimulus",
}


def build_section(results: Results) -> ReportSection | None:
    """Build the stimulus probe's chart and the table of checks, or return None if no audit ran."""
    if (checks := results.analyses.get("audit")) is None:
        return None
    all_probe_scores = results.analyses.get("stimulus_probe", pd.DataFrame({"task": []}))
    blocks: list[Block] = []
    for task in results.record.tasks:
        suffix = format_task_suffix(results, task)
        probe_scores = all_probe_scores[all_probe_scores["task"] == task.name]
        if not probe_scores.empty:
            blocks += [
                Heading(f"Stimulus confound{suffix}"),
                Paragraph(_describe_probe_scores(probe_scores)),
                _make_probe_chart(results, task, probe_scores),
            ]
        blocks += _make_check_tables(checks[checks["task"] == task.name], task, f"Checks{suffix}")
    return ReportSection(TITLE, blocks)


def _describe_probe_scores(probe_scores: pd.DataFrame) -> str:
    """Explain the stimulus probe, and interpret the gap between its scores on shared and held-out stimuli."""
    scores = probe_scores.set_index("protocol")["value"]
    text = (
        "The subjects were shown the same stimuli. The stimulus probe averages the training subjects into "
        "one template per stimulus, and gives a test trial the label of the nearest template. It is never "
        f"fitted to the classes. Its cross-subject score is {scores['subject']:.1%}"
    )
    if "subject-stimulus" not in scores:
        return f"{text}. There are too few stimuli for cross-stimulus cross-validation."
    text += f", and {scores['subject-stimulus']:.1%} if the stimuli are held out as well. "
    if not probe_scores["gap"].any():
        return text + "There is no clear sign that recognising the stimulus raises the scores."
    gap = 100 * (scores["subject"] - scores["subject-stimulus"])
    return text + (
        f"The gap of {gap:.0f} points comes from recognising the stimulus, through stimulus-locked activity "
        "that need not be neural. Any model that is tested on stimuli from its training set can use this "
        "activity, so only the subject-stimulus score measures decoding of the class."
    )


def _make_probe_chart(results: Results, task: TaskRecord, probe_scores: pd.DataFrame) -> Chart:
    """Plot the scores of the probe and of the headline model on shared and on held-out stimuli."""
    protocols = list(probe_scores["protocol"])
    scores_by_model = {_PROBE_MODEL: probe_scores} | _select_headline_scores(results, task, protocols)
    # The probe is evaluated under both protocols even if the run's models are not.
    is_leaky_protocol = {"subject": "stimulus" in task.label_levels, "subject-stimulus": False}
    is_leaky_protocol |= {record.protocol: bool(record.leaks) for record in task.protocols}

    figure = create_figure(height=1.3 + 0.55 * len(scores_by_model))
    axes = figure.subplots()
    for index, (model, scores) in enumerate(scores_by_model.items()):
        offset = (index - (len(scores_by_model) - 1) / 2) / 3
        y = scores["protocol"].map(protocols.index).to_numpy(float) + offset
        leaky_mask = scores["protocol"].map(is_leaky_protocol).to_numpy(bool)
        for leaky in np.unique(leaky_mask):
            label = f"{truncate_label(model)}, leaky" if leaky else truncate_label(model)
            mask = leaky_mask == leaky
            style = get_bar_style(leaky, baseline=model == _PROBE_MODEL)
            axes.barh(y[mask], scores["value"][mask], 0.3, label=label, **style)
        axes.hlines(y, scores["ci_low"], scores["ci_high"], color=TEXT_COLOR, linewidth=1)
        for bar in scores.assign(y=y, leaky=leaky_mask).itertuples():
            x = max(bar.value, bar.ci_high) + 0.008
            axes.text(x, bar.y, f"{bar.value:.1%}", va="center", **get_text_style(bar.leaky))
    axes.axvline(probe_scores["chance"].iloc[0], label="chance", **CHANCE_LINE_STYLE)
    axes.set_yticks(range(len(protocols)), [_PROBE_PROTOCOL_LABELS[name] for name in protocols])
    axes.set(xlim=(0, 1.08), ylim=(len(protocols) - 0.5, -0.5), xlabel="Balanced accuracy per trial")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right center")

    trial_counts = " and ".join(f"{n_trials:,}" for n_trials in probe_scores["trials"].unique())
    caption = f"Error bars are 95% CIs. The probe is a baseline, and was tested on {trial_counts} trials."
    return Chart(f"stimulus probe {task.name}", figure, caption)


def _select_headline_scores(
    results: Results, task: TaskRecord, protocols: list[str]
) -> dict[str, pd.DataFrame]:
    """Map the headline model to its trial-level scores under ``protocols``, unless it is the probe."""
    headline, scores = task.headline, results.scores
    if headline is None or get_registry_name(results, headline.model) == _PROBE_MODEL:
        return {}
    keys = [(task.name, protocol, headline.model, headline.calibration) for protocol in protocols]
    is_selected = np.logical_or.reduce([match_evaluation(scores, key) for key in keys])
    selected = scores[is_selected & (scores["level"] == "trial") & (scores["metric"] == HEADLINE_METRIC)]
    return {} if selected.empty else {headline.model: selected}


def _make_check_tables(checks: pd.DataFrame, task: TaskRecord, title: str) -> list[Block]:
    """Make a table of the checks that ran, and a collapsed one of those that were skipped."""
    is_skipped = checks["outcome"] == "not checked"
    checks = checks.drop(columns="task").rename(columns=str.capitalize)
    caption = (
        f"{title}. The checks use the splits of the headline protocol. The score of a fingerprint check is "
        "the accuracy with which the features identify the group; the other scores are balanced accuracies "
        "for the label. The significance level is 0.001, so a small study can miss a confound."
    )
    formats = dict.fromkeys(("Score", "Chance"), PERCENT_FORMAT)
    blocks: list[Block] = [ReportTable(checks[~is_skipped], caption, formats, name=f"audit {task.name}")]
    if is_skipped.any():
        reasons = checks.loc[is_skipped, ["Check", "Note"]].rename(columns={"Note": "Reason"})
        blocks.append(Collapsible(f"Not checked ({len(reasons)})", [ReportTable(reasons)]))
    return blocks
