"""The structure of the page, its files, and the isolation of failing sections."""

import logging
import re
import tracemalloc
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from helpers.report import RenderedReport, make_quality, make_results
from sklearn.base import BaseEstimator, ClassifierMixin

import eegfold
from eegfold.containers.findings import Finding
from eegfold.report.dataset import is_simulated
from eegfold.report.loading import load_report_results
from eegfold.report.page import write_report
from eegfold.report.selection import make_scorer
from eegfold.results.storage import save_results

MARKUP = "<script>$\\x$顔</script>\x07"


def get_svg_texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def get_section_ids(report):
    return [attributes["id"] for tag, attributes in report.tags if tag == "section"]


def raise_error(*args, **kwargs):
    raise ValueError("no <b>data</b>\nsecond line")


@pytest.fixture(scope="module")
def results():
    findings = [
        Finding("test", severity, f"The {severity} finding", code="test")
        for severity in ("info", "warning", "serious")
    ]
    return make_results(models=("lda", "dummy"), findings=findings, quality=[make_quality("a.edf", 2)])


@pytest.fixture(scope="module")
def report(results, tmp_path_factory):
    return RenderedReport(results, tmp_path_factory.mktemp("report"))


def test_page_starts_with_verdict_and_findings_by_severity(results, report):
    findings = ["The serious finding", "The warning finding", "The info finding"]
    expected_order = [results.verdict, *findings, "Source of leakage"]
    assert sorted(expected_order, key=report.text.index) == expected_order
    assert re.search(r"<details><summary>1 note</summary>\s*<p[^>]*>The info finding", report.html)
    assert "windows of one trial are in both the training and the test set" in report.text
    assert "no session is known" in report.text


def test_page_is_self_contained_and_links_resolve(report):
    assert [tag for tag in report.tags if tag[0] in ("script", "iframe", "object")] == [("script", {})]
    assert "url(" not in report.html
    anchors = {f"#{attributes['id']}" for _, attributes in report.tags if "id" in attributes}
    links = {attributes["href"] for tag, attributes in report.tags if tag == "a"}
    assert links == anchors | report.files.keys() - {"report.html"}
    assert all(attributes["src"].startswith("data:") for _, attributes in report.tags if "src" in attributes)


def test_leaky_scores_and_baselines_are_marked(report):
    assert {"shuffled (leaky)", "subject", "baselines"} <= set(get_svg_texts(report.figures["ladder-label"]))
    assert "<pattern" in report.figures["ladder-label"]
    assert "dummy (baseline)" in get_svg_texts(report.figures["models-label"])
    assert report.get_table("Weighted F1 per window")["Model"] == ["shuffled leaky", "subject"]


def test_renamed_baseline_is_marked(tmp_path):
    report = RenderedReport(make_results(models={"mine": "lda", "guess": "dummy"}), tmp_path)
    assert {"mine", "guess (baseline)"} <= set(get_svg_texts(report.figures["models-label"]))


def test_rendering_is_deterministic_and_restores_rc_params(results, report, tmp_path):
    with mpl.rc_context({"font.size": 30, "text.usetex": True}):
        rc_params = mpl.rcParams.copy()
        assert RenderedReport(results, tmp_path).html == report.html
        assert mpl.rcParams.copy() == rc_params


@pytest.mark.parametrize(
    "target",
    [
        pytest.param("eegfold.report.sections.classes.compute_class_metrics", id="while building"),
        pytest.param("eegfold.report.sections.classes.plot_confusion_matrices", id="while rendering"),
    ],
)
def test_failing_section_is_logged_and_replaced(results, report, tmp_path, monkeypatch, caplog, target):
    def make_failing_figure(*args):
        figure = mpl.figure.Figure()
        figure.draw = raise_error
        return figure

    monkeypatch.setattr(target, make_failing_figure if "plot" in target else raise_error)
    monkeypatch.setattr(logging.getLogger("eegfold.report.page"), "handlers", [])
    partial_report = RenderedReport(results, tmp_path)

    assert "The Classes section could not be rendered: ValueError: no <b>data</b>\n" in partial_report.text
    assert "second line" not in partial_report.text
    assert get_section_ids(partial_report) == get_section_ids(report)
    assert partial_report.files.keys() == {
        path for path in report.files if not re.search("confusion|classes", path)
    }
    assert partial_report.files["methods.txt"] == report.files["methods.txt"]
    (log_record,) = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert "Classes" in log_record.getMessage()
    assert "in raise_error" in caplog.text


def test_failing_section_fails_other_tests(results, tmp_path, monkeypatch):
    monkeypatch.setattr("eegfold.report.sections.summary.build_section", raise_error)
    with pytest.raises(ValueError, match="data"):
        write_report(results, tmp_path)


def test_write_error_is_not_treated_as_section_error(results, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("eegfold.report.page"), "handlers", [])
    (tmp_path / "figures").touch()
    with pytest.raises(FileExistsError):
        write_report(results, tmp_path)


def test_names_are_escaped_and_give_safe_unique_file_names(tmp_path):
    tasks = {f"../{MARKUP}": [MARKUP, "leaky"], f"..\\{MARKUP}": ["a", "b", "c"], "顔" * 300: ["a", "b"]}
    results = make_results(tasks, subjects=(MARKUP, "_s"), quality=[make_quality(MARKUP)])
    report = RenderedReport(results, tmp_path / "out")
    assert [tag for tag, _ in report.tags].count("script") == 1
    assert set(report.get_table("Metrics by class")) == {"Class", MARKUP, "leaky"}
    assert set(report.get_table("Metrics by class", 1)) == {"Class", "a", "b", "c"}
    assert report.tags.count(("p", {"class": "verdict"})) == 3
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert all(re.fullmatch("[a-z0-9-]{1,90}", name) for name in report.figures)
    assert sum(name.startswith("ladder") for name in report.figures) == 3
    assert any("$\\x$顔" in text for text in get_svg_texts(report.figures["quality-spectra"]))
    assert all(get_svg_texts(svg) for svg in report.figures.values())


def test_only_simulated_data_is_labeled_simulated(results, report, tmp_path):
    assert "Simulated" not in report.text
    for update in ({"source": "Simulated study"}, {"input_hashes": {"raw/simulated-01_raw.fif": ""}}):
        assert is_simulated(replace(results, record=results.record.model_copy(update=update)))
    simulated = replace(results, quality=[make_quality("simulated-01")])
    assert "Simulated data" in RenderedReport(simulated, tmp_path).text


def test_page_stays_small_with_many_classes_and_subjects(tmp_path):
    classes = [f"class {index}" for index in range(20)]
    subjects = [f"sub-{index}" for index in range(500)]
    report = RenderedReport(make_results({"label": classes}, subjects, n_repeats=1, n_windows=1), tmp_path)
    assert set(classes) <= set(get_svg_texts(report.figures["confusion-label"]))
    assert len(get_svg_texts(report.figures["subjects-label"])) < 20
    assert all(f">{subject}<" in report.html for subject in subjects)
    assert len(report.html) < 1_000_000


def test_make_scorer_does_not_copy_other_evaluations(results):
    other_rows = results.predictions.query("model == 'dummy'").iloc[np.zeros(500_000, int)]
    predictions = pd.concat([results.predictions, other_rows], ignore_index=True)
    tracemalloc.start()
    scorer = make_scorer(
        replace(results, predictions=predictions), ("label", "subject", "lda", "none"), "trial"
    )
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(scorer.labels) == 12
    assert peak_bytes < predictions.memory_usage().sum() / 3


def test_load_report_results_loads_only_required_predictions(tmp_path):
    protocols = ("shuffled", "trial", "trial:each", "subject")
    save_results(make_results(models=("lda", "knn"), protocols=protocols), tmp_path)
    full, partial = eegfold.load_results(tmp_path), load_report_results(tmp_path)
    assert len(partial.predictions) == len(full.predictions) / 2
    assert (
        RenderedReport(partial, tmp_path / "partial").files == RenderedReport(full, tmp_path / "full").files
    )


def test_leaky_permutation_test_is_marked(results, tmp_path):
    key = {"task": "label", "protocol": "shuffled", "model": "lda", "calibration": "none", "level": "trial"}
    null_scores = pd.DataFrame({"value": [0.4, 0.5, 0.6]}).assign(**key, metric="accuracy")
    statistics = {"permutations": 3, "observed": 0.9, "null_mean": 0.5, "p": 0.25, "p_adjusted": 0.25}
    tests = null_scores[:1].assign(unit="trial", **statistics)
    report = RenderedReport(replace(results, tests=tests, analyses={"null_scores": null_scores}), tmp_path)
    assert report.get_table("Permutation tests")["lda leaky"][3] == "90.0%"
    assert "lda, shuffled (leaky): p = 0.250" in get_svg_texts(report.figures["permutations-label"])


class FailingClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        raise ValueError("cannot <b>fit</b>")

    def predict(self, X):
        raise NotImplementedError


def make_unidentified_features():
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["C3_alpha", "C4_alpha"])
    return features.assign(label=["a", "b"] * 30)


def test_report_is_written_when_every_fit_failed(tmp_path):
    directory, models = tmp_path / "run", [FailingClassifier()]
    results = eegfold.run(make_unidentified_features(), directory, models=models, jobs=1, progress=False)
    report = RenderedReport(results, tmp_path / "returned")
    assert "No model could be fitted" in report.text
    assert "cannot <b>fit</b>" in report.text
    assert RenderedReport(eegfold.load_results(directory), tmp_path / "full").text == report.text
    assert RenderedReport(load_report_results(directory), tmp_path / "partial").text == report.text


def test_stored_run_without_identities_renders_identically(tmp_path):
    eegfold.run(make_unidentified_features(), tmp_path / "run", models="lda", jobs=1, progress=False)
    report = RenderedReport(eegfold.load_results(tmp_path / "run"), tmp_path / "loaded")
    assert report.html == (tmp_path / "run" / "report.html").read_text("utf-8")
    assert "Every protocol in this run is leaky" in report.text
    assert ("div", {"class": "tile leaky"}) in report.tags
    assert "subjects-label" not in report.figures
