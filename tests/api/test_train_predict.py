"""``train`` and ``predict``, in Python and on the command line."""

from dataclasses import replace
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from helpers.simulated_subjects import SIMULATION, make_raw, train_model
from helpers.synthetic_tables import make_feature_table

import eegfold
from eegfold.execution.executor import Executor, WorkerCrashError

FAST_OPTIONS = {"models": "lda", "jobs": 1, "progress": False}
SCORE_COLUMNS = ["score_familiar", "score_unfamiliar"]
NO_REJECTION = {"cleaning.reject": "off"}


def run_predict(model, source, **options):
    return eegfold.predict(model, source, jobs=1, progress=False, **options)


def remove_probability_calibration(model):
    return replace(model, card=model.card.model_copy(update={"probability_calibration": None}))


def make_raw_without_events():
    return make_raw().set_annotations(None)


def join_messages(predictions):
    return " ".join(finding.message for finding in predictions.findings)


@pytest.fixture(scope="module")
def model():
    return train_model()


@pytest.fixture(scope="module")
def reference(model):
    """The predictions for the unmodified recording of the new subject."""
    return run_predict(model, make_raw())


@pytest.fixture
def cli(tmp_path, monkeypatch, run_command):
    """A function that runs a command line in a temporary directory."""
    monkeypatch.chdir(tmp_path)
    return run_command


def test_stored_score_equals_the_headline_of_run():
    table, options = make_feature_table(effect=1), FAST_OPTIONS | {"models": "lda,naive-bayes"}
    card = eegfold.train(table, **options).card
    headline = eegfold.run(table, **options, settings={"audit.enabled": False}).record.tasks[0].headline
    no_references = dict.fromkeys(
        ["leaky_reference", "leakage_free_reference", "cross_subject_reference", "inflated_comparison"]
    )
    assert card.score == headline.model_copy(update=no_references)
    assert (card.score.n_candidates, card.leakage) == (2, None)
    assert eegfold.train(table, **FAST_OPTIONS, goal="trial").card.score.protocol == "trial"


def test_train_and_predict_report_a_leaky_score(cli):
    table = make_feature_table().drop(columns=["subject", "trial", "stimulus"], errors="ignore")
    table.to_csv("table.csv", index=False)
    status, stdout, _ = cli("train table.csv --models lda --jobs 1 --out m.eegfold")
    assert status == 0
    assert "Every protocol in this run is leaky" in stdout
    _, stdout, _ = cli("predict m.eegfold table.csv --out p.csv")
    assert "That score is leaky" in stdout
    assert "The model was trained on table.csv" in stdout
    assert not Path("p-trials.csv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "within-trial"}, "one model per subject"),
        ({"calibration": "few-shot"}, "cannot use few-shot"),
        ({"calibration": "none,unlabelled"}, "one calibration"),
        ({"live": True}, "Train from recordings"),
        ({"out": "model.pkl"}, r"ends? in \.eegfold"),
        ({"task": "mood"}, "Unknown task"),
    ],
)
def test_train_rejects_options_that_a_saved_model_cannot_support(options, message):
    with pytest.raises(eegfold.InputError, match=message):
        eegfold.train(make_feature_table(), **FAST_OPTIONS | options)


def test_train_saves_a_registered_model_under_a_display_name(tmp_path):
    table, path = make_feature_table(effect=3), tmp_path / "m.eegfold"
    trained = eegfold.train(table, path, **FAST_OPTIONS | {"models": {"mine": "lda"}})
    loaded = eegfold.load_model(path)
    assert (loaded.pipeline.trainer.model.name, loaded.card.score.model) == ("mine", "mine")
    pd.testing.assert_frame_equal(run_predict(loaded, table).windows, run_predict(trained, table).windows)


@pytest.mark.parametrize("calibration", ["none", "unlabelled", "causal"])
def test_new_subject_gets_the_same_scores_as_in_cross_validation(calibration):
    settings = {"transfer.pooling": "causal"}
    options = {"calibration": calibration, "clean": False}
    all_subjects = {str(index): make_raw(index) for index in range(4)}
    cross_validated = eegfold.run(
        all_subjects,
        protocols="subject",
        settings=settings | {"audit.enabled": False},
        **FAST_OPTIONS,
        **options,
    ).predictions
    model = train_model(live=False, settings=settings, **options)
    predictions = run_predict(remove_probability_calibration(model), make_raw())
    expected = cross_validated[cross_validated["subject"] == "3"][SCORE_COLUMNS]
    np.testing.assert_allclose(predictions.windows[SCORE_COLUMNS], expected, atol=1e-4)


@pytest.mark.parametrize("clean", [True, False])
def test_new_data_is_filtered_to_the_passband_of_the_training_data(clean):
    def make_filtered_raw(subject_index):
        return make_raw(subject_index).filter(8, 20, verbose="error")

    settings = {"cleaning.ica": "off"}
    options = {"features": "hjorth", "clean": clean, "models": "logreg", "jobs": 1, "progress": False}
    model = eegfold.train(
        {str(index): make_filtered_raw(index) for index in range(3)}, settings=settings, **options
    )
    filtered = run_predict(model, make_filtered_raw(3), settings=NO_REJECTION)
    unfiltered = run_predict(model, make_raw(3), settings=NO_REJECTION)
    assert (
        unfiltered.windows[SCORE_COLUMNS] - filtered.windows[SCORE_COLUMNS]
    ).abs().to_numpy().mean() < 0.02
    assert "was filtered to" not in join_messages(filtered)
    windows = eegfold.load(make_filtered_raw(3), settings=settings | NO_REJECTION, **options)
    np.testing.assert_array_equal(
        run_predict(model, windows).windows[SCORE_COLUMNS], filtered.windows[SCORE_COLUMNS]
    )


def test_train_reports_a_worker_crash_in_the_final_fit(monkeypatch):
    run_task = Executor.run_task

    def crash_in_final_fit(self, function, task, **options):
        if task.name.startswith("Fitting"):
            raise WorkerCrashError(task.name, "the worker exited with signal 9")
        return run_task(self, function, task, **options)

    monkeypatch.setattr(Executor, "run_task", crash_in_final_fit)
    with pytest.raises(eegfold.InputError, match="'lda' on all the data failed: the worker exited"):
        eegfold.train(make_feature_table(), **FAST_OPTIONS)


def test_predict_returns_window_and_trial_scores(model, reference):
    windows, trials = reference.windows, reference.trials
    assert (len(windows), len(trials)) == (32, 16)
    accuracy = (trials["label"] == trials["predicted"].astype("str")).mean()
    assert reference.agreement.loc["trial", "accuracy"] == accuracy > 0.85
    uncalibrated = run_predict(remove_probability_calibration(model), make_raw())
    windows, trials = uncalibrated.windows, uncalibrated.trials
    assert [finding.code for finding in uncalibrated.findings] == ["uncalibrated_probabilities"]
    assert "decision" not in trials
    np.testing.assert_allclose(
        trials[SCORE_COLUMNS], windows.groupby("trial", observed=True)[SCORE_COLUMNS].mean()
    )


def test_predict_matches_channels_by_name_and_resamples(model, reference):
    raw = make_raw()
    raw.reorder_channels(raw.ch_names[::-1]).rename_channels({"T7": "EEG T3-REF", "Fp1": "FP1"})
    raw.add_reference_channels("Oz")
    np.testing.assert_array_equal(
        run_predict(model, raw).windows[SCORE_COLUMNS], reference.windows[SCORE_COLUMNS]
    )
    for sfreq in (200, 500):
        windows = run_predict(model, raw.copy().resample(sfreq, verbose="error")).windows
        assert (windows["predicted"] == reference.windows["predicted"]).mean() > 0.95


def test_recording_without_events_is_windowed_continuously(model):
    predictions = run_predict(model, [make_raw_without_events(), make_raw(2)], step=0.5)
    windows = predictions.windows[predictions.windows["recording"] == "Raw 1"]
    np.testing.assert_array_equal(windows["start"], np.arange(0, 67.5, 0.5))
    assert windows["label"].isna().all()
    assert (len(predictions.trials), predictions.agreement.loc["trial", "count"]) == (17, 16)
    continuous = run_predict(model, make_raw(), continuous=True, step=0.5)
    np.testing.assert_array_equal(continuous.windows[SCORE_COLUMNS], windows[SCORE_COLUMNS])


def test_predict_accepts_events_without_class_or_duration(model, reference):
    raw = make_raw()
    raw.set_annotations(mne.Annotations(raw.annotations.onset, 0, "image"))
    assert "Choose the events with events=, from: image" in join_messages(run_predict(model, raw))
    predictions = run_predict(model, raw, events="image")
    np.testing.assert_array_equal(predictions.windows[SCORE_COLUMNS], reference.windows[SCORE_COLUMNS])
    assert predictions.agreement.empty


def test_training_events_are_inherited_when_a_class_is_absent():
    raw = make_raw()
    raw.annotations.rename({"familiar": "rest"})
    predictions = run_predict(train_model(events="familiar=yes,unfamiliar=no"), raw)
    assert predictions.trials["label"].tolist() == ["no"] * 8


def test_rejected_windows_and_short_trials_keep_their_rows(model, reference):
    raw = make_raw()
    raw.annotations.append(5.6, 0.2, "BAD_cough")
    raw.annotations.append(67.7, 0.2, "familiar")
    predictions = run_predict(model, raw)
    windows = predictions.windows
    assert windows[windows["rejected"]]["start"].tolist() == [5.5]
    assert windows["predicted"].isna().equals(windows["rejected"])
    np.testing.assert_array_equal(windows[SCORE_COLUMNS].drop(2), reference.windows[SCORE_COLUMNS].drop(2))
    assert predictions.trials[["windows", "rejected"]].iloc[[1, -1]].to_numpy().tolist() == [[2, 1], [0, 0]]
    assert "No prediction for 1 of 32 windows" in join_messages(predictions)


@pytest.mark.parametrize(
    ("make_source", "options", "message"),
    [
        (lambda raw: raw.drop_channels(["P3", "O2"]), {}, "lacks 2 channels that the model needs: P3, O2"),
        (lambda raw: raw.resample(64, verbose="error"), {}, "64 Hz, which is too low"),
        (lambda raw: raw.apply_function(lambda x: x * 1e6, verbose="error"), {}, "unit="),
        (lambda raw: raw.apply_function(lambda x: x * 100, verbose="error"), {}, "far outside the training"),
        (lambda raw: raw, {"window": 2}, r"trained with windows.length \(window=\) set to 1"),
        (lambda raw: raw, {"events": "famliar"}, "no recording has"),
        (lambda raw: make_feature_table(), {}, "features of the model's 70"),
    ],
)
def test_predict_rejects_incompatible_data(model, make_source, options, message):
    with pytest.raises(eegfold.InputError, match=message):
        run_predict(model, make_source(make_raw()), settings=NO_REJECTION, **options)


def test_erp_model_requires_events():
    with pytest.raises(eegfold.InputError, match="only event-locked responses"):
        run_predict(train_model(tmin=-0.1, tmax=0.8), make_raw_without_events())


def test_calibrated_model_requires_subjects_and_warns_about_a_single_class():
    model = train_model(calibration="causal")
    with pytest.raises(eegfold.InputError, match="subjects of these recordings are unknown"):
        run_predict(model, [make_raw(2), make_raw(3)])
    findings = run_predict(model, make_raw(), events="familiar").findings
    assert "insufficient_calibration_data" in [finding.code for finding in findings]


def test_feature_table_of_a_recording_gives_the_same_predictions(model, reference):
    table = eegfold.load(make_raw(), settings={"cleaning.causal": True}, jobs=1).to_frame()
    scores = run_predict(model, table).windows[SCORE_COLUMNS]
    np.testing.assert_allclose(scores, reference.windows[SCORE_COLUMNS], atol=1e-6)


def test_predict_matches_table_columns_by_name_with_or_without_labels():
    table = make_feature_table(effect=3).rename(columns={"label": "mood"})
    model = eegfold.train(table, label="mood", **FAST_OPTIONS)
    predictions = run_predict(model, table)
    assert predictions.agreement.loc["trial", "accuracy"] > 0.9
    reversed_names = list(model.card.feature_names)[::-1]
    unlabeled = table[reversed_names].rename(columns=str.upper).assign(unused=np.cos(table.index))
    for n_rows in (len(table), 1):
        scores = run_predict(model, unlabeled[:n_rows]).windows.filter(like="score_")
        np.testing.assert_allclose(scores, predictions.windows.filter(like="score_")[:n_rows], atol=1e-6)
    for source, message in [
        (unlabeled * 1e-6, "far outside"),
        (make_raw(), "trained on precomputed features"),
    ]:
        with pytest.raises(eegfold.InputError, match=message):
            run_predict(model, source)


def test_task_of_the_model_derives_the_labels_of_new_data():
    table = make_feature_table(effect=3)
    table = table.assign(rating=pd.factorize(table["label"])[0] * 5.0 + 1).drop(columns="label")
    settings = {"tasks.other.column": "rating", "tasks.mood.column": "rating", "tasks.mood.threshold": 3}
    model = eegfold.train(table, task="mood", settings=settings, **FAST_OPTIONS)
    predictions = run_predict(model, table[table["rating"] > 3])
    assert set(predictions.windows["label"]) == {"high"}
    assert predictions.agreement.loc["trial", "accuracy"] > 0.9
    assert run_predict(model, table.drop(columns="rating")).agreement.empty


def test_csv_recording_inherits_source_settings_and_output_is_safe(cli):
    for subject_index in range(2):
        recording = replace(SIMULATION, trials_per_class=6).make_recordings()[subject_index]
        table = pd.DataFrame(recording.load().data[10:].T / 1000, columns=recording.channels[10:])
        trial_indices = ((table.index / 256 - 1.5) // 4).to_numpy().clip(0, 11).astype(int)
        table["state"] = recording.trials["label"].replace("familiar", "=1+1").to_numpy()[trial_indices]
        table.to_csv(f"{subject_index}.csv", index=False, float_format="%.6f")
    table.drop(columns="state").to_csv("unlabeled.csv", index=False, float_format="%.6f")
    assert (
        cli("train 0.csv --label state --sfreq 256 --unit mV --live --models lda --jobs 1 --out m.eegfold")[0]
        == 0
    )

    status, stdout, _ = cli("predict m.eegfold 1.csv --out p.csv")
    assert status == 0
    assert "as in training: --sfreq 256.0, --unit mV" in " ".join(stdout.split())
    assert "Agreement" in stdout
    for file_name in ("p.csv", "p-trials.csv"):
        assert set(pd.read_csv(file_name)["predicted"].dropna()) == {"'=1+1", "unfamiliar"}
    assert cli("predict m.eegfold unlabeled.csv --out p.csv")[0] == 0
    assert pd.read_csv("p.csv")["label"].isna().all()

    original_content = Path("1.csv").read_bytes()
    for arguments in ("1.csv --out 1.csv", "unlabeled.csv --out 1.csv", "p.csv --out p.csv"):
        status, _, stderr = cli(f"predict m.eegfold {arguments}")
        assert status == 2
        assert "will not overwrite" in stderr
    assert Path("1.csv").read_bytes() == original_content


def test_model_of_nine_eegmmidb_subjects_predicts_the_tenth(real_data, tmp_path):
    dataset_directory, model_path = real_data / "eegmmidb", tmp_path / "m.eegfold"
    *training_directories, test_directory = sorted(
        path for path in dataset_directory.iterdir() if path.is_dir()
    )
    manifest_rows = [
        (path, directory.name)
        for directory in training_directories
        for path in sorted(directory.glob("*.edf"))
    ]
    pd.DataFrame(manifest_rows, columns=["path", "subject"]).to_csv(tmp_path / "manifest.csv", index=False)
    card = eegfold.train(
        dataset_directory,
        model_path,
        manifest=tmp_path / "manifest.csv",
        events="T1=left,T2=right",
        tmin=0.5,
        tmax=3.5,
        window=3,
        clean=False,
        calibration="unlabelled",
        **FAST_OPTIONS | {"models": "riemann"},
    ).card
    assert (card.counts["subject"], card.score.protocol) == (9, "subject")
    agreements = [run_predict(model_path, path).agreement for path in sorted(test_directory.glob("*.edf"))]
    assert [agreement.loc["trial", "count"] for agreement in agreements] == [15, 15, 15]
    assert np.mean([agreement.loc["trial", "accuracy"] for agreement in agreements]) > 0.55
