"""One-vs-one margins are converted to class scores, wherever the SVM is nested."""

import numpy as np
import pytest
from helpers.synthetic_tables import make_feature_table
from sklearn.datasets import make_blobs
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import RFE
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, NuSVC

import eegfold
from eegfold.estimators.multiclass import convert_ovo_to_ovr, predict_class_scores
from eegfold.estimators.svm.classifier import KernelSVC

ESTIMATOR_FACTORIES = {
    "SVC": lambda shape: SVC(decision_function_shape=shape),
    "NuSVC": lambda shape: NuSVC(decision_function_shape=shape),
    "KernelSVC": lambda shape: KernelSVC(decision_function_shape=shape),
    "pipeline": lambda shape: make_pipeline(StandardScaler(), SVC(decision_function_shape=shape)),
    "search": lambda shape: GridSearchCV(
        make_pipeline(StandardScaler(), SVC()), {"svc__decision_function_shape": [shape]}, cv=2
    ),
    "search in pipeline": lambda shape: make_pipeline(
        StandardScaler(), GridSearchCV(NuSVC(decision_function_shape=shape), {"nu": [0.3]}, cv=2)
    ),
    "RFE": lambda shape: RFE(SVC(kernel="linear", decision_function_shape=shape), n_features_to_select=3),
    "stacking": lambda shape: StackingClassifier(
        [("ridge", RidgeClassifier())], SVC(decision_function_shape=shape), cv=2
    ),
    "one-vs-rest": lambda shape: OneVsRestClassifier(SVC(decision_function_shape=shape)),
}


@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize("make_estimator", ESTIMATOR_FACTORIES.values(), ids=ESTIMATOR_FACTORIES)
def test_class_scores_do_not_depend_on_decision_function_shape(make_estimator, n_classes):
    X, y = make_blobs(240, 4, centers=n_classes, random_state=0)
    ovo_scores = predict_class_scores(make_estimator("ovo").fit(X, y), X, n_classes)
    ovr_scores = predict_class_scores(make_estimator("ovr").fit(X, y), X, n_classes)
    np.testing.assert_allclose(ovo_scores, ovr_scores)


def test_ovo_conversion_matches_scikit_learn():
    X, y = make_blobs(200, 4, centers=5, cluster_std=6, random_state=0)
    svc = SVC().fit(X, y)
    expected = svc.decision_function(X)
    pair_margins = svc.set_params(decision_function_shape="ovo").decision_function(X)
    np.testing.assert_array_equal(convert_ovo_to_ovr(pair_margins, 5), expected)


def test_decision_function_with_wrong_number_of_columns_is_rejected():
    X, y = make_blobs(60, 4, centers=4, random_state=0)
    with pytest.raises(ValueError, match="returned 4 columns for 3 classes"):
        predict_class_scores(RidgeClassifier().fit(X, y), X, 3)


def test_run_scores_ovo_svms_like_the_default():
    results = eegfold.run(
        make_feature_table(n_classes=3, effect=20, subject=0, trial=0),
        models={"default": SVC(), "ovo": SVC(decision_function_shape="ovo"), "svm-rbf": "svm-rbf"},
        protocols="subject",
        settings={"models.params.svm-rbf.decision_function_shape": "ovo"},
    )
    scores = results.scores.query("metric == 'accuracy' and level == 'window'").set_index("model")["value"]
    assert scores["default"] > 0.8
    assert scores["ovo"] == scores["default"]
    assert scores["svm-rbf"] == pytest.approx(scores["default"], abs=0.01)
