"""The sentences of an assessment page, in words that need no training in machine learning."""

from collections.abc import Sequence

import pandas as pd

from eegfold.containers.findings import Finding
from eegfold.containers.metric_specs import METRIC_SPECS
from eegfold.containers.quality import RecordingQuality
from eegfold.model_selection.protocols import find_protocol
from eegfold.persistence.model_card import ModelCard
from eegfold.probability.text import describe_adaptation
from eegfold.results.conclusion import list_blocking_reasons
from eegfold.utils.text import format_count, format_list

# A finding's own message may name or count other people, so a page has its own text for each code.
_WARNINGS = {
    "predicting_training_files": "The model was trained on this recording, so it looks surer than it is.",
    "features_out_of_range": "The data lie far outside the training data. The unit may be wrong.",
    "insufficient_calibration_data": (
        "The model needs a session with many trials and a mix of the classes, which these data may lack."
    ),
    "features_not_computed_by_model": "The features may not have been computed as they were in training.",
    "uncalibrated_probabilities": (
        "This model's scores are not probabilities, and can be far too confident. It never answers "
        "“undecided”. Train it again to get both."
    ),
}
_FLAG_WARNINGS = {
    "unusual": "A recording is unlike the training data, so its results are unreliable.",
    "mostly rejected": "Most of a recording was too noisy to use, so its results are unreliable.",
}
_PER_PERSON_CODES = {"flat_channels_in_prediction", "unusual_recording", "mostly_rejected_recording"}
"""The page derives these from the person's own rows and quality records."""


def find_objection(card: ModelCard) -> str | None:
    """Return why the predictions of a model support no conclusion, or None if it has shown skill."""
    score = card.score
    if score is None:
        return "This model has never been tested."
    if card.leakage:
        return f"This model has shown no skill in a valid test: {card.leakage}."
    if reasons := list_blocking_reasons(None, card.findings):
        return f"This model has shown no skill in a valid test. {' '.join(reasons)}"
    spec = METRIC_SPECS[score.metric]
    is_better = score.ci_low > score.chance if spec.greater_is_better else score.ci_high < score.chance
    calibration = card.probability_calibration
    if is_better and not (calibration and not spec.is_regression and calibration.trial.slope == 0):
        return None
    baseline = "always predicting the average" if spec.is_regression else "guessing"
    return f"This model has shown no reliable skill: in its test it was not clearly better than {baseline}."


def find_recording_objection(samples: pd.DataFrame) -> str | None:
    """Return why one person's ``samples`` support no conclusion, or None if some are not flagged.

    The calibration does not hold for a flagged recording, whose probabilities can be near 0 or 1 on noise.
    """
    if "flag" not in samples or samples["flag"].isna().any():
        return None
    return "This person's signal failed the checks, so the numbers below can look sure and still be wrong."


def describe_accuracy(card: ModelCard, personalize: int | None) -> list[str]:
    """Describe the test of a model, its score, and how often its decisions were correct."""
    score = card.score
    if score is None:
        return ["Unknown: its training data allowed no test."]
    spec, protocol = METRIC_SPECS[score.metric], find_protocol(score.protocol)
    value, low, high, chance = map(
        spec.format_value, (score.value, score.ci_low, score.ci_high, score.chance)
    )
    if card.leakage:
        return [f"Unknown. Its {spec.label} of {value} comes from a leaky test, which overstates it."]
    if not _holds_out_people(card):
        scope = f"It was not tested on new people. For {protocol.generalizes_to}"
    elif "stimulus" in protocol.held_out:
        scope = "On new people and new items"
    else:
        scope = "On new people"
    baseline = "predicting the average" if spec.is_regression else "guessing"
    n_classes = len(card.class_counts)
    classes = f" among {n_classes} classes" if n_classes > 2 and not spec.is_regression else ""
    sentences = [
        f"{scope}, its {spec.label}{classes} was {value} (95% CI {low} to {high}); {baseline} gives {chance}."
    ]
    if "subject" in card.counts:
        sentences[0] += f" The test had {format_count(card.counts['subject'], 'participant')}."
    calibration = card.probability_calibration
    if calibration and (validation := calibration.validation):
        text = f"It left {validation.undecided_fraction:.0%} of the {validation.level}s undecided"
        if validation.decided_accuracy is not None:
            text += f", and {validation.decided_accuracy:.0%} of its decisions{classes} were correct"
        sentences.append(f"{text}.")
    if personalize and card.personalization:
        sentences.append(describe_adaptation(card.personalization.get_adaptation(personalize)))
    return sentences


def describe_quality(windows: pd.DataFrame, quality: Sequence[RecordingQuality]) -> list[str]:
    """Describe how many of one person's ``windows`` were usable, and the bad channels in ``quality``."""
    n_accepted = int((~windows["rejected"]).sum())
    if not quality and n_accepted == len(windows) and n_accepted:
        return ["Unknown: the source holds features, and not the signal."]
    sentences = [
        f"{n_accepted / max(len(windows), 1):.0%} of the signal was usable ({n_accepted:,} of "
        f"{format_count(len(windows), 'window')}). Windows with artifacts or gaps are left out."
    ]
    channels = dict.fromkeys(
        f"{channel.name} ({channel.describe_reason()}, {channel.describe_action()})"
        for record in quality
        for channel in record.bad_channels
    )
    sentences.append(
        f"Bad channels: {format_list(channels)}." if channels else "No channel was marked as bad."
    )
    return sentences


def list_warnings(
    card: ModelCard, findings: Sequence[Finding], samples: pd.DataFrame, quality: Sequence[RecordingQuality]
) -> list[str]:
    """List the warnings for one person's page.

    Parameters
    ----------
    card : ModelCard
    findings : sequence of Finding
        Those of ``predict``. One with ``details["recordings"]`` applies only to those recordings.
    samples : DataFrame
        The person's trials.
    quality : sequence of RecordingQuality
        The person's recordings.

    Returns
    -------
    list of str
    """
    warnings = []
    if card.score and not card.leakage and not _holds_out_people(card):
        warnings.append("This model was not tested on new people. For a new person, its accuracy is unknown.")
    if "flag" in samples:
        warnings += [text for flag, text in _FLAG_WARNINGS.items() if (samples["flag"] == flag).any()]
    if any(channel.action == "unchanged" for record in quality for channel in record.bad_channels):
        warnings.append("A bad channel could not be interpolated, so the results are unreliable.")
    recordings = set(samples["recording"].dropna())
    for finding in findings:
        names = finding.details.get("recordings")
        if finding.code in _PER_PERSON_CODES or (names and recordings.isdisjoint(names)):
            continue
        if finding.code in _WARNINGS:
            warnings.append(_WARNINGS[finding.code])
        elif finding.severity == "serious":
            warnings.append(f"The prediction reported a serious problem: {finding.code.replace('_', ' ')}.")
    return list(dict.fromkeys(warnings))


def _holds_out_people(card: ModelCard) -> bool:
    return bool(card.score and {"subject", "dataset"} & set(find_protocol(card.score.protocol).held_out))
