"""The headline's predictions of a finished run, and the grouping of runs by their data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.containers.schema import IDENTITIES, TARGET_COLUMN
from eegfold.containers.windows import has_complete_column
from eegfold.metrics.scorer import SamplingDesign
from eegfold.model_selection.protocols import find_protocol
from eegfold.results.records import Headline, TaskRecord
from eegfold.results.results import Results, match_evaluation
from eegfold.results.verdict import describe_leakage
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

_KEY_COLUMNS = {"trial": ["subject", "trial"], "stimulus": ["stimulus"], "subject": ["dataset", "subject"]}


@dataclass(frozen=True, eq=False)
class ComparedRun:
    """One task of a run, with the predictions behind its headline.

    Attributes
    ----------
    name : str
    task : TaskRecord
    headline : Headline
    predictions : DataFrame
    input_hashes : frozenset of str
    has_recordings : bool
        False for precomputed features.
    is_optimistic : bool
        Whether the predictions are those of a model that was selected on its test scores.
    """

    name: str
    task: TaskRecord
    headline: Headline
    predictions: pd.DataFrame
    input_hashes: frozenset[str]
    has_recordings: bool
    is_optimistic: bool

    @classmethod
    def from_results(cls, name: str, results: Results, task_name: str | None) -> Self:
        """Select the task ``task_name``, or the first. Raise ``InputError`` if it has no score."""
        try:
            task = results.get_task(task_name)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        if (headline := task.headline) is None:
            raise InputError(f"{name} has no score, because no model could be fitted. Leave it out.")
        key = task.name, headline.protocol, headline.model, headline.calibration
        table = results.analyses.get("headline_predictions")
        is_stored = table is not None and bool(match_evaluation(table, key).any())
        table = table if table is not None and is_stored else results.predictions
        predictions = table[match_evaluation(table, key)].astype(dict.fromkeys(IDENTITIES, "category"))
        if predictions.empty:
            raise InputError(f"{name} lacks the predictions of its headline. Run the study again.")
        if task.classes:
            predictions["label"] = predictions["label"].cat.set_categories(list(task.classes))
        return cls(
            name=name,
            task=task,
            headline=headline,
            predictions=predictions.reset_index(drop=True),
            input_hashes=frozenset(results.record.input_hashes.values()),
            has_recordings=bool(results.quality),
            is_optimistic=headline.n_candidates > 1 and not is_stored,
        )

    @property
    def sampling(self) -> SamplingDesign:
        """The design on which its confidence intervals rest."""
        return SamplingDesign(
            independent_groups=self.task.get_protocol(self.headline.protocol).independent_groups,
            per_subject=find_protocol(self.headline.protocol).per_subject,
            tested_fraction=min(len(self.predictions) / self.task.counts["window"], 1),
        )

    def make_keys(self, identities: Sequence[str]) -> pd.MultiIndex:
        """Identify the group of each row by names, which unlike codes are the same in another run."""
        columns = [
            column
            for identity in identities
            for column in _KEY_COLUMNS.get(identity, ["dataset", "subject", "session", identity])
        ]
        return pd.MultiIndex.from_frame(
            self.predictions[list(dict.fromkeys(columns))].astype("str").fillna("")
        )

    @cached_property
    def labels(self) -> pd.Series:
        """The label of each trial by its key; without trials, each distinct label of a subject."""
        labels = self.predictions["label" if self.task.classes else TARGET_COLUMN].astype("str")
        keys = self.make_keys(["trial"])
        if not has_complete_column(self.predictions, "trial"):
            keys = pd.MultiIndex.from_arrays([keys.get_level_values("subject"), labels.rename("trial")])
        return labels.set_axis(keys)[~keys.duplicated()]

    def report_limitations(self) -> list[Finding]:
        """Report what makes the run's score unfit for a comparison."""
        messages = {}
        if leakage := describe_leakage(self.task.get_protocol(self.headline.protocol)):
            messages["leaky_run"] = f"its score is leaky: {leakage}."
        if self.task.blocking_reasons:
            messages["confounded_run"] = "its audit rules out a conclusion about the classes; see its report."
        if self.is_optimistic:
            messages["selected_model"] = (
                f"it stores only the predictions of {self.headline.model}, which was chosen among "
                f"{self.headline.n_candidates} models by its test score, so they are optimistic."
            )
        return [
            Finding("comparison", "warning", f"{self.name}: {text}", code=code)
            for code, text in messages.items()
        ]


def group_by_dataset(runs: Sequence[ComparedRun]) -> tuple[list[list[ComparedRun]], list[Finding]]:
    """Group the runs that share input files, and then the others whose trials and labels agree.

    Recordings in different files are different data, even if their subjects and trials are named alike.
    """
    groups: list[list[ComparedRun]] = []
    for run in runs:
        matches = (group for group in groups if any(run.input_hashes & other.input_hashes for other in group))
        if group := next(matches, None):
            group.append(run)
        else:
            groups.append([run])
    merged = []
    for group in [group for group in groups if len(group) == 1]:
        if len(group) == 1 and (
            match := next(
                (other for other in groups if other is not group and _agree(group[0], other[0])), None
            )
        ):
            match.append(group.pop())
            groups.remove(group)
            merged.append(match)
    groups = sorted(
        (sorted(group, key=runs.index) for group in groups), key=lambda group: runs.index(group[0])
    )
    return groups, [
        _report_merged_runs(group) for group in groups if any(group[0] in match for match in merged)
    ]


def _report_merged_runs(runs: list[ComparedRun]) -> Finding:
    message = (
        f"{format_list(run.name for run in runs)} have the same trials and labels, so they are paired "
        "without a common input file. If their data differ, name each run's data set with "
        f"{format_option('datasets')}."
    )
    has_files = any(run.input_hashes for run in runs)
    return Finding("comparison", "warning" if has_files else "info", message, code="paired_by_trials")


def _agree(first: ComparedRun, second: ComparedRun) -> bool:
    if all(run.has_recordings and run.input_hashes for run in (first, second)):
        return False
    common = first.labels.index.intersection(second.labels.index)
    is_large = 2 * len(common) > min(len(first.labels), len(second.labels))
    return is_large and bool((first.labels.loc[common] == second.labels.loc[common]).all())
