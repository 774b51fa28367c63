"""Sentences on what a saved model's probabilities, decisions and personalisation mean."""

from eegfold.probability.records import Adaptation, ProbabilityCalibration
from eegfold.utils.text import format_count


def describe_probabilities(calibration: ProbabilityCalibration | None) -> str:
    """State whether a model's scores are probabilities, their class priors, and how often it decides."""
    if calibration is None:
        return (
            "This model's scores are uncalibrated and can be far too confident. Train it again for "
            "calibrated probabilities."
        )
    priors = "equally frequent classes"
    if len(set(calibration.class_priors)) > 1:
        priors = "the class frequencies of the training data"
    if calibration.trial.slope == 0:
        return (
            f"The model showed no reliable skill on held-out data, so its probabilities are those of "
            f"{priors}, and it decides nothing."
        )
    text = (
        f"Probabilities are calibrated on held-out data, and assume {priors}. Prediction sets aim at "
        f"{calibration.coverage * 100:g}% coverage."
    )
    if validation := calibration.validation:
        text += f" In validation, {validation.undecided_fraction:.0%} of {validation.level}s were undecided"
        if validation.decided_accuracy is not None:
            text += f", and {validation.decided_accuracy:.0%} of the decisions were correct"
        text += "."
    return text


def describe_adaptation(adaptation: Adaptation) -> str:
    """State what personalisation gained in validation, and whether it is applied."""
    accuracies, brier_scores = adaptation.accuracies, adaptation.brier_scores
    text = (
        f"In validation on {adaptation.n_subjects} held-out subjects, personalising with "
        f"{format_count(adaptation.n_trials, 'trial')} per class took the balanced accuracy from "
        f"{accuracies[0]:.1%} to {accuracies[1]:.1%}, and the Brier score from {brier_scores[0]:.3f} to "
        f"{brier_scores[1]:.3f}."
    )
    return (
        text if adaptation.calibration else f"{text} That is no reliable gain, so the model is not adapted."
    )
