"""The closed-form ridge test, compared with refitting scikit-learn's ``RidgeClassifier``."""

import numpy as np
import pandas as pd
import pytest
from helpers.stats_studies import SCHEDULER, make_windows, run_cross_validation
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from eegfold.config.evaluation import EvaluationSettings
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import find_protocol
from eegfold.stats.permutation import PermutationScheme
from eegfold.stats.ridge import PermutationRidge
from eegfold.stats.significance import run_permutation_tests


def compute_reference_decisions(features, labels, splits, alpha):
    """Compute out-of-fold decision values of shape (n_windows, n_classes) with scikit-learn."""
    decisions = np.full((len(labels), labels.max() + 1), -1e9)
    for split in splits:
        model = make_pipeline(StandardScaler(), RidgeClassifier(alpha, fit_intercept=False))
        model.fit(features[split.train].astype(float), labels[split.train])
        values = model.decision_function(features[split.test].astype(float))
        decisions[np.ix_(split.test, model.classes_)] = np.c_[-values, values] if values.ndim == 1 else values
    return decisions


@pytest.mark.parametrize("level", ["trial", "window"])
@pytest.mark.parametrize(
    ("protocol", "design"),
    [
        ("trial", {"n_classes": 3}),
        ("shuffled", {}),
        ("trial:each", {"n_subjects": 1}),
        ("within-trial", {"n_subjects": 2, "n_channels": 20}),
        (
            "subject",
            {"label_level": "subject", "n_subjects": 9, "n_classes": 3, "n_trials": 3, "n_channels": 40},
        ),
        ("subject-stimulus:3", {"label_level": "stimulus", "n_classes": 4}),
    ],
)
def test_closed_form_predictions_equal_refitted_predictions(protocol, design, level):
    windows = make_windows(**design, effect=1)
    features, groups = windows.features, GroupIndex(windows.rows)
    features[:, 0] = 3.3
    features[:, 2] = np.arange(len(features)) == 7  # Constant in the training rows of one fold.
    features[11, 3] = 1e9
    splits = make_protocol_splits(groups, find_protocol(protocol), EvaluationSettings()).splits
    scheme = PermutationScheme.from_groups(groups)
    permutations = scheme.draw_permutations(3, np.random.default_rng(0))
    ridge = PermutationRidge(features, scheme.group_codes, alpha=7.0)
    [(_, predictions)] = ridge.predict_permutations(splits, groups[level], permutations)
    for labels, predicted in zip(permutations, predictions, strict=True):
        decisions = compute_reference_decisions(features, labels[scheme.group_codes], splits, alpha=7.0)
        expected = pd.DataFrame(decisions).groupby(groups[level]).mean().idxmax(axis=1)
        assert predicted.tolist() == expected.tolist()


def test_observed_scores_equal_refitted_scores():
    windows = make_windows(n_subjects=1, n_trials=30, effect=1)
    evaluation = {"protocols": "trial,trial:each", "goal": "trial"}
    cv_result = run_cross_validation(windows, evaluation=evaluation, statistics={"ridge_test": True})
    tests = run_permutation_tests(cv_result, SCHEDULER).tables["tests"]
    tests = tests.query("method == 'surrogate'").set_index("protocol")
    task = cv_result.plan.tasks[0]
    labels = task.groups.labels
    decisions = {
        protocol_splits.protocol.name: compute_reference_decisions(
            windows.features, labels, protocol_splits.splits, alpha=6 * 3
        )
        for protocol_splits in task.protocols.applicable
    }
    trial_predictions = decisions["trial"].reshape(30, 3, 2).mean(axis=1).argmax(axis=1)
    assert tests.loc["trial", "observed"] == pytest.approx(
        balanced_accuracy_score(labels[::3], trial_predictions)
    )
    recalls = (decisions["trial:each"].argmax(axis=1) == labels).reshape(30, 3).mean(axis=1)
    assert tests.loc["trial:each", ["level", "metric"]].tolist() == ["window", "mean_recall"]
    assert tests.loc["trial:each", "observed"] == pytest.approx(recalls.mean())


def test_effect_is_detected_with_imbalanced_classes():
    windows = make_windows(n_subjects=1, n_trials=240, effect=1.5)
    labels = windows.rows["label"].cat.codes.to_numpy()
    imbalanced = windows.take(np.flatnonzero((labels == 0) | (np.arange(len(labels)) // 3 % 6 == 0)))
    result = run_permutation_tests(run_cross_validation(imbalanced), SCHEDULER)
    assert result.tables["tests"]["p"].item() < 0.01
