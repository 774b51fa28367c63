"""Stored model files must load and predict the same in every later release. Never regenerate them.

They were trained on four simulated subjects, and the recording is from a fifth.
"""

import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from helpers.saved_models import call_function, predict_windows

from eegfold.config.study import Study
from eegfold.estimators.registry import MODELS
from eegfold.persistence.model_file import load_model, save_model

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "stored" / "model-1"
VERSION_2_DIRECTORY = VERSION_1_DIRECTORY.with_name("model-2")
"""The models of version 1, saved again, and ``default.eegfold``, which has the gaze regression."""
RECORDING_PATH = VERSION_1_DIRECTORY / "simulated_raw.fif"
EXPECTED_SCORES = pd.read_csv(VERSION_1_DIRECTORY / "expected.csv", index_col="model")


def assert_predicts_expected_scores(name, model_path):
    isolate = name in MODELS and MODELS[name].imports_torch
    windows = call_function(predict_windows, model_path, RECORDING_PATH, isolate=isolate)
    np.testing.assert_allclose(windows[EXPECTED_SCORES.columns], EXPECTED_SCORES.loc[name], atol=2e-3)


@pytest.mark.parametrize("name", EXPECTED_SCORES.index.unique())
def test_version_1_model_predicts_the_stored_scores(name):
    assert_predicts_expected_scores(name, VERSION_1_DIRECTORY / f"{name}.eegfold")


@pytest.mark.parametrize("name", EXPECTED_SCORES.index.unique())
def test_version_2_model_predicts_the_stored_scores(name):
    assert_predicts_expected_scores(name, VERSION_2_DIRECTORY / f"{name}.eegfold")


def test_version_2_model_with_gaze_regression_predicts_the_stored_scores():
    expected = pd.read_csv(VERSION_2_DIRECTORY / "default.csv")
    windows = predict_windows(
        VERSION_2_DIRECTORY / "default.eegfold", VERSION_2_DIRECTORY / "simulated_raw.fif"
    )
    np.testing.assert_allclose(windows[expected.columns], expected, atol=2e-3)


@pytest.mark.parametrize("name", ["knn", "svm-rbf", "svm-rbf-tuned", "trial-mixture", "forest"])
def test_version_1_model_can_be_saved_in_the_current_version(name, tmp_path):
    save_model(load_model(VERSION_1_DIRECTORY / f"{name}.eegfold"), tmp_path / "model.eegfold")
    assert_predicts_expected_scores(name, tmp_path / "model.eegfold")


def test_version_1_card_and_settings_are_migrated_without_loss():
    path = VERSION_1_DIRECTORY / "lda-live.eegfold"
    saved_model = load_model(path)
    card = saved_model.card.model_dump(mode="json")
    with ZipFile(path) as archive:
        stored_card = json.loads(archive.read("eegfold.json"))
    assert (stored_card.pop("format_version"), card["format_version"]) == (1, 3)

    new_score_keys = {
        "candidates": "n_candidates",
        "yardstick": "is_baseline",
        "inflated": "leaky_reference",
        "mended": "leakage_free_reference",
        "new_subjects": "cross_subject_reference",
    }
    for key, value in stored_card.pop("score").items():
        assert card["score"][new_score_keys.get(key, key)] == value
    for stored_finding, finding in zip(stored_card.pop("findings"), card["findings"], strict=True):
        assert stored_finding.items() <= finding.items()
    new_card_keys = {
        "eegfold": "eegfold_version",
        "libraries": "library_versions",
        "created": "created_at",
        "features": "feature_names",
        "classes": "class_counts",
        "leak": "leakage",
        "feature_spreads": "feature_stds",
        "trained_on": "training_hashes",
    }
    for key, value in stored_card.items():
        assert card[new_card_keys.get(key, key)] == value

    assert saved_model.card.channels == ("C4", "T8", "P3", "P4")
    assert (saved_model.card.counts["subject"], saved_model.card.score.protocol) == (4, "subject")
    assert saved_model.pipeline.is_causal
    assert saved_model.pipeline.study.transfer.smoothing == "lds" != Study().transfer.smoothing
