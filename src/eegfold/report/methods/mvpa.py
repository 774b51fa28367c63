"""The paragraph of the methods text on time-resolved decoding, the searchlight and the learning curves."""

from collections.abc import Iterator

import pandas as pd

from eegfold.mvpa.clusters import CLUSTER_FORMING_ALPHA
from eegfold.report.methods.phrases import format_model_names, join_phrases
from eegfold.report.methods.validation import format_protocol_names
from eegfold.results.results import Results
from eegfold.utils.text import format_count, pluralize

_METRIC_PHRASES = {
    "roc_auc": "the one-versus-rest area under the ROC curve",
    "spearman_r": "Spearman's correlation",
}
_STATISTIC_PHRASES = {
    "sign-flip": "the one-sample t statistic of the subjects' scores against chance",
    "label-permutation": "the covariance between targets and out-of-fold decision values, z-scored over "
    "the permutations",
}


def describe_ci_groups(row: pd.Series) -> str:
    """Name the groups on which the CIs of a row of a time-resolved or searchlight table rest."""
    return join_phrases(map(pluralize, row["independent_groups"].split(",")))


def describe_null_distribution(row: pd.Series) -> str:
    """Describe the permutations behind a row of a time-resolved or searchlight table, as a noun phrase."""
    if row["test"] == "sign-flip":
        return f"{format_count(row['permutations'], 'sign flip')} of the subjects' scores relative to chance"
    return f"{format_count(row['permutations'], 'permutation')} of the labels across {pluralize(row['unit'])}"


def describe_requested_analyses(results: Results) -> Iterator[str]:
    """Yield the sentences on the analyses in ``analyses.names``, and on difference waves."""
    yield from _describe_mvpa(results)
    if (waves := results.analyses.get("erp_difference")) is not None:
        units = join_phrases(map(pluralize, waves["unit"].unique()))
        yield f"ERP difference waves were computed with pointwise 95% t intervals over {units}."
    if (curves := results.analyses.get("learning_curve")) is not None:
        models = format_model_names(results, curves["model"].unique())
        yield (
            f"Learning curves were computed by refitting {models} on nested random subsets of the training "
            f"{join_phrases(map(pluralize, curves['unit'].unique()))} of each split, with the same test sets."
        )
    if (sizes := results.analyses.get("sample_size")) is not None:
        yield (
            "The number of subjects needed for a 95% CI with a width of "
            f"{sizes['requested_width'].iloc[0]:g} was extrapolated from the variance between subjects, "
            "assuming the same score, stimuli and number of trials per subject."
        )


def _describe_mvpa(results: Results) -> Iterator[str]:
    """Yield the sentences on the inputs, the model and the tests of the time-resolved and local models."""
    names = ("time_resolved", "temporal_generalization", "searchlight")
    tables = {name: results.analyses[name] for name in names if name in results.analyses}
    if not tables:
        return
    for name, table in tables.items():
        if name == "searchlight":
            yield _describe_searchlight(results, table)
            continue
        features = (
            "mean amplitudes of all channels" if table["input"].iloc[0] == "amplitude" else "window features"
        )
        n_times = table.groupby("task")["time"].nunique()
        bins = f"{'up to ' if n_times.nunique() > 1 else ''}{format_count(n_times.max(), 'time bin')}"
        if name == "time_resolved":
            yield f"For time-resolved decoding, a model was fitted to the {features} in each of {bins}."
        else:
            yield (
                f"For temporal generalisation (King and Dehaene, 2014), a model was fitted to the {features} "
                f"in each of {bins}, and tested in every bin."
            )
    rows = next(iter(tables.values())).drop_duplicates("task")
    yield (
        "These were ridge models of z-scored features, with a penalty equal to the number of features and "
        f"without calibration, evaluated under {format_protocol_names(results, rows['protocol'].unique())} "
        f"with {_METRIC_PHRASES[rows['metric'].iloc[0]]} of the trials' decision values."
    )
    if results.study.evaluation.covariates:
        yield (
            "The covariates were not regressed out for these models, which were instead scored and tested "
            "within the matched sets."
        )
    for _, row in rows.iterrows():
        scope = f"For the task “{row['task']}”, pointwise" if len(rows) > 1 else "Pointwise"
        yield (
            f"{scope} 95% CIs were computed over {describe_ci_groups(row)}, and one-sided tests used "
            f"{describe_null_distribution(row)}; the statistic was {_STATISTIC_PHRASES[row['test']]}."
        )
    if tables.keys() - {"searchlight"}:
        yield (
            f"Adjacent times with an uncorrected p below {CLUSTER_FORMING_ALPHA} formed clusters, whose "
            "summed statistic was compared with each permutation's largest (Maris and Oostenveld, 2007)."
        )


def _describe_searchlight(results: Results, table: pd.DataFrame) -> str:
    """Describe the locations of the searchlight and its correction."""
    has_channel, has_band = table["channel"].notna(), table["band"].notna()
    locations = {"channel": has_channel, "band": has_band, "band of each channel": has_channel & has_band}
    uses_transform = has_band.any() and results.study.features.sets == ("erp",)
    transform = " (ERP measures, and the epoch's cosine transform within each frequency band)"
    return (
        "In a searchlight, a separate model was fitted to the trial-averaged features of "
        f"{join_phrases(f'each {name}' for name, mask in locations.items() if mask.any())}"
        f"{transform if uses_transform else ''}, and the family-wise error rate was controlled with the "
        "maximum statistic."
    )
