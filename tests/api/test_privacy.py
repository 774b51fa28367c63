"""Model files and reports reveal no name or path of the data."""

import base64
import io
import re
from zipfile import ZipFile, is_zipfile

import numpy as np
import pandas as pd
import pytest
from helpers.simulated_subjects import make_raw
from helpers.synthetic_tables import FEATURE_NAMES, make_feature_table
from safetensors import numpy as safetensors
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import eegfold
from eegfold.containers.redaction import NameFilter

SUBJECTS = ["JaneDoe", "mustermann", "88421907"]
PLANTED = [*SUBJECTS, "epilepsy", "Ward Seven", "SkippedPerson"]
OPTIONS = {"jobs": 1, "progress": False, "folds": 2}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A directory and options that put names into findings, overrides and settings."""
    directory = tmp_path_factory.mktemp("private") / "Ward Seven"
    directory.mkdir()
    for index, subject in enumerate(SUBJECTS):
        raw = make_raw(index).crop(0, 40)
        raw.save(directory / f"{subject}_epilepsy_raw.fif", verbose="error")
    make_raw().crop(0, 5).save(directory / "SkippedPerson_raw.fif", verbose="error")
    # Its only trial is shorter than a window, which causes a warning that names the file.
    make_raw().crop(0, 2).save(directory / "JaneDoe_epilepsy2_raw.fif", verbose="error")
    settings = {
        "cleaning.ica": "off",
        "cleaning.recordings": {"JaneDoe_epilepsy_raw.fif": {"bad_channels": ["C3"]}},
        "explain.importance": False,
    }
    options = {"pattern": "{subject}_epilepsy*.fif", "models": "lda", "settings": settings}
    return directory, OPTIONS | options


def extract_bytes(content):
    """Return ``content`` followed by every archive member and embedded download in it, decoded."""
    parts = [base64.b64decode(data) for data in re.findall(rb"base64,([\w+/=]+)", content)]
    if is_zipfile(io.BytesIO(content)):
        with ZipFile(io.BytesIO(content)) as archive:
            parts += [archive.read(name) for name in archive.namelist()]
    return b"\n".join([content, *map(extract_bytes, parts)])


def find_planted(content, names):
    content = extract_bytes(content).lower()
    encodings = ("utf-8", "utf-16-le", "utf-32-le")
    return [name for name in names if any(name.lower().encode(code) in content for code in encodings)]


def read_report(directory):
    paths = [*directory.glob("figures/*"), *directory.glob("tables/*"), directory / "methods.txt"]
    return b"\n".join(path.name.encode() + path.read_bytes() for path in [directory / "report.html", *paths])


def test_model_file_holds_no_name_or_path_and_recognizes_its_training_files(source, tmp_path):
    directory, options = source
    path = tmp_path / "m.eegfold"
    trained = eegfold.train(directory, path, **options | {"models": "auto"})
    messages = " ".join(finding.message for finding in trained.training_findings)
    assert "JaneDoe_epilepsy" in messages
    assert "SkippedPerson" in messages
    assert find_planted(path.read_bytes(), [*PLANTED, str(directory.parent), "familiar"]) == ["familiar"]
    predictions = eegfold.predict(path, directory / "mustermann_epilepsy_raw.fif", jobs=1, progress=False)
    assert "predicting_training_files" in {finding.code for finding in predictions.findings}


def test_model_of_a_table_holds_no_name_or_path_and_warns_about_support_vectors(tmp_path):
    table = make_feature_table(n_subjects=3)
    table["subject"] = table["subject"].map(dict(enumerate(SUBJECTS)))
    copies = table[table["subject"] == "JaneDoe"].assign(subject="SkippedPerson")
    pd.concat([table, copies]).to_csv(tmp_path / "epilepsy.csv", index=False)
    estimator = make_pipeline(PCA(4), SVC(), memory=str(tmp_path / "Ward Seven"))
    path = tmp_path / "m.eegfold"
    card = eegfold.train(tmp_path / "epilepsy.csv", path, models=estimator, **OPTIONS).card
    assert {"model_stores_training_rows", "exact_duplicates_dropped"} <= {item.code for item in card.findings}
    assert find_planted(path.read_bytes(), [*PLANTED, str(tmp_path)]) == []


@pytest.mark.parametrize(("models", "stores_rows"), [(None, False), ("knn", True), ("svm-rbf", True)])
def test_train_warns_if_and_only_if_the_file_holds_training_rows(tmp_path, models, stores_rows):
    table, path = make_feature_table(n_subjects=3), tmp_path / "m.eegfold"
    card = eegfold.train(table, path, models=models, settings={"audit.enabled": False}, **OPTIONS).card
    with ZipFile(path) as archive:
        arrays = safetensors.load(archive.read("arrays.safetensors")).values()
    X = table[FEATURE_NAMES].to_numpy()
    rows = np.vstack([X, (X - X.mean(axis=0)) / X.std(axis=0)])
    stored = [array.reshape(-1, 1, X.shape[1]) for array in arrays if array.shape[-1:] == X.shape[1:]]
    assert any((np.abs(array - rows).max(axis=2) < 0.05).any() for array in stored) == stores_rows
    assert ("model_stores_training_rows" in {finding.code for finding in card.findings}) == stores_rows


def test_report_holds_no_absolute_path_and_on_request_no_name(source, tmp_path, run_command):
    directory, options = source
    eegfold.run(directory, tmp_path, protocols="subject:each", anonymize=True, **options)
    assert find_planted(read_report(tmp_path), [*PLANTED, str(directory.parent), "anon-3"]) == ["anon-3"]
    pseudonyms = pd.read_csv(tmp_path / "pseudonyms.csv").query("identity == 'subject'")
    assert sorted(pseudonyms["name"]) == sorted(SUBJECTS)
    anonymous_scores = pd.read_csv(next(tmp_path.glob("tables/subjects*.csv")), index_col=0)

    assert run_command(f"report {tmp_path} --no-anonymize")[0] == 0
    assert find_planted(read_report(tmp_path), ["JaneDoe", str(directory.parent)]) == ["JaneDoe"]
    scores = pd.read_csv(next(tmp_path.glob("tables/subjects*.csv")), index_col=0)
    assert np.array_equal(anonymous_scores.loc[pseudonyms["pseudonym"]], scores.loc[pseudonyms["name"]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See /home/jane/a.edf, 'C:\\Users\\jane\\b.edf'.", "See a.edf, 'b.edf'."),
        ("Ann_1.edf and Ann, not Annual", "X_1.edf and X, not Annual"),
        (
            "12 trials of /ba/ in µV²/Hz, https://doi.org/10/x",
            "12 trials of /ba/ in µV²/Hz, https://doi.org/10/x",
        ),
    ],
)
def test_name_filter_replaces_only_names_and_directories(text, expected):
    assert NameFilter({"Ann": "X", "12": "Y"}).filter_text(text) == expected
