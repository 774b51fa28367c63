"""Permutation tests, model comparisons, feature-wise tests and hyperparameter sensitivity."""

from collections.abc import Iterator

import pandas as pd

from eegfold.containers.metric_specs import METRIC_SPECS, REGRESSION_METRICS, format_level
from eegfold.report.blocks import (
    Block,
    CellFormat,
    Chart,
    Collapsible,
    Heading,
    Paragraph,
    ReportSection,
    ReportTable,
)
from eegfold.report.charts.statistics import plot_effect_sizes, plot_null_distributions
from eegfold.report.labels import format_protocol_label, format_task_suffix, is_leaky
from eegfold.report.selection import get_scored_tasks, get_tests
from eegfold.report.tables import PERCENT_FORMAT, format_p_value, format_percentage_points
from eegfold.results.records import TaskRecord
from eegfold.results.results import Results
from eegfold.utils.options import format_option
from eegfold.utils.text import format_count, pluralize

TITLE = "Statistics"

_MAX_LISTED_FEATURES = 15
_MIN_SUBJECTS_FOR_MAIN_TEST = 5
_P_VALUE_FORMATS: dict[str, CellFormat] = {"p": format_p_value, "Adjusted p": format_p_value}
_T_TEST_NAMES = {"paired": "Paired t-tests", "student": "Student's t-tests", "welch": "Welch's t-tests"}


def build_section(results: Results) -> ReportSection | None:
    """Build each statistical analysis that is stored in ``results``, or return None if there is none."""
    blocks: list[Block] = []
    for task, _ in get_scored_tasks(results):
        tables = _select_task_tables(results, task)
        suffix = format_task_suffix(results, task)
        if "tests" in tables:
            blocks.append(Heading(f"Significance against chance{suffix}"))
            blocks += _build_permutation_blocks(task, tables["tests"], tables.get("null_scores"))
        if "model_differences" in tables:
            blocks.append(Heading(f"Model comparison{suffix}"))
            blocks.append(_make_differences_table(task, tables["model_differences"]))
            if tables["model_ranks"]["protocol"].nunique() > 1:
                blocks.append(_make_ranks_table(task, tables["model_ranks"]))
        if "feature_tests" in tables:
            blocks.append(Heading(f"Feature-wise tests{suffix}"))
            blocks += _build_feature_test_blocks(task, tables["feature_tests"])
        if "sensitivity" in tables:
            blocks.append(Heading(f"Hyperparameter sensitivity{suffix}"))
            blocks.append(_make_sensitivity_table(task, tables["sensitivity"]))
    return ReportSection(TITLE, blocks) if blocks else None


def _select_task_tables(results: Results, task: TaskRecord) -> dict[str, pd.DataFrame]:
    """Select the rows of ``task`` from the analyses and the permutation tests, omitting empty tables."""
    tables, tests = {}, get_tests(results)
    for name, table in (results.analyses | {"tests": tests[tests["p"].notna()]}).items():
        if "task" in table and (is_task_row := table["task"] == task.name).any():
            tables[name] = table[is_task_row]
    return tables


def _build_permutation_blocks(
    task: TaskRecord, tests: pd.DataFrame, null_scores: pd.DataFrame | None
) -> Iterator[Block]:
    """Yield the table of the permutation tests and the chart of their null distributions."""
    tests = tests.assign(leaky=[is_leaky(task, protocol) for protocol in tests["protocol"]])
    tests["label"] = tests["model"].where(~tests["method"].isin(["nested", "search"]), "nested selection")
    frame = pd.DataFrame(
        {
            "Model": tests["label"].where(~tests["headline"], tests["label"] + " (headline)"),
            "Protocol": tests["protocol"],
            "Metric": tests["metric"].map(lambda name: METRIC_SPECS[name].label)
            + " "
            + tests["level"].map(format_level),
            "Permutations": tests["permutations"],
            "Observed": tests["observed"],
            "Null mean": tests["null_mean"],
            "p": tests["p"],
            "Adjusted p": tests["p_adjusted"],
            "leaky": tests["leaky"],
        }
    )
    caption = (
        f"Permutation tests, with the {'labels' if task.target is None else 'values'} of the "
        f"{pluralize(tests['unit'].iloc[0])} permuted. The adjusted p-value accounts for the number of tasks "
        "and, except in the headline's test, for selection among the tested models."
    )
    if (tests["method"] == "surrogate").any():
        caption += (
            " Here, ridge is an unweighted ridge classifier that is fitted only for this test, so its score "
            f"appears in no other table; {format_option('permutations')} tests the run's own models."
        )
    formats = (
        dict.fromkeys(["Observed", "Null mean"], METRIC_SPECS[tests["metric"].iloc[0]].format_value)
        | _P_VALUE_FORMATS
    )
    yield ReportTable(frame, caption, formats, name=f"permutations {task.name}")
    if null_scores is not None:
        caption = "Null distribution from permuted labels (grey) and the observed score (line)."
        yield Chart(f"permutations {task.name}", plot_null_distributions(tests, null_scores), caption)


def _make_differences_table(task: TaskRecord, differences: pd.DataFrame) -> ReportTable:
    """Tabulate the paired differences between the headline's model and each other model."""
    best_model, protocol, level, metric = differences[["best", "protocol", "level", "metric"]].iloc[0]
    groups = " and ".join(map(pluralize, task.get_protocol(protocol).independent_groups))
    difference_columns = {
        f"{best_model} minus model": differences["difference"],
        "95% CI lower": differences["ci_low"],
        "95% CI upper": differences["ci_high"],
    }
    spec = METRIC_SPECS[metric]
    format_difference = spec.format_value if spec.is_regression else format_percentage_points
    is_fixed = task.headline and task.headline.n_candidates == 1
    family = "these comparisons" if is_fixed else "all pairs of models"
    is_significant = differences["p_adjusted"] <= 0.05
    columns = {
        "Model": differences["model"],
        **difference_columns,
        "Adjusted p": differences["p_adjusted"],
        "Result": is_significant.map({True: "significantly worse", False: "not significant"}).mask(
            is_significant & (spec.sign * differences["difference"] < 0), "significantly better"
        ),
    }
    return ReportTable(
        pd.DataFrame(columns),
        caption=(
            f"Differences from {best_model}. They are "
            f"{'in' if spec.is_regression else 'percentage points of'} {spec.label} {format_level(level)} "
            f"under {format_protocol_label(task, protocol)}, paired over {groups}. The 95% CIs and p-values "
            f"are Bonferroni-adjusted for {family}."
        ),
        formats={**dict.fromkeys(difference_columns, format_difference), **_P_VALUE_FORMATS},
        leaky_columns=list(difference_columns) if is_leaky(task, protocol) else [],
        name=f"model differences {task.name}",
    )


def _make_ranks_table(task: TaskRecord, ranks: pd.DataFrame) -> ReportTable:
    """Tabulate the rank of each model by protocol, sorted by the strictest protocol."""
    protocols = list(ranks["protocol"].unique())
    frame = ranks.pivot(index="model", columns="protocol", values="rank")[protocols]
    frame = frame.sort_values(protocols[::-1]).rename_axis(index="Model", columns=None)
    return ReportTable(
        frame.reset_index(),
        caption=(
            "Model ranks, from the least to the most strict protocol. A model whose rank worsens under "
            "stricter protocols may rely on information that the less strict ones leak."
        ),
        formats=dict.fromkeys(protocols, "{:.0f}"),
        leaky_columns=list(ranks.loc[ranks["leaky"], "protocol"].unique()),
        name=f"model ranks {task.name}",
    )


def _build_feature_test_blocks(task: TaskRecord, tests: pd.DataFrame) -> Iterator[Block]:
    """Yield the tests at the level where the labels were assigned, followed by the others, collapsed.

    Tests at any other level can be pseudoreplicated: they count one labelled group several times.
    """
    tests_by_identity = dict(iter(tests.groupby("unit", sort=False)))
    coarse_levels = [identity for identity in task.label_levels if identity != "trial"]
    label_level = min(coarse_levels, key=lambda identity: task.counts[identity], default=None)
    if label_level:
        main_identity = label_level
    elif task.counts.get("subject", 0) >= _MIN_SUBJECTS_FOR_MAIN_TEST and "subject" in tests_by_identity:
        main_identity = "subject"
    else:
        main_identity = "trial"

    for identity in sorted(tests_by_identity, key=lambda identity: identity != main_identity):
        blocks = list(_build_t_test_blocks(task, identity, tests_by_identity[identity]))
        if identity == main_identity:
            yield from blocks
            continue
        if label_level and (identity == "trial" or label_level in ("stimulus", "dataset")):
            warning = (
                f"Each {label_level} has one label, so {pluralize(identity)} are not independent evidence of "
                "a difference between the classes. These p-values also reflect differences between "
                f"individual {pluralize(label_level)}, and are too small."
            )
            blocks.insert(0, Paragraph(warning, "warning"))
        yield Collapsible(f"Feature tests on {identity} means", blocks)


def _build_t_test_blocks(task: TaskRecord, identity: str, tests: pd.DataFrame) -> Iterator[Block]:
    """Yield the effect size map, if the features have channels and bands, and the smallest p-values."""
    test_type, label, versus = tests[["test", "label", "versus"]].iloc[0]
    effect_name = "Cohen's dz" if test_type == "paired" else "Hedges' g"
    contrast = "each class versus the rest" if pd.isna(versus) else f"{label} versus {versus}"
    n_significant = (tests["p_adjusted"] <= 0.05).sum()
    summary = (
        f"{_T_TEST_NAMES[test_type]} on {identity} means, {contrast}: {n_significant:,} of "
        f"{format_count(len(tests), 'test')} are significant at a false discovery rate of 5% "
        "(Benjamini–Hochberg)."
    )
    headings = {
        "feature": "Feature",
        "label": "Class",
        "mean": "Mean",
        "mean_versus": "Mean of the others",
        "effect": effect_name,
        "t": "t",
        "df": "df",
        "p": "p",
        "p_adjusted": "Adjusted p",
    }
    name = f"feature tests {identity} {task.name}"
    table = ReportTable(
        tests.nsmallest(_MAX_LISTED_FEATURES, "p")[list(headings)].rename(columns=headings),
        caption=f"Feature tests with the smallest p-values. {summary}",
        formats={effect_name: "{:.2f}", "t": "{:.2f}", "df": "{:,.1f}"} | _P_VALUE_FORMATS,
        name=name,
    )
    if figure := plot_effect_sizes(tests, effect_name):
        yield Chart(name, figure, f"{summary} Dots mark them." if n_significant else summary)
        yield Collapsible("Smallest p-values", [table])
    else:
        yield table


def _make_sensitivity_table(task: TaskRecord, scores: pd.DataFrame) -> ReportTable:
    """Tabulate the scores of each hyperparameter setting."""
    metric_names = {"balanced_accuracy": "Balanced accuracy", "accuracy": "Accuracy", "f1_macro": "Macro F1"}
    if task.target is not None:
        metric_names = {metric: METRIC_SPECS[metric].title for metric in REGRESSION_METRICS}
    protocol = scores["protocol"].iloc[0]
    scores = scores.drop_duplicates(["model", "setting", "level"]).set_index(["model", "setting"])
    columns = {
        f"{metric_name} {format_level(level)}": level_scores[metric]
        for level, level_scores in scores.groupby("level")
        for metric, metric_name in metric_names.items()
    }
    return ReportTable(
        pd.DataFrame(columns).rename_axis(["Model", "Setting"]).reset_index(),
        caption=(
            f"Sensitivity to hyperparameters under {format_protocol_label(task, protocol)}. This is not a "
            "score to report: every setting was evaluated on the test folds, so the maximum is biased "
            "upwards. For nested tuning, use models.tune."
        ),
        formats=dict.fromkeys(columns, PERCENT_FORMAT if task.target is None else "{:.4g}"),
        leaky_columns=list(columns) if is_leaky(task, protocol) else [],
        name=f"sensitivity {task.name}",
    )
