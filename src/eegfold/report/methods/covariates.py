"""The paragraph of the methods text on the adjustment for covariates."""

from collections.abc import Iterator

from eegfold.report.methods.phrases import get_scored_models, join_phrases
from eegfold.report.selection import get_scored_tasks
from eegfold.results.results import Results


def describe_covariates(results: Results) -> Iterator[str]:
    """Yield the sentences on regression within folds and on matching, if the run has covariates."""
    names = next((task.covariates for task, _ in get_scored_tasks(results)), ())
    if not names:
        return
    is_regression, models = results.study.is_regression, results.record.models
    outcome = "target" if is_regression else "label"
    adjusted_values = {
        "the views of the multi-view model"
        if models[name].registry_name == "auto"
        else "the features"
        if models[name].input_type == "features"
        else "the outputs of models that took signals"
        for name in get_scored_models(results)
    }
    yield (
        f"The analysis was adjusted for {join_phrases(names)}. In each split, the covariates' effects "
        "(additive, with a cubic spline for a numeric covariate) were estimated on the training set and "
        f"subtracted from {join_phrases(sorted(adjusted_values))}, in both the training and the test set."
    )
    if any(finding.code == "covariate_missing" for finding in results.findings):
        yield "Samples with a missing covariate were excluded."
    scores = "All scores were" if is_regression else "Balanced accuracy, kappa and the AUC were"
    permutations = "" if results.tests.empty else f", and the {outcome} was permuted,"
    yield (
        "Because such regression can leave or introduce information about the covariates, the samples were "
        "also divided into small matched sets by recursive bisection, without using the EEG: on the "
        f"covariates or, if too few samples agreed in all of them, on their prediction of the {outcome}. "
        "A stratum in which the covariates were constant formed one set. "
        f"{scores} computed{permutations} only within these sets. Where the sets were small, "
        "folds over their members consisted of whole sets, without further stratification."
    )
    yield (
        "For comparison, the primary model was refitted without adjustment, and a "
        f"{'ridge' if is_regression else 'logistic'} regression was fitted on the covariates alone, on the "
        "same splits; both were scored without matching."
    )
