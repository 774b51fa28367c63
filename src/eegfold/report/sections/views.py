"""The blocks on the views of the model ``auto``, which open the explanation."""

from collections.abc import Iterator

import pandas as pd

from eegfold.report.blocks import Block, Chart, Collapsible, Paragraph, ReportTable
from eegfold.report.charts.views import plot_view_patterns
from eegfold.utils.text import format_list

_MIN_SHARE = 0.1
_FAMILY_DESCRIPTIONS = {
    "evoked": "evoked activity",
    "induced": "induced band power",
    "steady-state": "steady-state, narrow-band activity",
    "connectivity": "connectivity",
    "linear": "linear effects of the features",
    "non-linear": "non-linear combinations of the features",
}


def build_view_blocks(
    views: pd.DataFrame, patterns: pd.DataFrame | None, task_name: str, has_information: bool
) -> Iterator[Block]:
    """Yield what carries the score, the scalp patterns, and the table of all views.

    Parameters
    ----------
    views, patterns : DataFrame
        One task's rows of ``analyses["views"]`` and, if there are any, of ``analyses["view_patterns"]``.
    task_name : str
    has_information : bool
        Whether the headline shows an effect. If not, nothing is attributed.
    """
    if has_information and views["share"].any():
        yield Paragraph(_describe_families(views, patterns))
        if patterns is not None and (figure := plot_view_patterns(patterns)):
            caption = (
                "Forward-model scalp patterns: the class difference at the time or frequency where it is "
                "largest, averaged over subjects. For connectivity, the size of the change in each channel's "
                "coupling with all others. The locations were selected on these data, so the maps are "
                "descriptive."
            )
            yield Chart(f"view patterns {task_name}", figure, caption)
    columns = {"view": "View", "family": "Family", "share": "Share", "correlation": "Correlation alone"}
    caption = (
        "The views of auto. The share is a view's part of the variance that the model explains in its inner "
        "validation; views that hold the same information divide it. The last column is the correlation of "
        "a view's own validation predictions with the truth."
    )
    frame = views[list(columns)].rename(columns=columns)
    formats = {"Share": "{:.0%}", "Correlation alone": "{:.2f}"}
    yield Collapsible("All views", [ReportTable(frame, caption, formats, name=f"views {task_name}")])


def _describe_families(views: pd.DataFrame, patterns: pd.DataFrame | None) -> str:
    """Name the families with a notable share, and where each differs most between the classes."""
    shares = views.groupby("family")["share"].sum().sort_values(ascending=False)
    sentences = []
    for family, share in shares[shares >= _MIN_SHARE].items():
        if patterns is None:
            rows = views[(views["family"] == family) & (views["share"] >= _MIN_SHARE)]
            detail = f", led by {format_list(rows['view'], 3)}" if len(rows) and family == "linear" else ""
        else:
            rows = patterns[patterns["family"] == family]
            sizes = rows["value"].abs().groupby(rows["channel"]).max().nlargest(3)
            channels = format_list(sizes.index[sizes >= sizes.max() / 2])
            detail = f" ({'; '.join(rows['location'].unique())}; largest at {channels})"
        sentences.append(f"{share:.0%} from {_FAMILY_DESCRIPTIONS[str(family)]}{detail}")
    return f"What carries the score: {', and '.join(sentences)}."
