"""Published scores that a run can be compared with, and the run's deviations from the published method."""

import tomllib
from collections.abc import Iterator
from importlib.resources import files

from pydantic import BaseModel

from eegfold.config.loader import build_study
from eegfold.config.study import Study
from eegfold.config.tasks import Task
from eegfold.model_selection.protocols import DEFAULT_FOLDS, find_protocol, get_requested_folds
from eegfold.report.labels import get_registry_name
from eegfold.results.records import ProtocolRecord, TaskRecord
from eegfold.results.results import Results
from eegfold.utils.text import format_count

_COMPARED_SETTINGS = (
    ("evaluation", "seed"),
    ("evaluation", "purge_gap"),
    ("models", "balanced"),
    ("transfer", "smoothing"),
    ("transfer", "pooling"),
)


class PublishedTable(BaseModel):
    """A table of scores from a paper.

    Attributes
    ----------
    name : str
        The table's number and subject.
    protocol : str
        The base name of the protocol that matches the paper's.
    metrics : list of str
        The metric of each column.
    rows : dict of str to list of float
        The window-level scores as fractions, by the model's registry name.
    """

    name: str
    protocol: str
    metrics: list[str]
    rows: dict[str, list[float]]


class PublishedClassTable(PublishedTable):
    """A table with the scores of one ``model`` by class, and their macro average ``mean``."""

    model: str
    mean: list[float]


class Paper(BaseModel):
    """An entry of ``published.toml``.

    Attributes
    ----------
    title : str
        The paper's title.
    source : str
        The value of ``RunRecord.source`` for the paper's data.
    counts : dict of str to int
        The paper's numbers of subjects, windows and features.
    notes : dict of str to str
        Deviations from the paper that the preset itself makes, by the model's registry name.
    tables : list of PublishedTable
        The scores by model.
    classes : PublishedClassTable
        The scores by class.
    study : Study
        The settings of the paper's preset.
    """

    title: str
    source: str
    counts: dict[str, int]
    notes: dict[str, str]
    tables: list[PublishedTable]
    classes: PublishedClassTable
    study: Study


def find_matching_papers(results: Results) -> Iterator[tuple[Paper, TaskRecord]]:
    """Find the tasks that replicate a paper: its data, its classes and settings from its preset.

    Parameters
    ----------
    results : Results
        The results of a run.

    Yields
    ------
    paper : Paper
        The replicated paper.
    task : TaskRecord
        The task that has the paper's classes.
    """
    entries = tomllib.loads((files("eegfold.report") / "published.toml").read_text("utf-8"))
    for preset, entry in entries.items():
        if results.record.source != entry["source"]:
            continue
        paper = Paper(**entry, study=build_study(preset))
        # A study file does not name the preset that it came from, but it keeps the hyperparameters.
        has_preset_params = any(
            results.study.models.params.get(model) == params
            for model, params in paper.study.models.params.items()
        )
        if not has_preset_params and (results.record.preset or "").lower() != preset:
            continue
        for task in results.record.tasks:
            definition = results.study.tasks.get(task.name, Task())
            is_relabeled = definition.classes or definition.column or definition.highest
            if task.classes.keys() == paper.classes.rows.keys() and not is_relabeled:
                yield paper, task


def find_matching_protocols(table: PublishedTable, task: TaskRecord) -> list[str]:
    """Find the protocols of ``task`` that are the protocol of ``table``, with any number of folds."""
    names = [record.protocol for record in task.protocols]
    return [name for name in names if find_protocol(name).base_name == table.protocol]


def find_matching_models(results: Results, registry_name: str) -> list[str]:
    """Find the display names of the run's models that are the registered model ``registry_name``."""
    return [model for model in results.record.models if get_registry_name(results, model) == registry_name]


def describe_run_deviations(results: Results, paper: Paper, task: TaskRecord) -> Iterator[str]:
    """Yield a phrase for each count of ``task`` and each setting of the run that differs from ``paper``."""
    counts = task.counts | {"feature": results.record.n_features}
    for noun, paper_count in paper.counts.items():
        if counts[noun] != paper_count:
            yield f"{format_count(counts[noun], noun)} instead of {paper_count:,}"
    for section, key in _COMPARED_SETTINGS:
        run_value = getattr(getattr(results.study, section), key)
        paper_value = getattr(getattr(paper.study, section), key)
        if run_value != paper_value:
            yield f"{section}.{key} is {str(run_value).lower()} instead of {str(paper_value).lower()}"


def describe_score_deviations(
    results: Results, paper: Paper, protocol_record: ProtocolRecord, model: str
) -> Iterator[str]:
    """Yield a phrase for each difference from ``paper`` in the folds and hyperparameters of one score."""
    protocol, study = find_protocol(protocol_record.protocol), results.study
    run_folds = get_requested_folds(protocol, study.evaluation) or DEFAULT_FOLDS
    if isinstance(run_folds, int) and not protocol.per_subject:
        # With fewer groups than requested folds, each group is one fold.
        run_folds = min(run_folds, protocol_record.n_splits)
    base_protocol = find_protocol(protocol.base_name)
    paper_folds = get_requested_folds(base_protocol, paper.study.evaluation) or DEFAULT_FOLDS
    if run_folds != paper_folds:
        yield f"folds = {run_folds} instead of {paper_folds}"

    run_params = study.models.params.get(model, {})
    paper_params = paper.study.models.params.get(get_registry_name(results, model) or model, {})
    for name in run_params | paper_params:
        if run_params.get(name) != paper_params.get(name):
            yield f"{name} = {run_params.get(name, 'default')} instead of {paper_params.get(name, 'default')}"
    if model in study.models.tune:
        yield "hyperparameters tuned"
