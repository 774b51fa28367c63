import numpy as np
import pytest
from sklearn.linear_model import Ridge

from eegfold.containers.segments import View
from eegfold.estimators.multiview import learners
from eegfold.estimators.multiview.learners import PENALTIES, Fold, make_learner, make_operator


def make_problem(n_columns, n_labelings):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, n_columns)).astype(np.float32)
    weights = rng.integers(1, 4, 40).astype(np.float32)
    X -= weights @ X / weights.sum()
    group_codes = np.arange(40) % 8
    targets = rng.standard_normal((8, 2, n_labelings)).astype(np.float32)
    validation = make_operator(np.ones(10), np.arange(10), np.arange(30, 40), (10, 40))
    return X, targets, Fold(np.arange(30), weights[:30], group_codes[:30], 8, validation)


def predict_levels(learner, fold, targets):
    """Return each level's predictions, after checking the moments that are computed without them."""
    validation = learner.validate(fold, targets)
    levels = np.eye(len(PENALTIES), dtype=np.float32)[:, :, None].repeat(targets[0].size, axis=2)
    predictions = np.array([validation.combine_levels(factors) for factors in levels])
    values = np.random.default_rng(1).standard_normal(predictions.shape[1:], dtype=np.float32)
    expected = [np.square(predictions).sum(axis=1), (predictions * values).sum(axis=1)]
    np.testing.assert_allclose(validation.compute_moments(values), expected, rtol=1e-3, atol=1e-4)
    return predictions.reshape(len(PENALTIES), -1, *targets.shape[1:])


def predict_reference(X, targets, fold, penalty, is_dual):
    """Predict with scikit-learn, without the intercept."""
    rows, weights = X[fold.train].astype(float), fold.weights.astype(float)
    mean = np.average(rows, axis=0, weights=weights)
    squares = np.square(rows - mean).sum(axis=1)
    mean_eigenvalue = squares.mean() if is_dual else weights @ squares / X.shape[1]
    y = targets.reshape(len(targets), -1)[fold.group_codes]
    ridge = Ridge(penalty * mean_eigenvalue).fit(rows, y, sample_weight=weights)
    return ((X[30:] - mean) @ ridge.coef_.T).reshape(10, *targets.shape[1:])


@pytest.mark.parametrize("n_labelings", [1, 30])
@pytest.mark.parametrize("n_columns", [3, 20, 100])
def test_validation_predictions_equal_weighted_ridge(n_columns, n_labelings):
    X, targets, fold = make_problem(n_columns, n_labelings)
    predictions = predict_levels(make_learner(View("all", "features", 0, n_columns), X), fold, targets)
    for level, penalty in enumerate(PENALTIES):
        expected = predict_reference(X, targets, fold, penalty, is_dual=n_columns > len(X))
        np.testing.assert_allclose(predictions[level], expected, atol=1e-4)


def test_large_view_is_the_sum_of_its_blocks(monkeypatch):
    monkeypatch.setattr(learners, "MAX_SOLVE_SIZE", 16)
    monkeypatch.setattr(learners, "_BLOCK_SIZE", 10)
    X, targets, fold = make_problem(20, 3)
    predictions = predict_levels(make_learner(View("all", "features", 0, 20), X), fold, targets)
    expected = sum(predict_reference(block, targets, fold, PENALTIES[2], False) for block in np.hsplit(X, 2))
    np.testing.assert_allclose(predictions[2], expected, atol=1e-4)
