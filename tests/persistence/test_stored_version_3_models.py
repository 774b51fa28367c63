"""Model files of format version 3 must load and predict the same in every later release.

Never regenerate them. They were trained on simulated subjects, and each source is from a further one.
"""

import json
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest

import eegfold
from eegfold.persistence.model_file import load_model

DIRECTORY = Path(__file__).parents[1] / "stored" / "model-3"
SOURCE_BY_MODEL = {
    **dict.fromkeys(["auto", "auto-regressor", "auto-live", "csp", "fbcsp", "mdm"], "simulated_raw.fif"),
    **dict.fromkeys(["fbcca", "trca"], "simulated_flicker_raw.fif"),
    "auto-table": "simulated_table.csv",
}


def predict_stored_source(model_name, **options):
    source = DIRECTORY / SOURCE_BY_MODEL[model_name]
    return eegfold.predict(DIRECTORY / f"{model_name}.eegfold", source, jobs=1, progress=False, **options)


def assert_matches_stored_tables(predictions, name):
    """Compare the scores, classes, decisions, prediction sets and intervals of the windows and trials."""
    for file_name, table in (
        (f"{name}.csv", predictions.windows),
        (f"{name}-trials.csv", predictions.trials),
    ):
        expected = pd.read_csv(DIRECTORY / file_name)
        actual = table[expected.columns].astype(expected.dtypes)
        pd.testing.assert_frame_equal(actual, expected, check_exact=False, rtol=0, atol=2e-3)


@pytest.mark.parametrize("model_name", SOURCE_BY_MODEL)
def test_version_3_model_predicts_the_stored_values_and_renders_a_page(model_name, tmp_path):
    predictions = predict_stored_source(model_name, report=tmp_path / "page.html")
    assert_matches_stored_tables(predictions, model_name)
    assert "uncalibrated_probabilities" not in {finding.code for finding in predictions.findings}
    assert "On new people, its" in (tmp_path / "page.html").read_text("utf-8")


def test_version_3_model_personalizes_to_the_stored_values():
    predictions = predict_stored_source("auto-table", personalize=3)
    assert_matches_stored_tables(predictions, "auto-table-personalized")


@pytest.mark.parametrize("model_name", SOURCE_BY_MODEL)
def test_version_3_card_loads_without_loss(model_name):
    path = DIRECTORY / f"{model_name}.eegfold"
    with ZipFile(path) as archive:
        stored_card = json.loads(archive.read("eegfold.json"))
    saved_model = load_model(path)
    card = saved_model.card.model_dump(mode="json")
    assert stored_card.pop("format_version") == 3
    for key, value in stored_card.items():
        # A later release may add fields to a record.
        assert value.items() <= card[key].items() if isinstance(value, dict) else card[key] == value
    assert saved_model.pipeline.is_causal == (model_name == "auto-live")
