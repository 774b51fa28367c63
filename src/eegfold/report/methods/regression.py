"""The sentences of the methods text that are specific to a continuous target."""

from collections.abc import Iterator

from eegfold.containers.metric_specs import METRIC_SPECS, format_level
from eegfold.containers.schema import BETWEEN_SUBJECT, WITHIN_SUBJECT
from eegfold.report.methods.phrases import get_scored_models, has_finding, join_phrases
from eegfold.report.methods.validation import format_protocol_names
from eegfold.report.selection import get_scored_tasks
from eegfold.results.results import Results
from eegfold.utils.text import pluralize

_TERMS = {
    "classifier": "regressor",
    "-subject-level": "-subject",
    "class scores": "predictions",
    "the class labels": "the target",
    "class label": "target",
    "the true labels": "the true target",
    "depended on the class": "depended on the target's tertile",
    "matched across classes": "matched across tertiles",
    "highest window-level balanced accuracy": "lowest window-level squared error",
    "predicted score of the true class": "covariance of the predicted and the true value",
    "scored at least as high as": "scored at least as well as",
    "above chance": "better than chance",
}


def convert_terms(paragraph: str) -> str:
    """Replace the terms of classification in a sentence that holds for both target types."""
    for term, replacement in _TERMS.items():
        paragraph = paragraph.replace(term, replacement)
    return paragraph


def describe_regression_scores(results: Results) -> Iterator[str]:
    """Yield the sentences on the primary outcome, the metrics, their levels and their CIs."""
    scored_tasks = get_scored_tasks(results)
    for task, headline in scored_tasks:
        yield (
            f"The primary outcome for “{task.target}” was {METRIC_SPECS[headline.metric].label} "
            f"{format_level(headline.level)} under {format_protocol_names(results, [headline.protocol])}, "
            "computed from the out-of-fold predictions."
        )
        if covariates := [name for name in task.strata if name != "subject"]:
            yield (
                "It was computed, and the target was permuted, within the levels of "
                f"{join_phrases(covariates)}, with any continuous variable divided into quantile bins."
            )
    if any(results.record.models[model].registry_name for model in get_scored_models(results)):
        yield "For the toolbox's own models, the target was z-scored in each training set."
    yield (
        "The baseline predicted the mean of each training set. R² was one minus the ratio of the model's "
        "squared error to the baseline's. Pearson's r was computed after subtracting the baseline from the "
        "predicted and the true values, which removes the negative bias of a correlation that is pooled over "
        "folds."
    )
    if any(
        task.counts["window"] > task.counts.get("trial", task.counts["window"]) for task, _ in scored_tasks
    ):
        yield "The prediction for a trial was the mean over its windows."
    levels = {score.level for _, headline in scored_tasks for score in headline.level_scores}
    if BETWEEN_SUBJECT in levels:
        yield "Between-subject scores compared each subject's mean predicted and mean true value."
    if WITHIN_SUBJECT in levels:
        yield (
            "For within-subject scores, predicted and true values were centred within each subject, and "
            "within each fold if that retained at least half of the target's variance."
        )
    identities = dict.fromkeys(
        identity
        for task, headline in scored_tasks
        for identity in (
            ("subject",)
            if headline.level == BETWEEN_SUBJECT
            else task.get_protocol(headline.protocol).independent_groups
        )
    )
    yield (
        "The 95% confidence interval (CI) was a Student's t interval of the log error or of Fisher's z, with "
        f"the jackknife variance over {join_phrases(map(pluralize, identities))}. This variance was inflated "
        "by a factor of up to two, in proportion to the fraction of the data that was tested, to account for "
        "dependence between folds."
    )


def describe_target_permutations(results: Results) -> Iterator[str]:
    """Yield the sentences on how a continuous target was permuted."""
    tests = results.tests[results.tests["p"].notna()]
    if any(
        "stimulus" not in results.get_task(name).label_levels
        for name in tests["task"][tests["unit"] == "stimulus"]
    ):
        yield (
            "Because the target depended on the stimulus, each permutation of the stimuli was applied to the "
            "values of all subjects jointly."
        )
    if has_finding(results, "target_shifted"):
        yield "Because the target was serially correlated, the permutations were circular shifts in time."
    if (tests["method"] == "fast").any():
        yield (
            "For the primary regressor, the predictions for each permutation were computed in closed form, "
            "with the same folds."
        )
