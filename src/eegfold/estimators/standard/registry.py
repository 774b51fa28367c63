"""The registry entries of the standard pipelines."""

from eegfold.estimators.specification import ModelSpec
from eegfold.estimators.standard.settings import resolve_fbcca, resolve_filter_bank, resolve_trca
from eegfold.transfer.filter_bank import (
    compute_bank_covariances,
    compute_canonical_correlations,
    compute_motor_bank_covariances,
)
from eegfold.transfer.signals import align_signals, compute_aligned_covariances

STANDARD_MODELS = (
    ModelSpec(
        "csp",
        "common spatial patterns and a linear discriminant, for motor imagery",
        "eegfold.estimators.standard.covariance:CSPClassifier",
        input_type="signals",
        transform_signals=compute_aligned_covariances,
        prefers_whole_trials=True,
    ),
    ModelSpec(
        "fbcsp",
        "filter-bank common spatial patterns, for motor imagery",
        "eegfold.estimators.standard.covariance:FilterBankCSPClassifier",
        input_type="signals",
        transform_signals=compute_motor_bank_covariances,
        prefers_whole_trials=True,
        resolve_settings=resolve_filter_bank,
    ),
    ModelSpec(
        "mdm",
        "minimum Riemannian distance to each class's mean covariance",
        "eegfold.estimators.standard.covariance:MDMClassifier",
        input_type="signals",
        transform_signals=compute_bank_covariances,
        prefers_whole_trials=True,
        resolve_settings=resolve_filter_bank,
        relative_cost=20,
    ),
    ModelSpec(
        "fbcca",
        "filter-bank canonical correlation with the flicker frequencies, for SSVEP",
        "eegfold.estimators.standard.ssvep:FBCCAClassifier",
        get_adaptive_params=lambda context: {"class_names": context.class_names},
        input_type="signals",
        transform_signals=compute_canonical_correlations,
        prefers_whole_trials=True,
        resolve_settings=resolve_fbcca,
    ),
    ModelSpec(
        "trca",
        "ensemble task-related component analysis, for phase-locked SSVEP",
        "eegfold.estimators.standard.ssvep:TRCAClassifier",
        get_adaptive_params=lambda context: {
            "class_names": context.class_names,
            "sfreq": context.sfreq or 250.0,
        },
        input_type="signals",
        transform_signals=align_signals,
        prefers_whole_trials=True,
        resolve_settings=resolve_trca,
        is_time_locked=True,
        relative_cost=2,
    ),
)
