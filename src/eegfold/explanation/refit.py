"""Helpers for refitting a model on some of the headline's splits, since a run keeps no fitted models."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.split import Split
from eegfold.estimators.registry import MODELS
from eegfold.estimators.regressors import REGRESSORS
from eegfold.estimators.specification import ModelSpec
from eegfold.evaluation.plan import Evaluation
from eegfold.evaluation.planning import make_evaluation
from eegfold.model_selection.folds import UnsupportedSplitError
from eegfold.model_selection.protocol_splits import make_protocol_splits

logger = logging.getLogger(__name__)

_MAX_LEAVE_ONE_OUT_FOLDS = 5


def get_configured_model(study: Study, registry_name: str) -> ModelSpec:
    """Get a registered model with the study's hyperparameters, whether or not the run scores it.

    Parameters
    ----------
    study : Study
    registry_name : str
        A key of ``MODELS``.

    Returns
    -------
    ModelSpec
    """
    registry = REGRESSORS if study.is_regression else MODELS
    return registry[registry_name].override_params(study.models.params.get(registry_name, {}))


def make_refit_evaluation(study: Study, headline: Evaluation, model: ModelSpec) -> Evaluation:
    """Make an evaluation of ``model`` with the task, protocol and calibration of ``headline``.

    A leave-one-out protocol is regrouped into five folds, because a few of its own folds would contain too
    few test windows.

    Parameters
    ----------
    study : Study
    headline : Evaluation
    model : ModelSpec

    Returns
    -------
    Evaluation
    """
    protocol_splits = headline.protocol_splits
    if protocol_splits.leave_one_out and len(protocol_splits.splits) > _MAX_LEAVE_ONE_OUT_FOLDS:
        protocol = replace(protocol_splits.protocol, folds=_MAX_LEAVE_ONE_OUT_FOLDS)
        try:
            regrouped = make_protocol_splits(headline.task.groups, protocol, study.evaluation)
        except UnsupportedSplitError:
            logger.debug("Keeping the leave-one-out folds, which cannot be regrouped", exc_info=True)
        else:
            protocol_splits = replace(protocol_splits, splits=regrouped.splits)
    return make_evaluation(study, headline.task, protocol_splits, model, headline.calibration)


def select_evenly_spaced(splits: Sequence[Split], max_splits: int) -> list[Split]:
    """Select evenly spaced splits, so that a per-subject protocol contributes several subjects.

    Parameters
    ----------
    splits : sequence of Split
    max_splits : int

    Returns
    -------
    list of Split
    """
    indices = np.linspace(0, len(splits) - 1, min(max_splits, len(splits))).round().astype(int)
    return [splits[index] for index in indices]


def subsample_stratified(
    indices: NDArray[np.int32], labels: NDArray[np.integer], max_samples: int, rng: np.random.Generator
) -> NDArray[np.int32]:
    """Draw a subsample that preserves the class proportions and has at least one window of each class.

    Parameters
    ----------
    indices : ndarray of shape (n_indices,)
        The windows to draw from.
    labels : ndarray of shape (n_windows,)
        The class codes of all windows.
    max_samples : int
        The approximate size of the subsample.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray
        The sorted subsample, or ``indices`` itself if it has at most ``max_samples`` elements.
    """
    if len(indices) <= max_samples:
        return indices
    class_samples = []
    for label in np.unique(labels[indices]):
        is_member = labels[indices] == label
        class_indices = indices[is_member]
        n_samples = max(len(class_indices) * max_samples // len(indices), 1)
        class_samples.append(rng.permutation(class_indices)[:n_samples])
    return np.sort(np.concatenate(class_samples))
