"""The paragraphs of the methods text on the metric, the statistical tests and the software."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from eegfold.config.analyses import AUTOMATIC_STOP_AFTER
from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.estimators.braindecode.registry import BRAINDECODE_PREFIX
from eegfold.model_selection.protocols import find_protocol
from eegfold.model_selection.tuning import N_INNER_FOLDS
from eegfold.report.labels import get_registry_name
from eegfold.report.methods.phrases import (
    format_model_names,
    get_model_description,
    get_scored_models,
    join_phrases,
)
from eegfold.report.methods.regression import describe_regression_scores, describe_target_permutations
from eegfold.report.methods.scoring import describe_strata
from eegfold.report.methods.search import describe_search
from eegfold.report.methods.validation import format_protocol_names
from eegfold.report.selection import get_scored_tasks, get_tests
from eegfold.results.results import Results
from eegfold.utils.text import format_count, pluralize

_T_TEST_NAMES = {"paired": "paired t-tests", "student": "Student's t-tests", "welch": "Welch's t-tests"}
_WITHIN_SUBJECT_IDENTITIES = ("session", "recording", "block", "trial", "window")
_LIBRARY_PHRASES = {
    "braindecode": "braindecode {}",
    "scikit-learn": "scikit-learn {} (Pedregosa et al., 2011)",
    "mne": "MNE-Python {} (Gramfort et al., 2013)",
    "pyriemann": "pyRiemann {}",
    "lightgbm": "LightGBM {}",
    "xgboost": "XGBoost {}",
    "torch": "PyTorch {}",
}


def describe_inference(results: Results) -> Iterator[str]:
    """Yield the sentences on the headline metric, its CI, the statistical tests and the explanations."""
    if get_scored_tasks(results):
        is_regression = results.study.is_regression
        yield from describe_regression_scores(results) if is_regression else _describe_headline(results)
        yield from _describe_selection(results)
        yield from () if is_regression else describe_strata(results)
    if "reliability" in results.analyses:
        yield (
            "For the reliability analysis only, held-out scores were converted to probabilities by "
            "temperature scaling with class intercepts, shrunk by the uncertainty of the classifier's "
            "performance over groups, and to split-conformal prediction sets with a nominal coverage of "
            f"{results.study.models.coverage * 100:g}%. Both were cross-fitted over the groups."
        )
    yield from _describe_permutation_tests(results)
    yield from _describe_follow_ups(results)
    if "model_differences" in results.analyses:
        is_fixed = all(headline.n_candidates == 1 for _, headline in get_scored_tasks(results))
        yield (
            f"The {'primary' if is_fixed else 'best'} classifier was compared with each of the others by a "
            "two-sided paired t-test based on the jackknife or influence-function variance of the "
            "difference, with Bonferroni "
            f"correction for {'these comparisons' if is_fixed else 'all pairs'}."
        )
    if (feature_tests := results.analyses.get("feature_tests")) is not None:
        yield _describe_feature_tests(feature_tests)
    yield from _describe_explanations(results)


def describe_software(results: Results) -> Iterator[str]:
    """Yield the sentences on the versions of the libraries that the run used, and on the random seed."""
    versions = dict(results.record.libraries)
    if "xgboost-cpu" in versions:
        versions["xgboost"] = versions["xgboost-cpu"]
    used_libraries = {"scikit-learn", "mne"} if results.quality else {"scikit-learn"}
    for model in get_scored_models(results):
        if description := get_model_description(results, model):
            used_libraries.add(description.library)
        elif (get_registry_name(results, model) or "").lower().startswith(BRAINDECODE_PREFIX):
            used_libraries |= {"torch", "braindecode"}
    libraries = join_phrases(
        phrase.format(versions[name])
        for name, phrase in _LIBRARY_PHRASES.items()
        if name in used_libraries and name in versions
    )
    sentence = f"The analysis was performed with eegfold {versions.get('eegfold', '')}".strip()
    yield f"{sentence}, using {libraries}." if libraries else f"{sentence}."
    yield f"The random seed was {results.study.evaluation.seed}."


def _describe_headline(results: Results) -> Iterator[str]:
    """Yield the sentences on the primary outcome and its CI."""
    scored_tasks = get_scored_tasks(results)
    task_names_by_protocol = defaultdict(list)
    for task, headline in scored_tasks:
        task_names_by_protocol[headline.protocol].append(f"“{task.name}”")
    if len(task_names_by_protocol) == 1:
        protocols = format_protocol_names(results, task_names_by_protocol)
    else:
        protocols = join_phrases(
            f"{format_protocol_names(results, [protocol])} (for {join_phrases(task_names)})"
            for protocol, task_names in task_names_by_protocol.items()
        )
    level, metric = scored_tasks[0][1].level, METRIC_SPECS[scored_tasks[0][1].metric].label
    is_stratified = any(task.strata or task.covariates for task, _ in scored_tasks)
    yield (
        f"The primary outcome was the {level}-level {metric} under {protocols}, computed from the "
        f"{'out-of-fold' if is_stratified else 'pooled'} predictions for all test data."
    )
    if level == "trial" and any(task.counts["window"] > task.counts["trial"] for task, _ in scored_tasks):
        if scored_tasks[0][1].metric == "roc_auc":
            yield "The score of a trial was the mean predicted score of its windows."
        else:
            yield (
                "Each trial was assigned to the class with the highest mean predicted score over its windows."
            )

    identities = dict.fromkeys(
        identity
        for task, headline in scored_tasks
        for identity in task.get_protocol(headline.protocol).independent_groups
    )
    is_jackknifed = scored_tasks[0][1].metric not in ("roc_auc", "mean_recall")
    yield (
        "The 95% confidence interval (CI) was a Wilson score interval (Wilson, 1927) with a Student's t "
        "quantile and an effective sample size derived from the "
        f"{'jackknife' if is_jackknifed else 'influence-function'} variance over "
        f"{join_phrases(map(pluralize, identities))}. This variance was inflated by a factor of up to two, "
        "in proportion to the fraction of the data that was tested, to account for dependence between folds."
    )


def _describe_selection(results: Results) -> Iterator[str]:
    """Yield the sentences on how the headline's model was chosen."""
    scored_tasks = get_scored_tasks(results)
    metric = METRIC_SPECS[scored_tasks[0][1].metric].label
    candidate_counts = {headline.n_candidates for _, headline in scored_tasks}
    if fixed_models := [headline.model for _, headline in scored_tasks if headline.n_comparisons]:
        yield (
            f"The primary classifier, {format_model_names(results, dict.fromkeys(fixed_models))}, was fixed "
            "in advance, and the others served as comparisons."
        )
    if scored_tasks[0][1].search:
        yield from describe_search(results)
    elif any(headline.is_nested for _, headline in scored_tasks):
        yield (
            "For the primary outcome, each test set was scored by the classifier with the best "
            f"{metric} in an inner cross-validation of its training set (at most {N_INNER_FOLDS} folds), or "
            "by the first classifier if that set was too small to split."
        )
    elif max(candidate_counts) > 1:
        comparisons = f"the {max(candidate_counts)}" if len(candidate_counts) == 1 else "the number of"
        yield (
            "Because the best classifier was selected by its test performance, its 95% CI was "
            f"Bonferroni-adjusted for {comparisons} candidates."
        )


def _describe_follow_ups(results: Results) -> Iterator[str]:
    """Yield the sentence on the tests that follow an inconclusive cross-subject score."""
    conditions = dict.fromkeys(
        "within subjects" if score.calibration == "none" else "with unsupervised alignment of each session"
        for task in results.record.tasks
        for score in task.follow_up_scores
    )
    methods = dict.fromkeys(
        "by permutation" if score.is_permuted else "by inverting its CI"
        for task in results.record.tasks
        for score in task.follow_up_scores
    )
    if conditions:
        yield (
            "Because the CI of the cross-subject score did not lie above chance, the primary classifier was "
            f"also evaluated {join_phrases(conditions)}. A score of this kind was "
            f"tested {' or '.join(methods)}, with Bonferroni correction for all such evaluations, if its 50% "
            "CI lay above chance."
        )


def _describe_permutation_tests(results: Results) -> Iterator[str]:
    """Yield the sentences on the permutation tests and the adjustment of their p-values."""
    tests, settings = get_tests(results), results.study.statistics
    if (tests["headline"] & tests["p"].isna()).any():
        scope = "" if len(results.record.tasks) == 1 else " of one or more tasks"
        yield f"No permutation test was made for the primary outcome{scope}."
    tests = tests[tests["p"].notna()]
    if tests.empty:
        return
    descriptions = {
        "surrogate": "a ridge classifier",
        "nested": "the nested selection",
        "search": "the nested search",
    }
    by_design = tests.groupby(["method", "metric", "level", "unit", "permutations"], sort=False)
    for (method, metric, level, identity, n_permutations), rows in by_design:
        models = descriptions.get(method) or format_model_names(results, rows["model"].unique())
        scope = " within each subject" if _is_permuted_within_subjects(results, rows, identity) else ""
        yield (
            f"The {level}-level {METRIC_SPECS[metric].label} of {models} under "
            f"{format_protocol_names(results, rows['protocol'].unique())} was tested against chance with "
            f"{format_count(n_permutations, 'permutation')} of the class labels across "
            f"{pluralize(identity)}{scope}."
        )
    if (tests["method"] == "surrogate").any():
        yield (
            "The ridge classifier was used only for permutation testing; it was fitted to z-scored features "
            "without an intercept or class weights, with a penalty equal to the number of features times "
            "the mean number of windows per trial."
        )
    if any(not find_protocol(name).is_given for name in tests["protocol"][tests["method"] == "surrogate"]):
        yield (
            "For this test, either the labels were permuted only among data in the same test fold, or the "
            "folds were reassigned once, independently of the true labels."
        )
    if results.study.is_regression:
        yield from describe_target_permutations(results)
    elif (tests["method"] == "fast").any():
        yield (
            "For the primary classifier, the predictions for each permutation were computed from a "
            "factorisation shared by all permutations. Labels were permuted within test folds if these "
            "depended on the labels, and the folds were repeatedly reassigned if that left few permutations."
        )
    refitted = tests[tests["method"].isin(["refit", "nested"])]
    if not refitted.empty:
        scope = "other evaluated" if (tests["method"] == "fast").any() else "evaluated"
        yield f"For the {scope} classifiers, the whole validation was repeated for each permutation."
    yield (
        "One-sided p-values were computed as (b + 1)/(n + 1), where b of the n permutations scored at least "
        "as high as the true labels (Phipson and Smyth, 2010)."
    )

    stop_after = settings.stop_after or (None if settings.permutations else AUTOMATIC_STOP_AFTER)
    if stop_after and not refitted.empty:
        yield (
            f"Tests that refitted an evaluated classifier were stopped once b reached {stop_after}, "
            "in which case the p-value was b/n (Besag and Clifford, 1991)."
        )
    if (refitted["method"] == "refit").groupby([refitted["task"], refitted["metric"]]).sum().max() > 1:
        yield "Selection among the tested classifiers was accounted for with the maximum statistic."
    if tests["headline"].any():
        yield (
            "The primary outcome was reported as above chance only if both its CI and its test (α = 0.05) "
            "excluded chance; if the test did not, the CI was extended to include chance."
        )
    if (n_tasks := tests["task"].nunique()) > 1:
        method = "Holm's method (Holm, 1979)" if settings.correction == "holm" else "the Bonferroni method"
        yield f"The p-values were adjusted for {format_count(n_tasks, 'task')} with {method}."


def _is_permuted_within_subjects(results: Results, tests: pd.DataFrame, identity: str) -> bool:
    """Return whether the permuted groups were exchanged only within subjects, in all tasks of ``tests``."""
    tasks = [results.get_task(name) for name in tests["task"].unique()]
    return identity in _WITHIN_SUBJECT_IDENTITIES and all(
        task.counts.get("subject", 0) > 1 and "subject" not in task.label_levels for task in tasks
    )


def _describe_feature_tests(tests: pd.DataFrame) -> str:
    """Describe the feature-wise t-tests at each level of averaging."""
    designs = [
        f"{_T_TEST_NAMES[test_type]} on {join_phrases(rows['unit'].unique())} means"
        for test_type, rows in tests.groupby("test", sort=False)
    ]
    contrast = " (each class versus the rest)" if tests["versus"].isna().all() else ""
    return (
        f"Individual features were compared between classes{contrast} with two-sided "
        f"{join_phrases(designs)}, and the false discovery rate was controlled at 5% within each level of "
        "averaging (Benjamini and Hochberg, 1995)."
    )


def _describe_explanations(results: Results) -> Iterator[str]:
    """Yield the sentences on feature importances and SHAP values."""
    analyses = results.analyses
    if (importances := analyses.get("importance")) is not None:
        models = format_model_names(results, importances["model"].unique())
        groupings = join_phrases(
            ("group" if grouping == "feature" else grouping for grouping in importances["by"].unique()), "or"
        )
        yield (
            f"Permutation importance was estimated for {models} as the decrease in the predicted score of "
            f"the true class when the features of one {groupings} were permuted across test windows, after "
            f"refitting on at most {format_count(importances['training_windows'].max(), 'training window')} "
            f"in {format_count(importances['splits'].max(), 'split')}."
        )
    if "forest" in analyses:
        yield (
            "Impurity-based feature importances were obtained from random forests (Breiman, 2001) and "
            f"averaged over {format_count(analyses['forest']['splits'].max(), 'training set')}."
        )
    if "shap" in analyses:
        models = format_model_names(results, analyses["shap"]["model"].unique())
        yield (
            f"The predictions of {models} for test windows of one split were explained with SHAP values "
            "(Lundberg and Lee, 2017)."
        )
