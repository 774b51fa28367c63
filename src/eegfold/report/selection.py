"""Selection of the scores and predictions that a section shows together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pandas as pd

from eegfold.containers.schema import IDENTITIES, EvaluationKey
from eegfold.metrics.scorer import SamplingDesign, Scorer
from eegfold.model_selection.protocols import find_protocol, get_requested_folds
from eegfold.report.blocks import Block, Heading
from eegfold.report.labels import format_model_label, is_baseline
from eegfold.results.records import Headline, TaskRecord
from eegfold.results.results import Results, match_evaluation

_CALIBRATION_HEADINGS = {
    "none": "No calibration",
    "causal": "Causal alignment, on the test subject's earlier unlabelled data",
    "unlabelled": "Unsupervised alignment, on the test subject's whole session",
    "few-shot": "Few-shot calibration, on labelled trials of the test subject",
}


@dataclass(frozen=True, eq=False)
class ScoreSet:
    """The scores of one task under one calibration, which are comparable with each other.

    Attributes
    ----------
    results : Results
        The results of the run.
    task : TaskRecord
        The task.
    headline : Headline
        The task's headline, whose calibration may differ from ``calibration``.
    calibration : str
        The calibration.
    scores : pandas.DataFrame
        The matching rows of ``results.scores``.
    """

    results: Results
    task: TaskRecord
    headline: Headline
    calibration: str
    scores: pd.DataFrame

    @property
    def name(self) -> str:
        """The task and calibration, as used in file names."""
        return self.task.name if self.calibration == "none" else f"{self.task.name} {self.calibration}"

    @property
    def protocols(self) -> list[str]:
        """The protocol names, from the least to the most strict."""
        return list(self.scores["protocol"].unique())

    @property
    def models(self) -> list[str]:
        """The display names of the models, with the baselines last."""
        return sorted(self.scores["model"].unique(), key=self.is_baseline)

    def is_baseline(self, model: str) -> bool:
        """Return whether ``model`` is a baseline."""
        return is_baseline(self.results, model)

    def format_model_label(self, model: str) -> str:
        """Format the name ``model``, marked if it is a baseline."""
        return format_model_label(self.results, model)

    def select_headline_metric(self) -> pd.DataFrame:
        """Select the rows of ``scores`` with the headline's metric and level."""
        scores, headline = self.scores, self.headline
        return scores[(scores["metric"] == headline.metric) & (scores["level"] == headline.level)]

    def select_main_model(self, protocol: str) -> str:
        """Select the headline model or, if it has no score under ``protocol``, the best other model."""
        scores = self.select_headline_metric()
        ranked = scores[scores["protocol"] == protocol].sort_values("value", ascending=False)
        return min(ranked["model"], key=lambda model: (model != self.headline.model, self.is_baseline(model)))


def build_score_set_blocks(
    results: Results, build_blocks: Callable[[ScoreSet], Iterator[Block]]
) -> list[Block]:
    """Build the blocks of every combination of task and calibration.

    Parameters
    ----------
    results : Results
        The results of a run.
    build_blocks : callable
        Yields the blocks of one ``ScoreSet``.

    Returns
    -------
    list of Block
        All blocks. If the run has several tasks or any calibration, each group has a heading.
    """
    blocks: list[Block] = []
    has_calibration = (results.scores["calibration"] != "none").any()
    for task, headline in get_scored_tasks(results):
        task_scores = results.scores[results.scores["task"] == task.name]
        for calibration, scores in task_scores.groupby("calibration", sort=False):
            title_parts = [f"Task: {task.name}"] if len(results.record.tasks) > 1 else []
            if has_calibration:
                title_parts.append(_CALIBRATION_HEADINGS[calibration])
            set_blocks = list(build_blocks(ScoreSet(results, task, headline, calibration, scores)))
            if set_blocks and title_parts:
                blocks.append(Heading(" · ".join(title_parts)))
            blocks += set_blocks
    return blocks


def get_scored_tasks(results: Results) -> list[tuple[TaskRecord, Headline]]:
    """Get each task for which at least one model has a score, with its headline."""
    return [(task, task.headline) for task in results.record.tasks if task.headline]


def get_headline_protocols(headline: Headline) -> list[str]:
    """Get the protocol of ``headline``, followed by the leaky protocol that it is compared with, if any."""
    if headline.leaky_reference:
        return [headline.protocol, headline.leaky_reference.protocol]
    return [headline.protocol]


def is_leave_one_out(results: Results, protocol_name: str) -> bool:
    """Return whether the protocol was requested with one fold per held-out group."""
    protocol = find_protocol(protocol_name)
    return bool(protocol.held_out) and get_requested_folds(protocol, results.study.evaluation) == "each"


def get_tests(results: Results) -> pd.DataFrame:
    """Get ``results.tests``, with the columns ``method`` and ``headline`` that version 1 did not store."""
    tests = results.tests
    if "method" in tests:
        return tests
    methods = [
        "surrogate" if _is_surrogate_test(results, test.task, test.protocol, test.model) else "refit"
        for test in tests.itertuples()
    ]
    return tests.assign(method=methods, headline=False)


def _is_surrogate_test(results: Results, task_name: str, protocol: str, model: str) -> bool:
    """Return whether a version 1 test is the ridge test, and not that of a refitted model named ``ridge``."""
    if model != "ridge":
        return False
    settings, scores = results.study.statistics, results.scores
    requested_models = set(settings.models or ()) & results.record.models.keys()
    is_requested = settings.permutations > 0 and (not requested_models or model in requested_models)
    is_scored = (scores[["task", "protocol", "model"]] == [task_name, protocol, model]).all(axis=1).any()
    has_failed = any(
        (failure.task, failure.protocol, failure.model) == (task_name, protocol, model)
        for failure in results.record.failures
    )
    return not (is_requested and is_scored) or has_failed


def make_scorer(results: Results, key: EvaluationKey, level: str) -> Scorer:
    """Make a scorer for one evaluation, copying only that evaluation's predictions.

    Parameters
    ----------
    results : Results
        The results of a run.
    key : EvaluationKey
        The task, protocol, model and calibration.
    level : {"window", "trial"}
        The level at which predictions are scored.

    Returns
    -------
    Scorer
        A scorer without independent groups, so it gives point estimates only.
    """
    predictions = results.predictions[match_evaluation(results.predictions, key)]
    # Parquet does not preserve the categorical dtype of an identity column with only missing values.
    predictions = predictions.astype(dict.fromkeys(IDENTITIES, "category"))
    predictions["label"] = predictions["label"].cat.set_categories(list(results.get_task(key[0]).classes))
    return Scorer(predictions, SamplingDesign(independent_groups=()), level)


def make_headline_scorers(results: Results, task: TaskRecord, headline: Headline) -> dict[str, Scorer]:
    """Make a scorer of the headline model for each protocol in ``get_headline_protocols(headline)``."""
    return {
        protocol: make_scorer(
            results, (task.name, protocol, headline.model, headline.calibration), headline.level
        )
        for protocol in get_headline_protocols(headline)
    }
