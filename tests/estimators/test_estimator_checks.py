"""eegfold's estimators follow scikit-learn's API, and declare the attributes that a model file stores."""

import numpy as np
import pytest
from helpers.signal_estimator_checks import check_signal_estimator
from helpers.synthetic_tables import make_windows_with_all_identities
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from eegfold.estimators.linear import ShrinkageLDA, WhitenedLogisticRegression
from eegfold.estimators.multiview.estimator import MultiViewClassifier, MultiViewRegressor
from eegfold.estimators.riemannian import TangentSpaceClassifier, XdawnClassifier
from eegfold.estimators.stimulus.base import MetadataClassifier
from eegfold.estimators.stimulus.mixture import StimulusMixture
from eegfold.estimators.stimulus.probe import StimulusProbe
from eegfold.estimators.stimulus.transfer_lda import TransferLDA
from eegfold.estimators.svm import classifier as svm_classifier
from eegfold.estimators.svm.classifier import KernelSVC
from eegfold.execution.executor import Executor, WorkerTask

FEATURE_ESTIMATORS = [
    # The sample weight checks compare fits to 1e-7, which needs a tight tolerance.
    WhitenedLogisticRegression(tol=1e-10),
    ShrinkageLDA(),
    MultiViewClassifier(),
    MultiViewRegressor(),
    KernelSVC(),
    TransferLDA(),
    StimulusMixture(),
    StimulusMixture(whole_trial=True),
    StimulusMixture(whole_trial=True, moments=False),
    StimulusProbe(),
]


def get_expected_failures(estimator):
    if isinstance(estimator, KernelSVC):
        reason = "As in SVC, gamma='scale' uses the variance of the unweighted samples."
    elif isinstance(estimator, StimulusProbe):
        reason = "The weights apply only to the labels of a stimulus, not to its time course."
    else:
        return {}
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(FEATURE_ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def get_expected_rbf_solver_failures(estimator):
    reason = "n_iter_ counts libsvm's iterations, and a fit with a finite max_iter is always left to libsvm."
    return get_expected_failures(estimator) | {"check_non_transformer_estimators_n_iter": reason}


@parametrize_with_checks([KernelSVC()], expected_failed_checks=get_expected_rbf_solver_failures)
def test_rbf_solver_passes_scikit_learn_checks(estimator, check, monkeypatch):
    """The checks use so few samples that KernelSVC would otherwise delegate to SVC."""
    monkeypatch.setattr(svm_classifier, "_MAX_SVC_SAMPLES", 0)
    check(estimator)


@pytest.mark.parametrize("estimator", [TangentSpaceClassifier(), XdawnClassifier()], ids=repr)
def test_signal_estimator_follows_scikit_learn_api(estimator):
    Executor(jobs=1).run_task(check_signal_estimator, WorkerTask("Test", (estimator,)), isolate=True)


@pytest.mark.parametrize("n_repeats", [1, 2])  # KernelSVC delegates 128 samples to SVC, but not 256.
@pytest.mark.parametrize("estimator", FEATURE_ESTIMATORS, ids=repr)
def test_stored_attributes_are_exactly_the_fitted_attributes(estimator, n_repeats):
    windows = make_windows_with_all_identities()
    windows = windows.take(np.repeat(np.arange(len(windows)), n_repeats))
    fit_params = {"metadata": windows.rows} if isinstance(estimator, MetadataClassifier) else {}
    fitted = clone(estimator).fit(
        windows.features.astype(float), windows.rows["label"].cat.codes.to_numpy(), **fit_params
    )
    assert vars(fitted).keys() - fitted.get_params().keys() == set(estimator.stored_attributes)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("estimator", FEATURE_ESTIMATORS, ids=repr)
def test_fit_rejects_non_finite_float32_features(estimator, value):
    X, y = np.ones((10, 3), dtype=np.float32), np.arange(10) % 2
    X[4, 1] = value
    with pytest.raises(ValueError, match="Input X contains"):
        clone(estimator).fit(X, y)


def test_metadata_of_wrong_length_is_rejected():
    windows = make_windows_with_all_identities()
    with pytest.raises(ValueError, match="metadata has 128 rows, but X has 10 samples"):
        TransferLDA().fit(windows.features[:10], np.arange(10) % 2, metadata=windows.rows)
