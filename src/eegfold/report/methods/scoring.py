"""The sentences of the methods text on stratified scoring and on rated stimuli."""

from collections.abc import Iterator

from eegfold.report.methods.phrases import join_phrases
from eegfold.report.selection import get_scored_tasks
from eegfold.results.results import Results


def describe_strata(results: Results) -> Iterator[str]:
    """Yield the sentences on the strata within which each task was scored, and on joint permutations."""
    tasks = [task for task, _ in get_scored_tasks(results)]
    tests = results.tests
    names_by_metric = {"roc_auc": "The ROC AUC", "kappa": "Kappa"}
    metric = names_by_metric.get(results.study.evaluation.metric or "", "Balanced accuracy")
    for strata in dict.fromkeys(task.strata for task in tasks if task.strata):
        names = [f"“{task.name}”" for task in tasks if task.strata == strata]
        scope = f" for {join_phrases(names)}" if len(names) < len(tasks) else ""
        yield (
            f"{metric}{scope} was stratified by {join_phrases(strata)}: classes were compared only "
            "within strata, which were combined with Mantel–Haenszel-type weights."
        )
    if any(set(task.strata) - {"subject", "dataset"} for task in tasks):
        if results.study.evaluation.strata is None:
            yield "Covariates were selected by their association with the label, without using the EEG."
        permutations = "" if tests.empty else ", and labels were permuted only within the covariates' levels"
        yield f"Any continuous covariate was divided into quantile bins{permutations}."
    if not tests.empty and any(
        "stimulus" not in results.get_task(name).label_levels
        for name in tests["task"][tests["unit"] == "stimulus"]
    ):
        yield (
            "Because the labels depended on the stimulus, each permutation of the stimuli was applied to the "
            "labels of all subjects jointly."
        )
