"""The linear classifiers agree with scikit-learn's, and report non-convergence."""

import numpy as np
import pytest
from helpers.synthetic_tables import make_feature_table
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import eegfold
from eegfold.estimators.linear import ShrinkageLDA, WhitenedLogisticRegression


def make_dataset(n_classes, n_samples=400, n_features=20):
    X, y = make_classification(
        n_samples, n_features, n_informative=6, n_classes=n_classes, flip_y=0.1, random_state=0
    )
    return scale(X).astype(np.float32), y


@pytest.mark.parametrize(("n_classes", "n_samples", "n_features"), [(2, 400, 20), (4, 400, 20), (3, 60, 150)])
def test_logistic_regression_matches_scikit_learn(n_classes, n_samples, n_features):
    X, y = make_dataset(n_classes, n_samples, n_features)
    weights = 1.0 + y
    reference = LogisticRegression(alpha=1 / 0.3, tol=1e-9, max_iter=5000).fit(X.astype(float), y, weights)
    estimator = WhitenedLogisticRegression(C=0.3).fit(X, y, weights)
    np.testing.assert_allclose(estimator.predict_proba(X), reference.predict_proba(X), atol=5e-3)


@pytest.mark.parametrize(("n_samples", "n_features"), [(400, 20), (60, 150)])
def test_lda_matches_scikit_learn(n_samples, n_features):
    X, y = make_dataset(3, n_samples, n_features)
    residuals = X - np.array([X[y == label].mean(axis=0) for label in range(3)])[y]
    stds = residuals.std(axis=0)
    estimator = ShrinkageLDA().fit(X, y)
    assert estimator.shrinkage_ == pytest.approx(ledoit_wolf_shrinkage(residuals / stds), rel=1e-3)
    reference = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=estimator.shrinkage_).fit(X / stds, y)
    np.testing.assert_allclose(estimator.predict_proba(X), reference.predict_proba(X / stds), atol=1e-3)


def test_logistic_regression_warns_at_max_iter():
    with pytest.warns(ConvergenceWarning, match="did not converge within max_iter=2 iterations"):
        estimator = WhitenedLogisticRegression(max_iter=2).fit(*make_dataset(3))
    assert estimator.n_iter_ == 2


@pytest.mark.parametrize(("max_iter", "n_expected"), [(1, 1), (1000, 0)])
def test_run_reports_non_convergence(max_iter, n_expected):
    settings = {"models.params.logreg.max_iter": max_iter}
    results = eegfold.run(
        make_feature_table(effect=2), models="logreg", protocols="subject", settings=settings
    )
    messages = [finding.message for finding in results.findings if finding.code == "model_warning"]
    assert len(messages) == n_expected
    assert all("logreg" in message and "did not converge" in message for message in messages)
