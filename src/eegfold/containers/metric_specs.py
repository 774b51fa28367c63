"""The label, range and direction of each metric."""

from dataclasses import dataclass
from math import inf

from eegfold.containers.schema import BETWEEN_SUBJECT, HEADLINE_METRIC, WITHIN_SUBJECT


@dataclass(frozen=True)
class MetricSpec:
    """The properties of a metric. Its baseline depends on the data, and is the ``chance`` of a score.

    Attributes
    ----------
    label : str
        The name within a sentence.
    minimum, maximum : float
    greater_is_better : bool
    is_regression : bool
        Whether it scores a continuous target.
    """

    label: str
    minimum: float = 0.0
    maximum: float = 1.0
    greater_is_better: bool = True
    is_regression: bool = False

    @property
    def title(self) -> str:
        """The name at the start of a sentence."""
        return self.label[0].upper() + self.label[1:]

    @property
    def sign(self) -> int:
        """The factor that makes a greater score better."""
        return 1 if self.greater_is_better else -1

    def format_value(self, value: float) -> str:
        """Format a classification score as a percentage, and a regression score as a number."""
        if not self.is_regression:
            return f"{value:.1%}"
        return f"{value:z.3f}" if self.maximum == 1 else f"{value:.4g}"


METRIC_SPECS = {
    "accuracy": MetricSpec("accuracy"),
    "balanced_accuracy": MetricSpec("balanced accuracy"),
    "f1_macro": MetricSpec("macro F1"),
    "f1_weighted": MetricSpec("weighted F1"),
    "kappa": MetricSpec("Cohen's kappa", minimum=-1.0),
    "roc_auc": MetricSpec("ROC AUC"),
    "mean_recall": MetricSpec("mean recall"),
    "r2": MetricSpec("R²", minimum=-inf, is_regression=True),
    "mae": MetricSpec("MAE", maximum=inf, greater_is_better=False, is_regression=True),
    "pearson_r": MetricSpec("Pearson's r", minimum=-1.0, is_regression=True),
}
"""Every metric by its name in ``scores.csv``."""

REGRESSION_METRICS = tuple(name for name, spec in METRIC_SPECS.items() if spec.is_regression)


def format_level(level: str) -> str:
    """Format the level of a score to follow its metric, such as "between subjects" or "per trial"."""
    return f"{level.replace('-', ' ')}s" if level in (BETWEEN_SUBJECT, WITHIN_SUBJECT) else f"per {level}"


def get_default_metric(is_regression: bool) -> str:
    """Return the default metric of the headline."""
    return "r2" if is_regression else HEADLINE_METRIC
