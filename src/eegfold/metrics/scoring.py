"""Scoring a predictions table of either target type."""

import pandas as pd

from eegfold.containers.metric_specs import REGRESSION_METRICS
from eegfold.containers.windows import is_regression
from eegfold.metrics.classification import METRICS
from eegfold.metrics.regression import RegressionScorer, get_regression_levels
from eegfold.metrics.scorer import SamplingDesign, Scorer, get_score_levels


def make_scorer(predictions: pd.DataFrame, sampling: SamplingDesign, level: str) -> Scorer | RegressionScorer:
    """Make the scorer for the target type of ``predictions``. The parameters are those of the scorers."""
    return (RegressionScorer if is_regression(predictions) else Scorer)(predictions, sampling, level)


def make_score_table(predictions: pd.DataFrame, sampling: SamplingDesign) -> pd.DataFrame:
    """Compute every metric of the target type at every level.

    Parameters
    ----------
    predictions : DataFrame
        The predictions table of one evaluation.
    sampling : SamplingDesign

    Returns
    -------
    DataFrame
        The columns are ``level``, ``metric`` and the keys of ``Scorer.summarize_metric``.
    """
    levels = get_score_levels(predictions)
    if is_regression(predictions):
        levels += get_regression_levels(predictions)
    records = []
    for level in levels:
        scorer = make_scorer(predictions, sampling, level)
        for metric in REGRESSION_METRICS if is_regression(predictions) else METRICS:
            records.append({"level": level, "metric": metric, **scorer.summarize_metric(metric)})
    return pd.DataFrame(records)
