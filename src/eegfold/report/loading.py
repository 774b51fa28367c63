"""Loading of a result directory with only the predictions that the report needs."""

from pathlib import Path

from eegfold.containers.schema import EVALUATION_COLUMNS, EvaluationKey
from eegfold.report.published import find_matching_models, find_matching_papers, find_matching_protocols
from eegfold.report.selection import get_headline_protocols, get_scored_tasks, is_leave_one_out
from eegfold.results.results import Results
from eegfold.results.storage import load_partial_results


def load_report_results(directory: str | Path) -> Results:
    """Load a result directory for ``write_report``.

    Parameters
    ----------
    directory : str or Path
        The result directory of a run.

    Returns
    -------
    Results
        The results, with only the predictions that the report reads. In a large run these are a small
        fraction of ``predictions.parquet``.
    """
    return load_partial_results(directory, _select_evaluations)


def _select_evaluations(results: Results) -> set[EvaluationKey]:
    """Select the evaluations whose predictions some section reads."""
    keys: set[EvaluationKey] = set()
    for task, headline in get_scored_tasks(results):
        for protocol in get_headline_protocols(headline):
            keys.add((task.name, protocol, headline.model, headline.calibration))
    for row in results.scores[EVALUATION_COLUMNS].drop_duplicates().itertuples():
        if is_leave_one_out(results, row.protocol):
            keys.add((row.task, row.protocol, row.model, row.calibration))
    for paper, task in find_matching_papers(results):
        for protocol in find_matching_protocols(paper.classes, task):
            for model in find_matching_models(results, paper.classes.model):
                keys.add((task.name, protocol, model, "none"))
    return keys
