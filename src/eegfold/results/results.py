"""The object that ``run`` and ``load_results`` return."""

from dataclasses import dataclass, field
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.metric_specs import METRIC_SPECS, get_default_metric
from eegfold.containers.quality import RecordingQuality
from eegfold.containers.schema import EVALUATION_COLUMNS, EvaluationKey
from eegfold.results.records import Headline, RunRecord, TaskRecord
from eegfold.results.verdict import format_verdict
from eegfold.utils.errors import make_unknown_name_error


def match_evaluation(table: pd.DataFrame, key: EvaluationKey) -> NDArray[np.bool_]:
    """Return the mask of the rows of ``table`` whose ``EVALUATION_COLUMNS`` equal ``key``."""
    masks = [table[column] == value for column, value in zip(EVALUATION_COLUMNS, key, strict=True)]
    return np.logical_and.reduce(masks)


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The results of a run: everything that a result directory holds.

    Attributes
    ----------
    study : Study
        Every setting, as resolved for the data.
    record : RunRecord
        The tasks, protocols, models, library versions and timings.
    scores : DataFrame
        One row per evaluation, level and metric, with the columns of ``scores.csv``. Scores are fractions.
    predictions : DataFrame
        One row per test window of each evaluation, with its metadata, ``predicted`` and ``score_CLASS``.
        For regression: ``target_value``, ``predicted`` and ``baseline``, the training mean.
    tests : DataFrame
        One row per permutation test, with the columns of ``tests.csv``.
    findings : list of Finding
        The most severe first.
    quality : list of RecordingQuality
        The preprocessing record of each recording.
    analyses : dict of str to DataFrame
        Further tables by name, such as ``importance``.
    directory : Path or None
        The result directory, if there is one.
    """

    study: Study
    record: RunRecord
    scores: pd.DataFrame
    predictions: pd.DataFrame
    tests: pd.DataFrame
    findings: list[Finding]
    quality: list[RecordingQuality] = field(default_factory=list)
    analyses: dict[str, pd.DataFrame] = field(default_factory=dict)
    directory: Path | None = None

    @property
    def headline(self) -> Headline | None:
        """The score to report for the first task. None if only baseline models could be fitted."""
        headline = self.record.tasks[0].headline
        return None if headline and headline.is_baseline else headline

    @property
    def verdict(self) -> str:
        """The result in words, with one line for each task and for each model that failed."""
        tasks = self.record.tasks
        if len(tasks) == 1:
            lines = [format_verdict(tasks[0])]
        else:
            lines = [f"{task.name}: {format_verdict(task)}" for task in tasks]
        return "\n".join([*lines, *self.failed])

    @property
    def failed(self) -> list[str]:
        """One sentence for each model that failed, with the cause."""
        causes = dict.fromkeys((failure.model, failure.error) for failure in self.record.failures)
        return [f"Model {model} failed, and the other results are kept: {error}" for model, error in causes]

    def ladder(self, task: str | None = None, calibration: str | None = None) -> pd.DataFrame:
        """Tabulate the score of every model under every protocol.

        Parameters
        ----------
        task : str, optional
            By default, the first task.
        calibration : str, optional
            By default, the headline's calibration.

        Returns
        -------
        DataFrame of shape (n_protocols, n_models)
            Scores as fractions, in the headline's metric and level, from the least strict protocol to the
            strictest.

        Raises
        ------
        InputError
            If the run has no such task or calibration.
        """
        record = self.get_task(task)
        scores = self.scores[self.scores["task"] == record.name]
        if headline := record.headline:
            calibration = calibration or headline.calibration
            if calibration not in (calibrations := list(scores["calibration"].unique())):
                raise make_unknown_name_error("calibration", calibration, calibrations)
            scores = scores[
                (scores["metric"] == headline.metric)
                & (scores["level"] == headline.level)
                & (scores["calibration"] == calibration)
            ]
        table = scores.pivot(index="protocol", columns="model", values="value")
        return table.reindex(index=scores["protocol"].unique(), columns=scores["model"].unique())

    def get_task(self, name: str | None = None) -> TaskRecord:
        """Look up the record of a task.

        Parameters
        ----------
        name : str, optional
            By default, the first task.

        Returns
        -------
        TaskRecord

        Raises
        ------
        InputError
            If the run has no such task.
        """
        tasks = {task.name: task for task in self.record.tasks}
        if not name:
            return self.record.tasks[0]
        if name not in tasks:
            raise make_unknown_name_error("task", name, tasks)
        return tasks[name]

    def __repr__(self) -> str:
        return f"<Results: {self.verdict}>"

    def _repr_html_(self) -> str:
        parts = []
        for task in self.record.tasks:
            labels = {
                record.protocol: f"{record.protocol} (leaky)" for record in task.protocols if record.leaks
            }
            table = self.ladder(task.name).rename(index=labels)
            parts.append(f"<p><b>{escape(task.name)}.</b> {escape(format_verdict(task))}</p>")
            spec = METRIC_SPECS[task.headline.metric if task.headline else get_default_metric(False)]
            parts.append(table.to_html(float_format=spec.format_value, na_rep=""))
        parts += [f"<p>{escape(line)}</p>" for line in self.failed]
        return "".join(parts)
