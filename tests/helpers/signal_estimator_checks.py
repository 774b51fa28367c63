"""API checks for estimators of 3D arrays. They run in a worker process, as pyRiemann imports PyTorch."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError, SkipTestWarning
from sklearn.utils import estimator_checks


def check_signal_estimator(estimator):
    """Run ``check_estimator``, which generates 2D data only, and its main checks on 3D data."""
    name = type(estimator).__name__
    with pytest.warns(SkipTestWarning, match="requires input"):
        estimator_checks.check_estimator(estimator)
    estimator_checks.check_no_attributes_set_in_init(name, estimator)
    estimator_checks.check_parameters_default_constructible(name, estimator)
    estimator_checks.check_get_params_invariance(name, estimator)
    estimator_checks.check_set_params(name, estimator)

    y = np.array(["left", "right"])[np.arange(40) % 2]
    signals = np.random.default_rng(0).normal(size=(40, 4, 50))
    signals[y == "left", 0] += 3 * np.sin(np.arange(50))
    X = signals if name == "XdawnClassifier" else signals @ signals.mT / 50
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    with pytest.raises(ValueError, match="expects a 3D array"):
        clone(estimator).fit(X[:, 0], y)

    fitted = clone(estimator).fit(X, y)
    assert vars(fitted).keys() - fitted.get_params().keys() == set(estimator.stored_attributes)
    assert fitted.score(X, y) == 1
    assert fitted.decision_function(X).shape == (40,)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X)
    )
    with pytest.raises(ValueError, match="expecting 4 features"):
        fitted.predict(X[:, :3])
