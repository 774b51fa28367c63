"""The comparison with published scores, on random predictions."""

from dataclasses import replace

import pytest
from helpers.report import RenderedReport, make_results
from sklearn import metrics

from eegfold.config.loader import build_study
from eegfold.datasets.faced import CLASSES
from eegfold.report.loading import load_report_results
from eegfold.report.sections.published import build_section
from eegfold.results.storage import save_results


def update_record(results, **fields):
    return replace(results, record=results.record.model_copy(update=fields))


def make_faced_results(models, protocols=("subject",), overrides=None):
    study = build_study("faced", None, overrides or {})
    results = make_results({"label": list(CLASSES)}, models=models, protocols=protocols, study=study)
    return update_record(results, source="FACED DE features", n_features=160)


@pytest.fixture(scope="module")
def results():
    return make_faced_results(("knn", "svm-rbf", "lda"), ("within-shuffled", "shuffled", "subject"))


def test_stored_study_is_recognized_and_compared_with_each_table(results, tmp_path):
    save_results(results, tmp_path)
    report = RenderedReport(load_report_results(tmp_path), tmp_path / "report")
    predictions = results.predictions.query("protocol == 'subject' and model == 'svm-rbf'")
    y_true, y_pred = predictions["label"].astype("str"), predictions["predicted"].astype("str")
    accuracy, f1 = metrics.accuracy_score(y_true, y_pred), metrics.f1_score(y_true, y_pred, average="macro")
    table = report.get_table("Table 4")
    assert list(table) == ["Model", "svm-rbf", "knn"]
    assert table["svm-rbf"][:2] + table["svm-rbf"][3:5] == ["18.2%", f"{accuracy:.1%}", "16.8%", f"{f1:.1%}"]
    assert float(table["svm-rbf"][2].replace("−", "-")) == pytest.approx(100 * accuracy - 18.2, abs=0.05)
    assert report.get_table("Table 3")["knn leaky"][0] == "44.3%"
    assert report.get_table("Table 2")["knn leaky"][::3] == ["61.4%", "10.3%"]

    recall = metrics.recall_score(y_true, y_pred, labels=["joy"], average="macro")
    assert report.get_table("Table 5")["joy"][3:5] == ["7.0%", f"{recall:.1%}"]
    assert report.get_table("Table 5")["(macro average)"][7] == f"{f1:.1%}"
    assert "from the paper's: 3 subjects instead of 123; 162 windows instead of 103,320." in report.text


def test_deviating_settings_are_listed(results):
    overrides = {"evaluation.folds": 3, "evaluation.seed": 1, "models.params.knn.n_neighbors": 9}
    _, warning, *tables = build_section(replace(results, study=build_study("faced", None, overrides))).blocks
    assert warning.text.endswith("evaluation.seed is 1 instead of 42.")
    assert tables[2].frame["Differs from the paper"].tolist() == [
        "folds = 3 instead of 0.2",
        "folds = 3 instead of 0.2; n_neighbors = 9 instead of 5",
    ]


def test_actual_fold_count_is_listed_when_subjects_are_fewer_than_folds(results):
    study = build_study("faced", None, {"evaluation.folds": 10})
    table = build_section(replace(results, study=study)).blocks[4].frame
    assert table["Differs from the paper"].tolist() == ["folds = 3 instead of 0.2"] * 2


def test_renamed_model_is_compared_by_registry_name():
    table = build_section(make_faced_results({"mine": "knn"})).blocks[-1].frame
    assert table[["Model", "Accuracy, paper"]].to_numpy().tolist() == [["mine", 0.13]]


@pytest.mark.parametrize(
    ("model", "overrides", "has_note"),
    [
        ("lightgbm", {}, True),
        ("lda", {}, False),
        ("lightgbm", {"models.params.lightgbm.subsample_freq": 0}, False),
    ],
)
def test_preset_note_requires_its_model_with_preset_params(model, overrides, has_note):
    blocks = build_section(make_faced_results(("knn", model), overrides=overrides)).blocks
    assert any("LightGBM subsamples" in getattr(block, "text", "") for block in blocks) == has_note


def test_section_is_omitted_for_other_data_labels_or_studies(results):
    assert build_section(results).blocks
    for other_results in (
        update_record(results, source="feature table", preset="faced"),
        update_record(results, source="FACED PSD features", preset="faced"),
        replace(results, study=build_study("faced", None, {"tasks.label.column": "felt"})),
        replace(results, study=build_study()),
    ):
        assert build_section(other_results) is None
