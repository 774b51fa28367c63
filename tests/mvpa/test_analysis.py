"""Time-resolved decoding, the searchlight and difference waves, on epochs with a planted effect."""

import numpy as np
import pandas as pd
import pytest
from helpers.explanation_tables import cross_validate_table, make_serial_scheduler, make_table
from scipy.stats import ttest_ind, ttest_rel

import eegfold
from eegfold.api.preparation import open_run
from eegfold.api.request import Request
from eegfold.containers.split import Split
from eegfold.evaluation.cross_validation import CVResult
from eegfold.explanation.erp import compute_difference_waves
from eegfold.mvpa.analysis import run_mvpa
from eegfold.mvpa.design import TrialDesign, _split_trials
from eegfold.utils.errors import InputError

CHANNELS = ["Fz", "Cz", "Pz", "Oz"]
TIMES = np.arange(-6, 34) / 64
SETTINGS = {"analyses.permutations": 99, "audit.enabled": False, "explain.importance": False}
EPOCH_SETTINGS = SETTINGS | {"source.tmin": TIMES[0]}


def make_epochs(n_subjects, n_trials=20, label_level="trial"):
    """Simulate epochs whose class b has a peak at Pz at 0.25 s, and return them with the options of a run."""
    trials = np.arange(n_subjects * n_trials)
    subjects = trials // n_trials
    labels = (subjects if label_level == "subject" else trials) % 2
    signals = np.random.default_rng(0).normal(0, 5, (len(trials), len(CHANNELS), len(TIMES)))
    signals[labels == 1, 2] += 10 * np.exp(-(((TIMES - 0.25) / 0.04) ** 2))
    rows = {"subject": subjects, "label": np.array(["a", "b"])[labels]}
    options = {"rows": rows, "sfreq": 64, "channels": CHANNELS, "clean": False}
    return signals, options | {"models": "lda", "jobs": 1, "settings": EPOCH_SETTINGS}


def run_analyses(source, options):
    with open_run(Request.from_arguments(source, options), progress=False) as prepared:
        cv_result = CVResult(prepared.plan, {}, pd.DataFrame(), [], [], {})
        return run_mvpa(cv_result, prepared.scheduler).tables


@pytest.mark.parametrize(
    ("design", "protocol", "test", "unit"),
    [
        ((1, 120), "trial", "label-permutation", "trial"),
        ((3, 40), "within-trial", "label-permutation", "trial"),
        ((10, 20), "within-trial:2", "sign-flip", "subject"),
        ((10, 12), "subject", "label-permutation", "trial"),
        ((20, 6, "subject"), "subject:each", "label-permutation", "subject"),
    ],
)
def test_effect_is_found_at_its_time_and_channel(design, protocol, test, unit):
    signals, options = make_epochs(*design)
    tables = run_analyses(signals, options | {"protocols": protocol, "analyses": "time-resolved,searchlight"})
    course = tables["time_resolved"].set_index("time")
    np.testing.assert_allclose(course.index, TIMES)
    assert course["value"].idxmax() == pytest.approx(0.25, abs=0.02)
    assert course.loc[0.25, "p"] <= 0.05
    assert course.loc[0.25, "ci_low"] > 0.5
    assert course["p"][np.abs(course.index - 0.25) > 0.15].min() > 0.05
    assert course.loc[0.25, ["protocol", "test", "unit"]].tolist() == [protocol, test, unit]
    significant = tables["searchlight"].query("p <= 0.02")
    assert set(significant["channel"].dropna()) == {"Pz"}


def test_long_trials_are_decoded_from_window_features():
    signals = np.random.default_rng(0).normal(0, 5, (40, len(CHANNELS), 6 * 64))
    signals[1::2, 3, 3 * 64 : 4 * 64] += 10 * np.sin(2 * np.pi * 10 * np.arange(64) / 64)
    options = make_epochs(1, 40)[1] | {"settings": SETTINGS, "window": 1, "step": 1, "features": "psd"}
    tables = run_analyses(signals, options | {"protocols": "trial", "analyses": "time-resolved,searchlight"})
    course = tables["time_resolved"]
    assert course["time"].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]
    assert course["time"][course["value"].idxmax()] == 3.5
    best = tables["searchlight"].dropna(subset=["channel", "band"]).nlargest(1, "value").iloc[0]
    assert (best["channel"], best["band"], best["p"]) == ("Oz", "alpha", 0.01)


def test_feature_table_is_decoded_over_its_start_times():
    table = make_table(effect=0)
    window_indices = np.arange(len(table)) % 3
    table["P3_alpha"] += 4 * (table["label"] == "c1") * (window_indices == 1)
    table["start"] = 20.0 * table["trial"] + 2 * window_indices
    table["stop"] = table["start"] + 2
    options = {"models": "lda", "protocols": "subject", "analyses": "time-resolved", "settings": SETTINGS}
    course = run_analyses(table, options)["time_resolved"]
    assert course["time"].tolist() == [1, 3, 5]
    assert course["time"][course["value"].idxmax()] == 3


def test_continuous_target_is_found_at_its_time():
    signals, options = make_epochs(1, 120)
    options["rows"] = {"rating": signals[:, 0, 10] + signals[:, 1, 10]}
    options |= {"models": "ridge", "protocols": "trial", "analyses": "time-resolved"}
    options["settings"] = EPOCH_SETTINGS | {"tasks.rating.target": "rating"}
    best = run_analyses(signals, options)["time_resolved"].nlargest(1, "value").iloc[0]
    assert (best["time"], best["metric"], best["chance"], best["p"]) == (TIMES[10], "spearman_r", 0, 0.01)


def test_faces_and_houses_are_decoded_at_the_n170(real_data):
    options = {"events": "1=house,2=face", "models": "lda", "jobs": 1, "analyses": "time-resolved"}
    tables = run_analyses(real_data / "muse-n170" / "subject1", options | {"settings": SETTINGS})
    peak = tables["time_resolved"].nlargest(1, "value").iloc[0]
    assert 0.15 < peak["time"] < 0.4
    assert peak["ci_low"] > 0.5


def test_trial_with_a_purged_window_is_not_trained_on():
    [split] = _split_trials([Split(np.array([0, 1, 2]), np.array([4, 5]))], np.array([0, 0, 1, 1, 2, 2]))
    assert (split.train.tolist(), split.test.tolist()) == ([0], [2])


def test_inapplicable_analysis_is_refused_before_fitting():
    options = {"models": "lda", "progress": False, "jobs": 1}
    with pytest.raises(InputError, match="one row of features per trial"):
        eegfold.run(make_table(n_windows=1), analyses="time-resolved", **options)
    with pytest.raises(InputError, match="no protocol of the run is leakage-free"):
        eegfold.run(make_table(), analyses="searchlight", protocols="shuffled", **options)
    with pytest.raises(InputError, match="temporal-generalization"):
        eegfold.run(make_table(), analyses="generalization", **options)


def test_searchlight_avoids_a_leaky_goal():
    options = {"protocols": "shuffled,trial", "goal": "shuffled", "analyses": "searchlight"}
    cv_result = cross_validate_table(make_table(), settings=SETTINGS, **options)
    table = run_mvpa(cv_result, make_serial_scheduler()).tables["searchlight"]
    assert set(table["protocol"]) == {"trial"}


@pytest.mark.parametrize(("label_level", "t_test"), [("trial", ttest_rel), ("subject", ttest_ind)])
def test_difference_wave_equals_scipy_interval_over_subjects(label_level, t_test):
    signals, options = make_epochs(7, 4, label_level)
    options |= {"protocols": "subject:each", "analyses": "time-resolved"}
    with open_run(Request.from_arguments(signals, options), progress=False) as prepared:
        [task] = prepared.plan.tasks
        waves = compute_difference_waves(task.windows, prepared.plan.study.windows, task.groups)
    amplitudes = pd.Series(signals[:, 2, 22] - signals[:, 2, :6].mean(axis=1))
    means = amplitudes.groupby([options["rows"]["label"], options["rows"]["subject"]]).mean()
    result = t_test(means["b"], means["a"], **({} if t_test is ttest_rel else {"equal_var": False}))
    row = waves.query("channel == 'Pz' and time == 0.25").iloc[0]
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(list(result.confidence_interval()), abs=1e-3)
    assert (row["label"], row["reference"], row["unit"], row["units"]) == ("b", "a", "subject", 7)


def test_run_writes_and_caches_every_analysis(tmp_path, monkeypatch):
    signals, options = make_epochs(5, 16)
    names = ["time-resolved", "temporal-generalization", "searchlight", "learning-curve"]
    options |= {"protocols": "subject", "analyses": names, "cache": str(tmp_path / "cache")}
    options["settings"] = EPOCH_SETTINGS | {"analyses.max_generalization_times": 10, "explain.erp": True}
    results = eegfold.run(signals, tmp_path / "out", progress=False, **options)
    assert not results.failed
    matrix = pd.read_parquet(tmp_path / "out/analyses/temporal_generalization.parquet")
    best = matrix.loc[matrix["value"].idxmax()]
    assert len(matrix) == 100
    assert [best["train_time"], best["time"]] == pytest.approx([0.25, 0.25], abs=0.04)
    figures = {path.stem.removesuffix("-label") for path in (tmp_path / "out/figures").iterdir()}
    assert {*names, "searchlight-maps", "sample-size", "erp-differences"} <= figures
    methods = (tmp_path / "out/methods.txt").read_text("utf-8")
    assert "99 permutations of the labels across trials" in methods
    assert "Maris, E." in methods

    monkeypatch.delattr(TrialDesign, "decode_points")
    pd.testing.assert_frame_equal(
        run_analyses(signals, options)["searchlight"], results.analyses["searchlight"]
    )
