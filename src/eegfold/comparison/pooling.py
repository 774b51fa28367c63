"""Random-effects meta-analysis of one estimate per data set."""

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr, stdtrit

from eegfold.results.conclusion import ALPHA


def pool_estimates(estimates: pd.DataFrame) -> dict[str, float]:
    """Estimate the mean effect over data sets, whose own effects may differ.

    The variance between data sets is DerSimonian and Laird's. The CI and the test are Hartung and Knapp's,
    with a standard error no smaller than the conventional one.

    Parameters
    ----------
    estimates : DataFrame
        One row for each of at least two data sets, with ``effect``, ``ci_low`` and ``ci_high``. A row
        without a CI, as for identical predictions, gets the others' mean variance.

    Returns
    -------
    dict of str to float
        ``effect``, ``ci_low``, ``ci_high``, the two-sided ``p``, and ``tau``, the SD between data sets.
    """
    effects = estimates["effect"].to_numpy(float)
    variances = ((estimates["ci_high"] - estimates["ci_low"]) / (2 * ndtri(1 - ALPHA / 2))) ** 2
    variances = variances.where(np.isfinite(variances) & (variances > 0))
    if variances.isna().all():
        return {"effect": effects.mean(), **dict.fromkeys(("ci_low", "ci_high", "p", "tau"), np.nan)}
    weights, degrees_of_freedom = 1 / variances.fillna(variances.mean()).to_numpy(), len(effects) - 1
    heterogeneity = weights @ (effects - np.average(effects, weights=weights)) ** 2
    tau_squared = max(heterogeneity - degrees_of_freedom, 0) / (
        weights.sum() - weights @ weights / weights.sum()
    )
    weights = 1 / (1 / weights + tau_squared)
    mean = np.average(effects, weights=weights)
    scale = max(weights @ (effects - mean) ** 2 / degrees_of_freedom, 1)
    standard_error = np.sqrt(scale / weights.sum())
    margin = stdtrit(degrees_of_freedom, 1 - ALPHA / 2) * standard_error
    return {
        "effect": mean,
        "ci_low": mean - margin,
        "ci_high": mean + margin,
        "p": 2 * stdtr(degrees_of_freedom, -abs(mean) / standard_error),
        "tau": np.sqrt(tau_squared),
    }
