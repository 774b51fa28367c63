"""The tables of a comparison as text, which the terminal and the page share."""

from collections.abc import Callable

import pandas as pd

from eegfold.comparison.comparison import Comparison
from eegfold.containers.metric_specs import METRIC_SPECS


def format_tables(comparison: Comparison) -> dict[str, tuple[str, pd.DataFrame]]:
    """Format the tables that have rows, as the caption and the cells of each by its attribute name."""
    spec = METRIC_SPECS[comparison.metric]
    unit = spec.label if spec.is_regression else f"percentage points of {spec.label}"

    def format_difference(value: float) -> str:
        return f"{value:+z.3g}" if spec.is_regression else f"{100 * value:+z.1f}"

    scores, differences, forest = comparison.scores, comparison.differences, comparison.forest
    score_cells = {
        "Run": scores["run"],
        **({"Data set": scores["dataset"]} if scores["dataset"].nunique() > 1 else {}),
        "Model": scores["model"],
        "Protocol": scores["protocol"].mask(scores["leaky"], scores["protocol"] + " (leaky)"),
        "Score": scores["value"].map(spec.format_value),
        "95% CI": _format_intervals(scores, spec.format_value),
        "Chance": scores["chance"].map(spec.format_value),
    }
    tables = {"scores": (f"{spec.title} of each run's headline.", pd.DataFrame(score_cells))}
    if len(differences):
        cells = {
            "Run": differences["run"],
            "Minus": differences["reference"],
            "Paired over": differences["n_groups"].astype(str) + " " + differences["groups"],
            "Difference": differences["difference"].map(format_difference),
            "95% CI": _format_intervals(differences, format_difference),
            **_format_p_values(differences),
        }
        caption = f"Paired differences in {unit}. The adjusted p-value is Holm's over all pairs."
        tables["differences"] = caption, pd.DataFrame(cells)
    if len(forest):
        cells = {
            "Contrast": forest["contrast"],
            "Runs": forest["label"],
            "Effect": forest["effect"].map(format_difference),
            "95% CI": _format_intervals(forest, format_difference),
            **_format_p_values(forest),
        }
        caption = f"Effects across data sets in {unit}. The pooled effect is a random-effects estimate."
        tables["forest"] = caption, pd.DataFrame(cells)
    return tables


def _format_intervals(table: pd.DataFrame, format_value: Callable[[float], str]) -> list[str]:
    return [
        "–" if pd.isna(low) else f"{format_value(low)} to {format_value(high)}"
        for low, high in zip(table["ci_low"], table["ci_high"], strict=True)
    ]


def _format_p_values(table: pd.DataFrame) -> dict[str, list[str]]:
    return {
        heading: ["" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}" for p in table[column]]
        for column, heading in (("p", "p"), ("p_adjusted", "Adjusted p"))
    }
