"""Column names of the window metadata and of the result tables. This module imports nothing."""

NESTED_IDENTITIES = ("dataset", "subject", "session", "recording", "block", "trial")
"""Identity columns from the coarsest to the finest."""

IDENTITIES = (*NESTED_IDENTITIES, "stimulus")
"""All identity columns. ``stimulus`` is crossed with the others, not nested in them."""

METADATA_COLUMNS = (*IDENTITIES, "start", "stop", "label")
"""The leading columns of ``Windows.rows``. ``start`` and ``stop`` are in seconds."""

STRATUM_COLUMN = "scoring_stratum"
"""The column of a task's metadata and predictions with the code of the stratum in which a row is scored."""

TARGET_COLUMN = "target_value"
"""The continuous target in the metadata and predictions of a regression task, whose ``label`` is its bin."""

BASELINE_COLUMN = "baseline"
"""The column of a regression task's predictions with the mean target of the split's training windows."""

VALUE_OUTPUT = "value"
"""The name of a regressor's one output, where a classifier has the names of its classes."""

BETWEEN_SUBJECT = "between-subject"
WITHIN_SUBJECT = "within-subject"
"""The levels, besides window and trial, at which a regression task is scored."""

EVALUATION_COLUMNS = ["task", "protocol", "model", "calibration"]
"""The columns that together identify one evaluation."""

EvaluationKey = tuple[str, str, str, str]
"""The values of ``EVALUATION_COLUMNS`` for one evaluation."""

SCORE_PREFIX = "score_"
"""The prefix of the per-class columns of a predictions table."""

UNDECIDED = "undecided"
"""The decision for a trial whose prediction set has several classes."""

SCORE_COLUMNS = [
    *EVALUATION_COLUMNS,
    *("level", "metric", "value", "fold_mean", "fold_sd", "ci_low", "ci_high", "chance", "leaky"),
]
"""The columns of ``scores.csv``."""

TEST_COLUMNS = [
    *EVALUATION_COLUMNS,
    *("level", "metric", "unit", "permutations", "observed", "null_mean", "p", "p_adjusted"),
    *("method", "headline"),
]
"""The columns of ``tests.csv``."""

HEADLINE_METRIC = "balanced_accuracy"
"""The metric of the headline score."""
