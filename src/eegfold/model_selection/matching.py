"""Dividing a task's strata into matched sets: small groups of samples with nearly equal covariates.

Regression cannot remove every trace of a covariate from the EEG, and can even add one (Hamdan et al. 2023).
Within a matched set, such a trace says almost nothing about the label. Scores and permutations within the
sets therefore stay valid whatever the model has learned.
"""

import heapq
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.strata import Strata
from eegfold.model_selection.covariate_basis import CovariateRegression
from eegfold.model_selection.groups import GroupIndex
from eegfold.utils.errors import InputError
from eegfold.utils.grouping import combine_codes, find_first_indices, split_indices_by_group
from eegfold.utils.options import format_option
from eegfold.utils.text import format_list

_MIN_MEAN_SET_SIZE = 4
"""Smaller sets match more closely, but each set costs one degree of freedom."""
_CATEGORY_WEIGHT = 100.0
_TIE_BREAKING_WEIGHT = 0.1
_MIN_INFORMATIVE_SETS = 2
_MAX_RANK_CORRELATION = 0.9999


def match_on_covariates(
    groups: GroupIndex, covariates: pd.DataFrame, window_strata: NDArray[np.int64]
) -> tuple[Strata, NDArray[np.int64]]:
    """Refine the strata of ``groups`` into matched sets.

    Parameters
    ----------
    groups : GroupIndex
    covariates : DataFrame of n_windows rows
    window_strata : ndarray of shape (n_windows,)
        The scoring strata without the covariates.

    Returns
    -------
    strata : Strata
    window_strata : ndarray of shape (n_windows,)

    Raises
    ------
    InputError
        If the covariates determine the label.
    """
    strata, units = groups.strata, groups[groups.permuted_identity]
    samples = groups[groups.get_coarsest_label_level(within="dataset")]
    for name, values in covariates.items():
        if _determines_label(groups, values):
            raise _make_separation_error([name])
    names = tuple(covariates)
    # A covariate that is constant within the strata, as age is within subjects, needs no matching.
    covariates = covariates.loc[:, covariates.groupby(window_strata).nunique().max() > 1]
    if covariates.empty:
        return replace(strata, covariates=names, unmatched_codes=window_strata), window_strata
    parent_codes = [groups[parent] for parent in groups.permutation_parents]
    if strata.level_codes is not None:
        parent_codes.append(strata.level_codes)
    # Permuted stimuli span subjects, so a covariate of their trials needs its own sets for scoring.
    is_per_unit = units.max() >= samples.max() or covariates.groupby(units).nunique().max(axis=None) == 1
    level_codes = _match_units(
        groups, covariates, units, combine_codes([np.zeros_like(units), *parent_codes])
    )
    set_codes = level_codes if is_per_unit else _match_units(groups, covariates, samples, window_strata)
    set_codes = combine_codes([window_strata, set_codes])
    outcomes = pd.Series(groups.labels if groups.targets is None else groups.targets)
    is_informative = outcomes.groupby(set_codes).transform("nunique").to_numpy() > 1
    n_informative_sets = len(np.unique(set_codes[is_informative]))
    lacks_class = groups.targets is None and outcomes[is_informative].nunique() < groups.n_classes
    if lacks_class or n_informative_sets < min(_MIN_INFORMATIVE_SETS, int(set_codes.max()) + 1):
        raise _make_separation_error(list(covariates))
    return replace(
        strata, covariates=names, level_codes=level_codes, unmatched_codes=window_strata
    ), set_codes


def _match_units(
    groups: GroupIndex, covariates: pd.DataFrame, units: NDArray[np.int64], strata: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Match the ``units`` of each of ``strata`` on their mean covariates, and return each window's set."""
    unit_strata = combine_codes([strata[find_first_indices(units)]])
    n_units, n_strata = len(unit_strata), int(unit_strata.max()) + 1
    set_size = max(_MIN_MEAN_SET_SIZE, (n_units / n_strata) ** (1 / 3))
    n_sets = n_strata + round((n_units - n_strata) / set_size)

    def average_units(values: pd.DataFrame) -> pd.DataFrame:
        # Single precision removes the differences that averaging equal values introduces.
        return values.astype(float).groupby(units).mean().astype(np.float32).astype(float)

    numbers = average_units(covariates.select_dtypes(float))
    categories = covariates.select_dtypes("category")
    indicators = average_units(pd.get_dummies(categories)) if categories.shape[1] else numbers.iloc[:, :0]
    # Ranks resolve the bulk of a skewed covariate, and values its tail.
    coordinates = _standardize(np.hstack([numbers, numbers.rank()]))
    n_cells = len(np.unique(np.column_stack([unit_strata, indicators]), axis=0))
    n_continuous = int((numbers.groupby(unit_strata).nunique().max() > 1).sum())
    if n_continuous <= 1 and n_cells <= (n_sets // 2 if n_continuous else n_sets):
        coordinates = np.hstack([coordinates, _CATEGORY_WEIGHT * indicators])
    else:
        # Too few units agree in every covariate, so they are matched on the label that these predict.
        outcomes = pd.get_dummies(groups.labels) if groups.targets is None else pd.DataFrame(groups.targets)
        regressors = pd.concat([numbers, indicators], axis="columns", ignore_index=True)
        responses = average_units(outcomes).to_numpy()
        regression = CovariateRegression.from_training_rows(regressors, responses, penalty=1.0)
        propensities = _standardize(regression.predict_effects(regressors))
        coordinates = np.hstack([propensities, _TIE_BREAKING_WEIGHT * np.hstack([coordinates, indicators])])
    return _bisect_strata(coordinates, unit_strata, n_sets)[units]


def _standardize(values: NDArray) -> NDArray[np.float64]:
    return np.asarray(
        (values - values.mean(axis=0)) / np.where(np.ptp(values, axis=0), values.std(axis=0), 1)
    )


def _bisect_strata(
    coordinates: NDArray[np.float64], strata: NDArray[np.int64], n_sets: int
) -> NDArray[np.int64]:
    """Split the set with the largest scatter at the mean of its widest coordinate, up to ``n_sets`` sets."""
    codes = strata.copy()
    heap: list[tuple[float, int, NDArray[np.int64], NDArray[np.bool_]]] = []

    def push_set(indices: NDArray[np.int64]) -> None:
        values = coordinates[indices]
        scatters = len(values) * values.var(axis=0)
        column = values[:, scatters.argmax()]
        is_upper = column > column.mean()
        if 0 < is_upper.sum() < len(indices):
            heapq.heappush(heap, (-scatters.max(), int(indices[0]), indices, is_upper))

    for indices in split_indices_by_group(strata):
        push_set(indices)
    for code in range(strata.max() + 1, n_sets):
        if not heap:
            break
        *_, indices, is_upper = heapq.heappop(heap)
        codes[indices[is_upper]] = code
        push_set(indices[is_upper])
        push_set(indices[~is_upper])
    return codes


def _determines_label(groups: GroupIndex, values: pd.Series) -> bool:
    """Return whether each category has one label, or a number orders the targets or the classes."""
    outcomes = pd.Series(groups.labels if groups.targets is None else groups.targets, values.index)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return bool(outcomes.groupby(values).nunique().max() == 1)
    if groups.targets is not None:
        return values.nunique() > 1 and abs(values.corr(outcomes, "spearman")) > _MAX_RANK_CORRELATION
    ranges = values.groupby(outcomes).agg(["min", "max"]).sort_values("min").to_numpy()
    return bool((ranges[1:, 0] > ranges[:-1, 1]).all())


def _make_separation_error(names: list[str]) -> InputError:
    return InputError(
        f"The label is determined by {format_list(names)}: too few samples have similar covariates and "
        "different labels, so no analysis can separate their effects. Remove such columns from "
        f"{format_option('covariates')}, or add data in which the labels overlap.",
        code="label_determined_by_covariate",
    )
