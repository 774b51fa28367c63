"""The values that the sections show, compared with scikit-learn on the same predictions."""

from dataclasses import replace

import pandas as pd
import pytest
from helpers.report import RenderedReport, make_quality, make_results
from sklearn import metrics

from eegfold.config.study import Study
from eegfold.report.sections import quality

CLASSES = ["x", "y", "z"]


@pytest.fixture(scope="module")
def results():
    tasks = {"first": ["z", "w"], "second": CLASSES}
    return make_results(tasks, protocols=("shuffled", "trial:each", "subject"), n_repeats=3, n_windows=5)


@pytest.fixture(scope="module")
def report(results, tmp_path_factory):
    return RenderedReport(results, tmp_path_factory.mktemp("report"))


def get_window_predictions(results, protocol):
    predictions = results.predictions.query("task == 'second' and protocol == @protocol")
    return predictions.astype(dict.fromkeys(("label", "predicted", "subject", "trial"), "str"))


def get_trial_predictions(results, protocol):
    by_trial = get_window_predictions(results, protocol).groupby("trial")
    mean_scores = by_trial[[f"score_{name}" for name in CLASSES]].mean()
    predicted = mean_scores.idxmax(axis=1).str.removeprefix("score_")
    return by_trial[["label", "subject"]].first().assign(predicted=predicted)


def score_groups(predictions, column, metric, **kwargs):
    groups = predictions.groupby(column)
    return pd.Series({name: metric(rows["label"], rows["predicted"], **kwargs) for name, rows in groups})


def test_class_metrics_and_confusion_counts(results, report):
    trials = get_trial_predictions(results, "subject")
    *scores, support = metrics.precision_recall_fscore_support(
        trials["label"], trials["predicted"], average=None
    )
    matrix = metrics.confusion_matrix(trials["label"], trials["predicted"])
    for index, name in enumerate(CLASSES):
        expected = [str(support[index]), *(f"{values[index]:.1%}" for values in scores)]
        assert report.get_table("Metrics by class", 1)[name][:4] == expected
        assert report.get_table("subject", 1)[name] == [str(count) for count in matrix[index]]


def test_subject_scores(results, report):
    header, *rows = [table for table in report.tables if table and table[0][0] == "Subject"][1]
    assert header == ["Subject", "Trials", "subject", "shuffled leaky"]
    for column, protocol in ((2, "subject"), (3, "shuffled")):
        trials = get_trial_predictions(results, protocol)
        expected = score_groups(trials, "subject", metrics.balanced_accuracy_score)
        assert {row[0]: row[column] for row in rows} == expected.map("{:.1%}".format).to_dict()


def test_weighted_f1_is_averaged_over_folds_but_pooled_for_leave_one_out(results, report):
    windows = get_window_predictions(results, "subject")
    fold_scores = score_groups(windows, "fold", metrics.f1_score, average="weighted")
    windows = get_window_predictions(results, "trial:each")
    pooled = metrics.f1_score(windows["label"], windows["predicted"], average="weighted")
    expected = [f"{pooled:.1%} pooled", f"{fold_scores.mean():.1%} ± {100 * fold_scores.std():.1f}"]
    assert report.get_table("Weighted F1 per window", 1)["lda"][1:] == expected


def test_leave_one_out_shows_mean_recall_pooled_metrics_and_chart(results, report):
    windows = get_window_predictions(results, "trial:each")
    recall = score_groups(windows, "trial", metrics.accuracy_score)
    pooled = metrics.balanced_accuracy_score(windows["label"], windows["predicted"])
    expected = [f"{recall.mean():.1%} ± {100 * recall.std():.1f}", f"{pooled:.1%}"]
    assert report.get_table("Leave-one-trial-out", 1)["lda"][:2] == expected
    assert f"each of 27 trials: {recall.mean():.1%} on average" in report.text
    assert "groups-second-trial-each" in report.figures


def test_calibrations_are_shown_separately_with_curve(tmp_path):
    curve = pd.DataFrame({"trials": [0, 4], "value": [0.55, 0.777], "ci_low": 0.5, "ci_high": 0.8})
    curve = curve.assign(task="label", protocol="subject", model="lda", chance=0.5)
    results = make_results(
        calibrations=("none", "few-shot"), n_repeats=6, analyses={"calibration_curve": curve}
    )
    report = RenderedReport(results, tmp_path)
    scores = results.scores.query(
        "protocol == 'subject' and level == 'trial' and metric == 'balanced_accuracy'"
    )
    uncalibrated, calibrated = (f"{value:.1%}" for value in scores["value"])
    assert uncalibrated != calibrated
    tables = [report.get_table("Balanced accuracy, protocol", index) for index in (0, 1)]
    assert [table["lda"][0] for table in tables] == [uncalibrated, calibrated]
    assert f">{uncalibrated}  headline<" in report.figures["ladder-label"]
    assert f">{calibrated}<" in report.figures["ladder-label-few-shot"]
    assert "headline" not in report.figures["ladder-label-few-shot"]
    assert "calibration-label-subject" in report.figures
    assert "77.7%" in report.text


def test_quality_lists_all_recordings_and_plots_most_affected(tmp_path):
    recordings = [
        make_quality(f"r{index}.edf", n_dropped=5 if index == 321 else 0, max_frequency=64 + index % 2)
        for index in range(500)
    ]
    report = RenderedReport(make_results(subjects=["only"], quality=recordings), tmp_path)
    assert "does not use the labels" in report.text
    assert "each whole recording" in report.text
    assert "5 of 10,000 trials (0.1%)" in report.text
    assert report.get_table("Dropped trials")["left"] == ["5,000", "5", "0.1%"]
    rows = report.get_table("Recordings")
    assert len(rows) == 501
    assert list(rows)[1] == "r321.edf"
    assert rows["r321.edf"][:4] == ["C3 (flat, interpolated)", "#0 eye", "5 of 20 (left: 5)", "25.0%"]
    assert "average reference: 8 channels are required" in report.text
    for name in ("quality-spectra", "quality-components"):
        assert "r321.edf" in report.figures[name]
        assert report.figures[name].count(".edf") == 6


def test_quality_summary_states_which_data_preprocessing_used(results):
    recording = make_quality("a", n_components=0).model_copy(update={"spectrum_after": []})
    causal = replace(results, study=Study(cleaning={"causal": True}), quality=[recording])
    assert "only earlier samples" in quality.build_section(causal).blocks[0].text
    unprocessed = replace(results, quality=[recording.model_copy(update={"steps": []})])
    assert quality.build_section(unprocessed).blocks[0].text.startswith("No preprocessing step")
