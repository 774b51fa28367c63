"""Nested selection among pipelines, against scikit-learn and planted effects."""

import mne
import numpy as np
import pandas as pd
import pytest
from helpers.stats_studies import make_windows
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import eegfold
from eegfold.config.search import normalize_search
from eegfold.execution.extraction import caching
from eegfold.results.storage import save_results

QUICK = {"audit.enabled": False, "explain.importance": False}


def run_search(source, search, settings=None, **options):
    options = {"models": "lda", "protocols": "subject", "jobs": 1, "progress": False} | options
    return eegfold.run(source, search=search, settings=QUICK | (settings or {}), **options)


@pytest.fixture
def few_permutations(monkeypatch):
    monkeypatch.setattr("eegfold.api.search.N_FAST_PERMUTATIONS", 3)


def test_scores_equal_nested_cross_validation_in_scikit_learn():
    windows = make_windows(4, 20, effect=0.8, n_channels=3).take(np.arange(0, 240, 3))
    y, subjects = (windows.rows[name].cat.codes.to_numpy() for name in ("label", "subject"))
    channels = {name: windows.features[:, windows.columns["channel"] == name] for name in ("E1", "E0", "E2")}

    def score_channel(X, mask):
        predicted = cross_val_predict(
            GaussianNB(), X[mask], y[mask], groups=subjects[mask], cv=LeaveOneGroupOut()
        )
        return balanced_accuracy_score(y[mask], predicted)

    predicted = np.empty_like(y)
    for subject in range(4):
        train = subjects != subject
        X = max(channels.values(), key=lambda X: round(score_channel(X, train), 9))
        predicted[~train] = GaussianNB().fit(X[train], y[train]).predict(X[~train])

    results = run_search(windows, {"channels": list(channels)}, models="naive-bayes", permutations=1)
    table = results.analyses["search"]
    assert results.headline.value == pytest.approx(balanced_accuracy_score(y, predicted))
    assert table["value"].tolist() == pytest.approx([score_channel(X, y >= 0) for X in channels.values()])
    assert results.headline.value < table["value"].max() == results.headline.search.best_value
    assert results.study.features.channels == (table["features.channels"][table["value"].idxmax()],)


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "roc_auc"},
        {"protocols": "trial:0.3"},
        {"models": "ridge", "target": "rating", "metric": "mae"},
    ],
)
def test_fast_permutations_equal_repeating_the_search(options, few_permutations):
    windows = make_windows(4, 8, effect=1)
    windows.rows["rating"] = np.random.default_rng(0).normal(size=32).repeat(3)
    model, param = ("ridge", "alpha") if "target" in options else ("lda", "shrinkage")
    # A grid of one value changes no fit, but rules out the fast procedure.
    fast, refitted = (
        run_search(
            windows, "channels=E0,E1", {f"models.{key}.{model}.{param}": value}, permutations=3, **options
        )
        for key, value in (("params", 0.5), ("tune", [0.5]))
    )
    assert fast.analyses["null_scores"]["value"].tolist() == pytest.approx(
        refitted.analyses["null_scores"]["value"].tolist(), abs=0.005
    )
    assert fast.tests.loc[0, ["method", "permutations"]].tolist() == ["search", 3]


def test_test_covers_the_selection_and_train_keeps_the_winner(tmp_path):
    table = make_windows(4, effect=3).to_frame()
    options = {"models": "lda", "settings": QUICK, "jobs": 1, "progress": False}
    eegfold.train(table, tmp_path / "model.eegfold", search={"channels": ["E1", "E0"]}, **options)
    model = eegfold.load_model(tmp_path / "model.eegfold")
    score = model.card.score
    assert model.card.feature_names == ("E0_theta", "E0_alpha", "E0_beta")
    assert (score.n_candidates, score.search.selected) == (2, {"features.channels": "E0"})
    assert score.p_value == 1 / 1001
    assert score.search.best_null_mean > 0.52  # Picking the better of two test scores beats chance.
    assert eegfold.predict(model, table).trials["predicted"].notna().all()


def test_rejecting_difficult_trials_gains_nothing(tmp_path, monkeypatch, few_permutations):
    rng, raws = np.random.default_rng(0), {}
    for subject in range(3):
        labels = rng.permutation(np.arange(16) % 2)
        data = rng.normal(0, 5, (2, 16, 200))
        # A quarter of the trials have a spike, and the amplitude of the other class.
        is_difficult = np.arange(16) % 4 == 0
        data *= np.where(labels ^ is_difficult, 2, 1)[:, None]
        data[:, is_difficult, 150] = 150
        raw = mne.io.RawArray(
            1e-6 * data.reshape(2, -1), mne.create_info(["C3", "C4"], 100, "eeg"), verbose="error"
        )
        raws[f"s{subject}"] = raw.set_annotations(
            mne.Annotations(2 * np.arange(16), 2, np.array(["a", "b"])[labels])
        )
    calls, clean_signal = [], caching.clean_signal
    monkeypatch.setattr(
        caching, "clean_signal", lambda *arguments: calls.append(1) or clean_signal(*arguments)
    )
    search = {"reject": ["off", 100], "window": [1, 2]}
    results = run_search(raws, search, {"cleaning.highpass": 1}, clean=False)
    assert len(calls) == len(raws)
    assert (results.headline.search.n_samples, results.headline.search.n_excluded_samples) == (36, 12)
    assert results.analyses["search"]["value"].min() > 0.8  # On all trials, 0.75 is the limit.

    # The stored study leaves the step, which follows the window, to each candidate.
    save_results(results, tmp_path)
    assert "\nstep =" not in (tmp_path / "study.toml").read_text()
    loaded = eegfold.load_results(tmp_path)
    assert loaded.study.search == {"cleaning.reject": ["off", 100], "windows.length": [1, 2]}
    assert loaded.verdict == results.verdict


def test_command_writes_the_specification_curve(tmp_path, run_command, few_permutations):
    make_windows(3, effect=3).to_frame().to_csv(tmp_path / "table.csv", index=False)
    status, output, _ = run_command(
        f"run {tmp_path / 'table.csv'} --out {tmp_path / 'out'} --protocols subject --metric kappa --jobs 1 "
        "--models lda,naive-bayes --search channels=E0,E0+E1 --permutations 1 --set audit.enabled=false "
        "--set explain.importance=false"
    )
    assert (status, "nested selection among 4 pipelines" in output) == (0, True)
    table = pd.read_parquet(tmp_path / "out" / "analyses" / "search.parquet")
    assert table["models.names"].tolist() == ["lda", "naive-bayes"] * 2
    assert (
        "features.channels = E0+E1" in (tmp_path / "out" / "figures" / "specification-curve.svg").read_text()
    )
    assert "the best Cohen's kappa in an inner" in (tmp_path / "out" / "methods.txt").read_text()


def test_values_are_parsed():
    search = [
        "model=lda,knn",
        "features=de,de+psd,[psd,hjorth]",
        "covariance_band=[8,30],4+8",
        "tmin=.5,default",
    ]
    assert list(normalize_search(search).items()) == [
        ("windows.tmin", [0.5, "default"]),
        ("features.sets", [["de"], ["de", "psd"], ["psd", "hjorth"]]),
        ("models.names", ["lda", "knn"]),
        ("models.covariance_band", [[8, 30], [4, 8]]),
    ]


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("seed=1,2", "seed cannot be searched"),
        ("source.events=a,b", "same data, labels and splits"),
        ("windw=1,2", "window"),
        ("window=1", "at least two"),
        ("window=1,-2", "windows.length"),
        ({"window": range(1, 16), "step": range(1, 16)}, "more than 200"),
        ("models=lda,ldb", "ldb"),
        ("window=1,2", "no effect: the source holds precomputed features"),
        ("models.params.knn.n_neighbors=1,3", "no effect"),
    ],
)
def test_invalid_search_is_refused(search, message):
    with pytest.raises(eegfold.InputError, match=message):
        run_search(make_windows(), search)


def test_inner_folds_hold_out_trials_if_a_training_set_has_one_subject(few_permutations):
    results = run_search(make_windows(2, 24, effect=3), {"channels": ["E1", "E0"]})
    assert results.analyses["search"]["n_selected"].tolist() == [0, 2]
