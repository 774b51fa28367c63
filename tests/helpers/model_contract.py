"""The fits of the leakage contract test, in a module that worker processes can import."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from helpers.synthetic_tables import make_windows_with_all_identities

from eegfold.config.study import Study
from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import BuildContext
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.trainer import Trainer

FAST_PARAMS = {"n_estimators": 8, "max_epochs": 1, "encoder_epochs": 1, "max_pairs": 1}
"""Hyperparameters that make a fit fast, for the estimators that have them."""


class ContractScores(NamedTuple):
    """The test scores of one split, before and after changes to the test data."""

    original: np.ndarray
    with_flipped_labels: np.ndarray
    with_perturbed_trial: np.ndarray
    is_unperturbed: np.ndarray


def compute_contract_scores(model_name):
    """Map each protocol that the model supports to the ``ContractScores`` of its last split."""
    windows = make_windows_with_all_identities()
    study, model = resolve_flicker_model(Study(), _make_fast_model(model_name), windows)
    scores_by_protocol = {}
    for protocol in filter(model.supports_protocol, PROTOCOLS.values()):
        split = make_protocol_splits(GroupIndex(windows.rows), protocol, study.evaluation).splits[-1]
        pipeline = DecodingPipeline(study, Trainer(model, protocol))
        test_trials = windows.rows["trial"].to_numpy()[split.test]
        is_perturbed = test_trials == test_trials[0]
        scores_by_protocol[protocol.name] = ContractScores(
            original=_fit_and_score(pipeline, windows, split),
            with_flipped_labels=_fit_and_score(pipeline, _flip_labels(windows, split.test), split),
            with_perturbed_trial=_fit_and_score(
                pipeline, _perturb_windows(windows, split.test[is_perturbed]), split
            ),
            is_unperturbed=~is_perturbed,
        )
    return scores_by_protocol


def resolve_flicker_model(study, model, windows):
    """Give the classes flicker frequencies if the model needs them."""
    if model.registry_name != "fbcca":
        return study, model
    frequencies = {name: 9.0 + index for index, name in enumerate(windows.rows["label"].cat.categories)}
    models = study.models.model_copy(update={"flicker_frequencies": frequencies})
    return model.resolve_settings(study.model_copy(update={"models": models}), model, windows)


def _make_fast_model(model_name):
    model = MODELS[model_name]
    known_params = model.build_estimator(BuildContext()).get_params()
    params = {name: value for name, value in FAST_PARAMS.items() if name in known_params}
    if model_name == "hist-boosting":
        params["max_iter"] = 8
    return model.override_params(params)


def _fit_and_score(pipeline, windows, split):
    transformed = pipeline.transform(windows)
    return pipeline.fit(transformed.take(split.train)).predict_scores(transformed.take(split.test))


def _flip_labels(windows, indices):
    metadata = windows.rows.copy()
    labels = metadata["label"].cat
    metadata.loc[indices, "label"] = labels.categories[1 - labels.codes[indices]]
    return replace(windows, rows=metadata)


def _perturb_windows(windows, indices):
    features, signals = windows.features.copy(), windows.signals.copy()
    features[indices] = 50 - 9 * features[indices]
    signals[indices] = 9 * signals[indices, ::-1]
    return replace(windows, features=features, signals=signals)
