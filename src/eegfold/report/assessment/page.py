"""Rendering of one person's assessment as an HTML page that needs no network and runs no script."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from eegfold.containers.schema import SCORE_PREFIX, UNDECIDED
from eegfold.report.assessment.items import (
    DOMAIN_COLUMN,
    FAMILIAR,
    OTHER_DOMAIN,
    UNFAMILIAR,
    estimate_fraction,
    estimate_mean,
)
from eegfold.utils.text import escape_control_characters, format_count, format_list, make_natural_sort_key

PAGE_MARKER = '<meta name="generator" content="eegfold assessment">'
"""Identifies a page that may be overwritten. It is within the first kilobyte."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Assessment:
    """The content of one person's page. All strings are plain text.

    Attributes
    ----------
    person : str
    items : DataFrame
        From `combine_class_items` or `combine_regression_items`.
    outcomes : sequence of str
        The outcomes of a classifier; empty for regression.
    target : str or None
        The quantity that a regression model predicts.
    is_calibrated : bool
        Whether the scores are probabilities, and the decisions come from prediction sets.
    coverage : float
        The fraction of trials whose true class remained possible in validation.
    objection : str or None
        Why the model or the signal supports no conclusion, if so.
    warnings : sequence of str
        Problems with this person's data or with the model.
    accuracy, quality : sequence of str
        Sentences on the model's validation, and on this person's signal.
    is_simulated : bool
    """

    person: str
    items: pd.DataFrame
    outcomes: Sequence[str]
    target: str | None
    is_calibrated: bool
    coverage: float
    objection: str | None
    warnings: Sequence[str]
    accuracy: Sequence[str]
    quality: Sequence[str]
    is_simulated: bool


def render_assessment(assessment: Assessment) -> str:
    """Render ``assessment`` as a complete HTML document."""
    items, outcomes = assessment.items, assessment.outcomes
    # With two outcomes, one probability describes both.
    focus = None
    if len(outcomes) == 2:
        focus = FAMILIAR if set(outcomes) == {FAMILIAR, UNFAMILIAR} else outcomes[0]
    has_domains = items[DOMAIN_COLUMN].notna().any()
    domain_names = items[DOMAIN_COLUMN].fillna(OTHER_DOMAIN if has_domains else "All items")
    domains = []
    for name in sorted(domain_names.unique(), key=make_natural_sort_key):
        table = items[domain_names == name]
        rows = table.to_dict("records")
        rows.sort(key=lambda row: make_natural_sort_key(row["item"]))
        if outcomes:
            summary = _summarize_classes(table, [focus] if focus else outcomes, assessment.coverage)
            cells = [_format_class_item(row, outcomes, focus, assessment.is_calibrated) for row in rows]
        else:
            summary, cells = _summarize_values(table), [_format_value_item(row) for row in rows]
        domains.append({"name": name, "rows": cells, **summary})
    html = _load_template().render(
        page=assessment,
        marker=PAGE_MARKER,
        domains=domains,
        focus=focus,
        has_labels=bool(outcomes) and items["label"].notna().any(),
    )
    return escape_control_characters(html)


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("eegfold.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("assessment.html")


def _format_probability(value: float) -> str:
    """Round to a whole percentage, but never to certainty."""
    return ">99%" if value >= 0.995 else "<1%" if value <= 0.005 else f"{value:.0%}"


def _summarize_classes(items: pd.DataFrame, outcomes: Sequence[str], coverage: float) -> dict[str, Any]:
    """Estimate the fraction of each of ``outcomes`` in one domain, and count its decisions."""
    scored = items.dropna(subset="decision")
    estimates = []
    for outcome in outcomes if len(scored) else ():
        value, low, high = estimate_fraction(scored, outcome, coverage)
        estimates.append(
            {
                "value": f"{value:.0%}",
                "name": outcome,
                "interval": f"95% CI {low:.0%} to {high:.0%}",
                "bar": (100 * value, 100 * low, 100 * high),
            }
        )
    counts = items["decision"].fillna("not scored").value_counts()
    decisions = format_list((f"{count:,} {name}" for name, count in counts.items()), 12)
    return {"estimates": estimates, "counts": f"{format_count(len(items), 'item')}: {decisions}"}


def _summarize_values(items: pd.DataFrame) -> dict[str, Any]:
    """Estimate the mean prediction in one domain."""
    values = items["predicted"].dropna()
    estimates = []
    if len(values):
        value, low, high = estimate_mean(values)
        interval = f"95% CI over items {low:.4g} to {high:.4g}" if len(values) > 1 else ""
        estimates.append({"value": f"{value:.4g}", "name": "on average", "interval": interval, "bar": None})
    return {"estimates": estimates, "counts": f"{len(values):,} of {format_count(len(items), 'item')} scored"}


def _format_class_item(
    row: dict[Any, Any], outcomes: Sequence[str], focus: str | None, is_calibrated: bool
) -> dict[str, Any]:
    """Format one item's probability of ``focus``, or else of its most probable outcome, and its decision."""
    cells = {"item": row["item"], "label": "" if pd.isna(row["label"]) else row["label"]}
    if pd.isna(row["decision"]):
        return cells | {"value": "–", "bar": None, "decision": "not scored", "style": "open"}
    outcome = focus or max(outcomes, key=lambda name: row[SCORE_PREFIX + name])
    score, decision = row[SCORE_PREFIX + outcome], row["decision"]
    style = (
        "open" if decision == UNDECIDED or not is_calibrated else "focus" if decision == outcome else "other"
    )
    possible = [name for name in outcomes if row[f"possible_{name}"]]
    if decision == UNDECIDED and len(possible) < len(outcomes):
        decision += f" ({format_list(possible, 3)})"
    value = _format_probability(score) + ("" if focus else f" {outcome}")
    return cells | {"value": value, "bar": 100 * score, "decision": decision, "style": style}


def _format_value_item(row: dict[Any, Any]) -> dict[str, Any]:
    """Format one item's predicted value, and its prediction interval if it has one."""
    is_scored = pd.notna(row["predicted"])
    interval = "–" if is_scored else "not scored"
    if pd.notna(row.get("interval_low")):
        interval = f"{row['interval_low']:.4g} to {row['interval_high']:.4g}"
    value = f"{row['predicted']:.4g}" if is_scored else "–"
    return {"item": row["item"], "value": value, "bar": None, "decision": interval, "style": "open"}
