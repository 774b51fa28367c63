"""Fitting a view from chunks of its rows gives the model that its scaled copy gives."""

import numpy as np

from eegfold.estimators.multiview import stacking
from eegfold.estimators.multiview.estimator import MultiViewClassifier
from eegfold.features.views.tables import make_table_views
from eegfold.model_selection.inner_folds import make_label_free_splits


def test_chunked_fit_and_permutations_equal_those_in_memory(monkeypatch):
    rng = np.random.default_rng(0)
    rows = np.arange(6000)
    trials, permutations = rows // 10, rng.integers(3, size=(4, 600), dtype=np.uint8)
    y = permutations[0, trials]
    X = (rng.normal(size=(len(rows), 12)) + 0.3 * rng.normal(size=(3, 12))[y]).astype(np.float32)
    weights, splits = rng.integers(1, 4, len(rows)), make_label_free_splits([trials], 0)
    design = stacking.TrainingDesign(make_table_views(12), weights, trials, splits, rows)

    def predict_scores():
        model = MultiViewClassifier().fit(X, y, design)
        batches = model.predict_permutations(X, trials, permutations, X[:50], n_classes=3, design=design)
        return np.dstack([model.predict_proba(X[:50]).T, *batches])

    expected = predict_scores()
    monkeypatch.setattr(stacking, "MAX_SCALED_VIEW_VALUES", 0)
    monkeypatch.setattr(stacking, "make_learner", None)
    np.testing.assert_allclose(predict_scores(), expected, atol=1e-3)
