"""The tables of ``predict`` for a model of a continuous target."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.api.prediction_probabilities import flag_recordings
from eegfold.api.prediction_summary import Predictions, ScoredWindows, summarize_predictions
from eegfold.containers.findings import Finding, sort_by_severity
from eegfold.containers.schema import NESTED_IDENTITIES, SCORE_PREFIX, TARGET_COLUMN, VALUE_OUTPUT
from eegfold.metrics.regression import compute_terms, score_sums
from eegfold.persistence.model_card import ModelCard
from eegfold.targets.values import compute_task_targets
from eegfold.utils.errors import InputError

logger = logging.getLogger(__name__)


def summarize_values(scored_groups: list[ScoredWindows], target: str, findings: list[Finding]) -> Predictions:
    """Combine the predicted values of windows into the tables that ``predict`` returns.

    Parameters
    ----------
    scored_groups : list of ScoredWindows
    target : str
        The column with the true values, which the new data need not have.
    findings : list of Finding
        The warnings from reading the source.

    Returns
    -------
    Predictions
    """
    predictions = summarize_predictions(scored_groups, [VALUE_OUTPUT], findings)
    findings = [finding for finding in predictions.findings if finding.code != "labels_unknown_to_model"]
    keys = list(NESTED_IDENTITIES)
    sources = []
    for group in scored_groups:
        metadata, values = group.trial_metadata, np.nan
        if any(
            str(name).lower() == target.lower() and column.notna().any() for name, column in metadata.items()
        ):
            try:
                values = compute_task_targets(metadata, target)
            except InputError as error:
                logger.debug("The new data's target is invalid.", exc_info=True)
                message = f"The predictions are not compared with the true values. {error}"
                findings.append(Finding("trials", "warning", message, code="invalid_true_values"))
        sources.append(metadata[keys].astype("str").assign(**{TARGET_COLUMN: values}))
    true_values = pd.concat(sources, ignore_index=True)

    tables = {}
    for level, table in (("window", predictions.windows), ("trial", predictions.trials)):
        if level == "window" and true_values["trial"].isna().any():
            true = true_values[TARGET_COLUMN]  # Only a table has rows outside trials, and they are in order.
        else:
            true = (
                table[keys].astype("str").merge(true_values.drop_duplicates(keys), how="left")[TARGET_COLUMN]
            )
        table = table.copy()
        table["predicted"] = table.pop(SCORE_PREFIX + VALUE_OUTPUT)
        tables[level] = table.assign(**{TARGET_COLUMN: true.to_numpy(float)})
    return replace(
        predictions,
        windows=tables["window"],
        trials=tables["trial"],
        agreement=_compute_agreement(tables),
        findings=sort_by_severity(dict.fromkeys(findings)),
    )


def flag_values(predictions: Predictions, features: NDArray, card: ModelCard) -> Predictions:
    """Add the prediction interval and the ``flag`` to the trials, or to the windows if there are none."""
    flags, findings = flag_recordings(predictions.windows, features, card)
    name = "windows" if predictions.trials.empty else "trials"
    table = getattr(predictions, name)
    if interval := card.prediction_interval:
        n_windows = table["windows"] - table["rejected"] if name == "trials" else np.ones(len(table))
        half_widths = interval.compute_half_widths(n_windows)
        table = table.assign(
            interval_low=table["predicted"] - half_widths, interval_high=table["predicted"] + half_widths
        )
    keys = list(flags.columns.drop("flag"))
    table = table.assign(flag=table[keys].merge(flags, how="left", on=keys)["flag"].array)
    return replace(
        predictions, findings=sort_by_severity([*predictions.findings, *findings]), **{name: table}
    )


def _compute_agreement(tables_by_level: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Compute the metrics at each level. Here R² compares with the mean of the new data's true values."""
    metrics = ("r2", "mae", "pearson_r")
    records = {}
    for level, table in tables_by_level.items():
        true, predicted = table[[TARGET_COLUMN, "predicted"]].dropna().to_numpy(float).T
        if len(true):
            center = true.mean() if np.ptp(true) else true[0]
            sums = compute_terms(true - center, predicted - center).sum(axis=1)
            records[level] = (len(true), *(float(score_sums(metric, sums)) for metric in metrics))
    return pd.DataFrame.from_dict(records, "index", columns=["count", *metrics])
