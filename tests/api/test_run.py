import mne
import numpy as np
import pytest
from helpers.synthetic_tables import FEATURE_NAMES, make_feature_table
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import eegfold
from eegfold.api.run import ANALYSES


def test_user_estimator_scores_as_in_scikit_learn():
    table = make_feature_table(effect=2)
    results = eegfold.run(table, models={"mine": LogisticRegression(alpha=10)}, protocols="subject")
    reference = make_pipeline(StandardScaler(), LogisticRegression(alpha=10))
    cv = eegfold.Splitter("subject", table)
    predicted = cross_val_predict(reference, table[FEATURE_NAMES], table["label"], cv=cv)
    (value,) = results.scores.query("level == 'window' and metric == 'balanced_accuracy'")["value"]
    assert value == pytest.approx(balanced_accuracy_score(table["label"], predicted))
    assert results.headline.model == "mine"


def test_registered_model_keeps_the_users_name(tmp_path):
    models = {"mine": "lda", "lda": "lda"}
    results = eegfold.run(make_feature_table(effect=2), tmp_path, models=models, protocols="subject")
    scores = results.ladder().loc["subject"]
    assert list(scores.index) == ["mine", "lda"]
    assert scores["mine"] == scores["lda"]
    assert eegfold.load_results(tmp_path).record.models["mine"].registry_name == "lda"


def test_regressor_is_refused_before_the_source_is_read():
    with pytest.raises(eegfold.InputError, match="regressor"):
        eegfold.run("missing.csv", models=LinearRegression())


def test_tables_arrays_and_windows_give_equal_scores():
    table, options = make_feature_table(effect=2), {"models": "lda", "protocols": "trial"}
    expected = eegfold.run(table, **options).scores
    assert eegfold.run(eegfold.load(table), **options).scores.equals(expected)
    features, metadata = table[FEATURE_NAMES].to_numpy(), table.drop(columns=FEATURE_NAMES)
    assert eegfold.run(features, rows=metadata, **options).scores.equals(expected)


def test_mne_objects_are_a_source(tmp_path):
    eegfold.Simulation(subjects=3, trials_per_class=8, classes=2, effect=2).write(tmp_path)
    raws = {file.stem: mne.io.read_raw(file, verbose="error") for file in sorted(tmp_path.glob("*.fif"))}
    results = eegfold.run(raws, models="lda", clean=False)
    assert results.headline.protocol == "subject"
    assert results.headline.value > 0.8
    assert eegfold.inspect(raws).classes == {"familiar": 24, "unfamiliar": 24}


def test_settings_apply_to_precomputed_features_or_are_reported():
    settings = {"features.channels": "p3,P4"}
    results = eegfold.run(
        make_feature_table(), models="lda", protocols="subject", window=5, settings=settings
    )
    assert results.record.n_features == 6
    (finding,) = [finding for finding in results.findings if finding.code == "settings_ignored"]
    assert finding.message.endswith("have no effect: windows.length.")
    assert results.study.windows.length is None


def test_failed_model_is_named_on_stderr_and_in_the_verdict(capsys):
    models = {"invalid": LogisticRegression(alpha=-1), "lda": "lda"}
    results = eegfold.run(make_feature_table(), models=models, jobs=1)
    for text in (capsys.readouterr().err, results.verdict, results._repr_html_()):
        assert "Model invalid failed" in text


def test_failed_analysis_keeps_the_scores_and_logs_its_traceback(monkeypatch, caplog):
    def raise_error(cv_result, scheduler):
        raise KeyError("missing")

    monkeypatch.setitem(ANALYSES, "audit", raise_error)
    with caplog.at_level("DEBUG", "eegfold"):
        results = eegfold.run(make_feature_table(), models="lda", protocols="subject")
    assert results.headline.model == "lda"
    assert [(failure.model, failure.error) for failure in results.record.failures] == [
        ("audit", "KeyError: 'missing'")
    ]
    assert "in raise_error" in caplog.text


def test_pipeline_with_csp_receives_signals():
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    signals = rng.normal(0, 10, (80, 4, 128))
    # The classes differ only in the correlation of two channels, which band powers do not measure.
    signals[labels == 1, 0] += signals[labels == 1, 1]
    signals[labels == 1, 0] /= np.sqrt(2)
    results = eegfold.run(
        signals,
        rows={"label": labels, "subject": np.arange(80) // 20},
        sfreq=128,
        channels=["C3", "C4", "P3", "P4"],
        clean=False,
        models={"own-csp": make_pipeline(mne.decoding.CSP(2), LogisticRegression()), "lda": "lda"},
        protocols="subject",
        jobs=1,
    )
    scores = results.ladder().loc["subject"]
    assert scores["own-csp"] > 0.9
    assert scores["lda"] < 0.7
