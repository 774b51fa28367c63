"""The sentences of the methods text on a search over settings."""

from collections.abc import Iterator

from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.report.methods.phrases import join_phrases
from eegfold.results.results import Results

_SETTING_PHRASES = {
    "cleaning.enabled": "artifact removal",
    "cleaning.highpass": "the high-pass cutoff in Hz",
    "cleaning.lowpass": "the low-pass cutoff in Hz",
    "cleaning.reject": "the rejection threshold",
    "cleaning.ica": "ICA",
    "windows.tmin": "the start of the trial in s",
    "windows.tmax": "the end of the trial in s",
    "windows.length": "the window length in s",
    "windows.step": "the window step in s",
    "features.channels": "the channels",
    "features.sets": "the feature sets",
    "models.names": "the model",
}


def describe_search(results: Results) -> Iterator[str]:
    """Yield the sentences on the candidates, their selection and the trials on which they were scored."""
    headline, table = results.record.tasks[0].headline, results.analyses["search"]
    if headline is None or headline.search is None:
        return
    settings = join_phrases(
        f"{_describe_setting(key)} ({', '.join(table[key].unique())})" for key in headline.search.selected
    )
    yield (
        f"The search compared {len(table)} candidate pipelines, which differed in {settings}. For the "
        f"primary outcome, each test set was scored by the candidate with the best "
        f"{METRIC_SPECS[headline.metric].label} in an inner cross-validation of its training set, which "
        "held out the same kind of group, or the next finer kind if it had too few of them."
    )
    if headline.search.n_excluded_samples:
        yield (
            f"All candidates were scored on the {headline.search.n_samples:,} trials that every candidate "
            "retained."
        )
    if results.tests["p"][results.tests["method"] == "search"].notna().any():
        yield "The selection was repeated for each permutation of the labels."
    yield (
        "The settings that are otherwise described here, and all secondary results, are those of the "
        "candidate with the best cross-validated score on all the data."
    )


def _describe_setting(key: str) -> str:
    section, *names = key.split(".")
    if section == "models" and len(names) == 3:
        return f"the hyperparameter {names[2]} of {names[1]}"
    return _SETTING_PHRASES.get(key, f"the {' '.join(names).replace('_', ' ')} setting")
