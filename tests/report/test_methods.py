"""The methods text."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from helpers.report import RenderedReport, make_quality, make_results

import eegfold
from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.quality import PreprocessingStep
from eegfold.estimators.registry import MODELS
from eegfold.estimators.specification import BuildContext
from eegfold.features.registry import FEATURE_SETS
from eegfold.preprocessing import bad_channels, bad_segments, rejection
from eegfold.report import methods
from eegfold.report.methods.phrases import FEATURE_DESCRIPTIONS, MODEL_DESCRIPTIONS, REFERENCES
from eegfold.report.methods.text import build_methods_text

CITATION_PATTERN = r"[A-Z][\w-]+(?: and [A-Z]\w+| et al\.)?, \d{4}"


@pytest.fixture(scope="module")
def results():
    return make_results(models=("knn", "xgboost", "dummy"))


def render_methods(results, **fields):
    return " ".join(build_methods_text(replace(results, **fields)).paragraphs)


def test_citations_and_references_match():
    directory = Path(methods.__file__).parent
    paths = [*directory.glob("*.py"), directory / "descriptions.toml"]
    sources = [path.read_text("utf-8") for path in paths]
    sources.append((directory / "references.toml").read_text("utf-8").partition("[sources]")[2])
    assert set(re.findall(CITATION_PATTERN, " ".join(sources))) == set(REFERENCES)
    for citation, reference in REFERENCES.items():
        assert reference.startswith(re.split("[ ,]", citation)[0])
        assert f"({citation[-4:]})" in reference


def test_every_model_and_feature_set_has_a_description():
    assert MODEL_DESCRIPTIONS.keys() == MODELS.keys()
    assert FEATURE_DESCRIPTIONS.keys() == FEATURE_SETS.keys()


@pytest.mark.parametrize("model", [name for name, entry in MODEL_DESCRIPTIONS.items() if entry.defaults])
def test_stated_defaults_match_estimator(model):
    params = MODELS[model].build_estimator(BuildContext(n_train=1000)).get_params()
    assert MODEL_DESCRIPTIONS[model].defaults.items() <= params.items()


def test_version_1_results_get_methods_file_with_only_cited_references(tmp_path):
    report = RenderedReport(
        eegfold.load_results(Path(__file__).parents[1] / "stored" / "results-1"), tmp_path
    )
    text, references = report.files["methods.txt"].split("\n\nReferences\n\n")
    for phrase in ("simulated EEG", "3 subjects", "windows of 1 s", "1,000 permutations", "seed was 7"):
        assert phrase in text
    citations = sorted(set(re.findall(CITATION_PATTERN, text)))
    assert references.strip().split("\n\n") == [REFERENCES[citation] for citation in citations]
    assert all(paragraph in report.text for paragraph in text.split("\n\n"))
    assert not re.search(r"--[a-z]|\[|unseen|yardstick|leaky", text)


def test_only_applied_preprocessing_steps_are_described(results):
    study = Study(cleaning={"ica": "on", "reference": "average", "ica_probability": 0.9})
    filtered = make_quality("a", n_components=0)
    text = render_methods(results, study=study, quality=[filtered])
    assert "high-pass filtered at 1 Hz." in text
    assert "No window met these criteria" in text
    assert not re.search("ICA|reference|interpolation|removed", text)

    ica_step = PreprocessingStep(code="ica", parameters={"n_removed": 1, "n_components": 5})
    corrected = make_quality("b", n_dropped=2).model_copy(update={"steps": [ica_step]})
    text = render_methods(results, study=study, quality=[filtered, corrected])
    assert "(ICA) was performed (in 1 of 2 recordings)" in text
    assert "Picard (Ablin et al., 2018) to the first 5 principal components" in text
    assert "at least 0.9" in text
    assert "1 bad channel by spherical-spline interpolation" in text
    assert "removed 6 of 120 windows (5.0%)" in text
    assert "30 precomputed features" in render_methods(results)


def test_stated_thresholds_match_preprocessing(results):
    text = render_methods(results, study=Study(cleaning={"enabled": True}), quality=[make_quality("a")])
    for phrase in (
        f"more than {bad_channels._MAX_BAD_BLOCK_FRACTION:.0%} of the recording",
        f"above {bad_channels._EXTREME_AMPLITUDE_RATIO:g} times the median across channels",
        f"above {bad_channels._HIGH_AMPLITUDE_RATIO:g} times the median with",
        f"|r| < {bad_channels._MIN_NEIGHBOR_CORRELATION:g}",
        f"at least {bad_segments._MIN_DROPOUT_SECONDS:g} s",
        f"{bad_segments._MIN_JUMP_MICROVOLTS:g} µV and above {bad_segments._MIN_JUMP_RATIO:g} times",
        f"above {bad_segments._MIN_PEAK_TO_PEAK_RATIO:g} times the channel's median",
        f"{bad_segments._MIN_SINGLE_CHANNEL_MICROVOLTS:,g} µV in one channel",
        f"{bad_segments._MIN_WIDESPREAD_MICROVOLTS:g} µV in more than",
        f"{bad_segments._MIN_WIDESPREAD_FRACTION:.0%} of the channels",
        f"exceeded {rejection._THRESHOLD_TO_MEDIAN_PEAK_RATIO:g} times",
        f"{rejection._MIN_THRESHOLD_MICROVOLTS:g}–{rejection._MAX_THRESHOLD_MICROVOLTS:g} µV",
        "{:g}–{:g} Hz band-stop".format(*rejection._ALPHA_BAND),
    ):
        assert phrase in text


def test_causal_preprocessing_is_described_without_artifact_detection(results):
    text = render_methods(results, study=Study(cleaning={"causal": True}), quality=[make_quality("a")])
    assert "causal Butterworth filters, of order 4 for the high-pass filter." in text
    assert not re.search("zero-phase|marked as bad", text)


def test_settings_and_failures_are_reflected(results):
    models = {
        "balanced": False,
        "params": {"knn": {"n_neighbors": 9}},
        "tune": {"xgboost": {"eta": [0.1, 1]}},
    }
    study = Study(models=models, evaluation={"purge_gap": 2}, transfer={"pooling": "trial"})
    text = render_methods(results, study=study)
    for phrase in ("n_neighbors = 9", "eta tuned over {0.1, 1}", "not weighted", "within 2 s", "whole trial"):
        assert phrase in text
    assert "Estimates from window-wise validation were susceptible to data leakage" in text
    assert "XGBoost" not in render_methods(results, scores=results.scores.query("model != 'xgboost'"))


def test_settings_without_effect_are_not_described():
    results = make_results(models=("svm-rbf", "eegnet"), calibrations=("none", "unlabelled"))
    study = Study(
        models={"params": {"svm-rbf": {"kernel": "poly", "class_weight": "balanced"}}, "balanced": False},
        transfer={"smoothing": "lds"},
        statistics={"permutations": 100, "stop_after": 10},
    )
    text = render_methods(results, study=study)
    assert not re.search("radial basis|Besag", text)
    assert "not weighted, except for the kernel support vector machine" in text
    assert "within each trial, except for EEGNet" in text
    eegnet_scores = results.scores.query("model == 'eegnet'")
    assert "smoothed" not in render_methods(results, study=study, scores=eegnet_scores)


def test_renamed_models_are_described_by_registry_name():
    results = make_results(models={"mine": "lda", "custom": None, "guess": "dummy"})
    text = render_methods(results)
    assert "Ledoit–Wolf shrinkage (Ledoit and Wolf, 2004; referred to as “mine”)" in text
    assert "the estimator Synthetic() (referred to as “custom”)" in text
    assert "As a baseline, we evaluated a classifier that predicted at random" in text
    text = render_methods(results, study=Study(models={"params": {"mine": {"shrinkage": 0.2}}}))
    assert "with shrinkage (shrinkage = 0.2; referred to as “mine”)" in text
    assert "Ledoit" not in text


@pytest.mark.parametrize(
    ("protocol", "n_subjects", "evaluation", "expected"),
    [
        ("subject", 6, {}, "3-fold cross-validation over subjects (cross-subject validation)."),
        ("subject", 3, {}, "leave-one-subject-out cross-validation with 3 folds"),
        ("subject:each", 6, {}, "leave-one-subject-out cross-validation with 6 folds"),
        ("subject", 6, {"folds": "each", "most_folds": 3}, "3-fold cross-validation over subjects"),
        ("subject:0.2", 6, {}, "single random split in which 20% of the subjects were held out"),
        ("within-trial", 3, {}, "up to 5 folds over each subject's trials"),
        ("within-trial:each", 3, {}, "leave-one-trial-out cross-validation within each subject"),
        ("chronological", 3, {}, "up to 6 consecutive periods"),
        ("given", 3, {}, "the predefined folds supplied with the data (3 splits)"),
    ],
)
def test_cross_validation_scheme_is_named(protocol, n_subjects, evaluation, expected):
    results = make_results(subjects=[f"s{index}" for index in range(n_subjects)], protocols=(protocol,))
    assert expected in render_methods(results, study=Study(evaluation=evaluation))


def test_duplicate_removal_is_described_by_finding_code(results):
    finding = Finding("duplicate", "warning", "Any text.", code="exact_duplicates_dropped")
    assert "identical windows" in render_methods(results, findings=[finding])
    assert "identical" not in render_methods(results, findings=[replace(finding, code="near_duplicates")])


@pytest.mark.parametrize(("n_permutations", "is_surrogate"), [(0, True), (99, False)])
def test_surrogate_ridge_is_distinguished_from_refitted_ridge(n_permutations, is_surrogate):
    results = make_results(models=("ridge",))
    key = {"task": "label", "protocol": "subject", "model": "ridge", "metric": "balanced_accuracy"}
    tests = pd.DataFrame([key | {"level": "trial", "unit": "trial", "permutations": 99, "p": 0.5}])
    text = render_methods(results, study=Study(statistics={"permutations": n_permutations}), tests=tests)
    assert "99 permutations of the class labels across trials within each subject" in text
    assert ("without an intercept" in text) == is_surrogate
