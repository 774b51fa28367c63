"""Scores of individual subjects, trials or other groups, drawn as one bar per group."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from eegfold.containers.windows import encode_groups
from eegfold.metrics.classification import compute_balanced_accuracy
from eegfold.metrics.scorer import Scorer
from eegfold.report.charts.style import (
    CHANCE_LINE_STYLE,
    compute_score_ticks,
    get_bar_style,
    set_percent_ticks,
    truncate_label,
)
from eegfold.utils.grouping import find_first_indices

_MAX_LABELED_BARS = 40
_MAX_SEPARATED_BARS = 130
_DEFAULT_PARENT_IDENTITIES = ("session", "subject", "dataset")
_PARENT_IDENTITIES = {"subject": ("dataset",), "trial": (), "stimulus": (), "dataset": ()}
"""The coarser identities within which names can repeat; for example, every subject has a session 1."""


def compute_group_scores(scorer: Scorer, identity: str) -> pd.DataFrame:
    """Compute the balanced accuracy of each group.

    Parameters
    ----------
    scorer : Scorer
        The predictions of one evaluation.
    identity : str
        The metadata column that defines the groups, such as ``"subject"``.

    Returns
    -------
    pandas.DataFrame
        One row per group, indexed by its name, with the columns ``n_samples``, ``value`` (the balanced
        accuracy) and ``label`` (the group's class, or missing if it has several).
    """
    group_codes = encode_groups(scorer.metadata, identity)
    true_positives, support, predicted_counts = scorer.count_outcomes(group_codes)
    group_metadata = scorer.metadata.iloc[find_first_indices(group_codes)]
    names = group_metadata[identity].astype("str")
    for parent in _PARENT_IDENTITIES.get(identity, _DEFAULT_PARENT_IDENTITIES):
        if parent != identity and group_metadata[parent].nunique() > 1 and names.duplicated().any():
            names = group_metadata[parent].astype("str").fillna("") + "/" + names
    columns = {
        "n_samples": support.sum(axis=1),
        "value": compute_balanced_accuracy(true_positives, support, predicted_counts),
        "label": group_metadata["label"].array,
    }
    scores = pd.DataFrame(columns, index=names.to_numpy())
    has_one_class = (support > 0).sum(axis=1) == 1
    return scores.assign(label=scores["label"].where(has_one_class))


def draw_group_bars(
    axes: Axes, scores: pd.Series, *, chance: float, leaky: bool, label: str, max_score: float = 1
) -> None:
    """Draw one bar per group. All bars form one polygon, which keeps the SVG small for thousands of groups.

    Parameters
    ----------
    axes : matplotlib.axes.Axes
        The axes to draw on.
    scores : pandas.Series
        The scores as fractions, in drawing order, indexed by group name.
    chance : float
        The chance level.
    leaky : bool
        Whether to mark the scores as leaky.
    label : str
        The legend entry.
    max_score : float
        The highest score that the y axis must show.
    """
    n_groups = len(scores)
    if n_groups <= _MAX_SEPARATED_BARS:
        edges = np.add.outer(np.arange(n_groups, dtype=float), [-0.38, 0.38])
        heights = np.outer(scores, [1, 0])
    else:
        edges, heights = np.arange(n_groups + 1) - 0.5, np.append(scores, 0)
    axes.fill_between(edges.ravel(), heights.ravel(), step="post", label=label, **get_bar_style(leaky))
    axes.axhline(chance, label="chance", **CHANCE_LINE_STYLE)
    names = [truncate_label(name, 16) for name in scores.index] if n_groups <= _MAX_LABELED_BARS else []
    fits_horizontally = sum(len(name) + 2 for name in names) < 100
    axes.set_xticks(range(len(names)), names, rotation=0 if fits_horizontally else 90, fontsize=8)
    margin = 0.7 + max(0, 8 - n_groups) / 2
    axes.set(xlim=(-margin, n_groups - 1 + margin), ylim=(0, 1.03 * compute_score_ticks(max_score)[-1]))
    set_percent_ticks(axes.yaxis, max_score)
