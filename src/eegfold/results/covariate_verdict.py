"""The sentences of a verdict that are specific to a headline that is adjusted for covariates."""

from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.results.records import Headline, TaskRecord

PREDICTOR_LABELS = {"covariates": "the covariates alone", "eeg": "the EEG alone"}


def compute_gain(headline: Headline) -> tuple[float, float, float]:
    """Compute what the EEG adds, with its CI: the headline's lead over chance within the matched sets.

    A prediction from the covariates that is the same for all members of a set scores exactly chance.
    """
    sign = METRIC_SPECS[headline.metric].sign
    low, high = sorted(sign * (limit - headline.chance) for limit in (headline.ci_low, headline.ci_high))
    return sign * (headline.value - headline.chance), low, high


def format_gain(metric: str, gain: float) -> str:
    """Format a difference of two scores, in percentage points for a classification metric."""
    spec = METRIC_SPECS[metric]
    return spec.format_value(gain) if spec.is_regression else f"{100 * gain:.1f} points"


def describe_adjustment(task: TaskRecord, headline: Headline) -> list[str]:
    """State what the EEG adds and the unadjusted scores, or return no sentence without covariates."""
    if not task.covariates:
        return []
    gain, low, high = (format_gain(headline.metric, value) for value in compute_gain(headline))
    sentences = [
        f"At matched covariates, the EEG adds {gain} (95% CI {low.removesuffix(' points')} to {high})."
    ]
    format_value = METRIC_SPECS[headline.metric].format_value
    if scores := [
        f"{format_value(item.value)} for {PREDICTOR_LABELS[item.predictors]}"
        for item in task.unadjusted_scores
    ]:
        sentences.append(f"Without adjustment, the score is {' and '.join(scores)}.")
    return sentences
