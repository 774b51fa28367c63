"""The outcome of a search over settings, from which the run takes its headline and the headline's test."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.metrics.scorer import SamplingDesign
from eegfold.results.records import SearchRecord


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The score of selecting among candidate pipelines in inner folds.

    Attributes
    ----------
    record : SearchRecord
    predictions : DataFrame
        The predictions table in which each split is scored by the candidate that its training rows select.
    sampling : SamplingDesign
    table : DataFrame
        The content of ``analyses/search.parquet``, with one row per candidate.
    null_scores : ndarray of shape (n_permutations,)
        The score of the whole search for each permutation of the labels. Empty if it was not tested.
    """

    record: SearchRecord
    predictions: pd.DataFrame
    sampling: SamplingDesign
    table: pd.DataFrame
    null_scores: NDArray[np.float64]
