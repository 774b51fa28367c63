"""The standard pipelines equal their references, and work by name from the data to a saved model."""

import numpy as np
import pytest
from helpers import standard_pipelines as helpers
from helpers.saved_models import call_function
from helpers.standard_pipelines import CHANNELS, FLICKER_CLASSES, SFREQ, make_windows, simulate_trials
from scipy.linalg import eigh

import eegfold
from eegfold.config.study import Study
from eegfold.estimators.registry import MODELS
from eegfold.estimators.standard.selection import select_standard_models
from eegfold.estimators.standard.settings import parse_flicker_frequencies
from eegfold.estimators.standard.ssvep import TRCAClassifier


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "check",
    [
        helpers.check_csp_against_mne,
        helpers.check_fbcsp_against_pyriemann,
        helpers.check_mdm_against_pyriemann,
        helpers.check_filter_bank_riemann_against_pyriemann,
        helpers.check_fbcca_against_moabb,
        helpers.check_trca_against_moabb,
    ],
)
def test_pipeline_matches_reference(check, n_classes):
    call_function(check, n_classes, isolate=True)


def test_trca_filter_solves_the_published_eigenproblem():
    signals, rows = simulate_trials(FLICKER_CLASSES)
    estimator = TRCAClassifier(SFREQ).fit(signals, rows["label"].to_numpy())
    trials = signals[rows["label"] == estimator.classes_[0]].astype(float)
    trials -= trials.mean(axis=-1, keepdims=True)
    within = (trials @ trials.mT).sum(axis=0)
    expected = eigh(np.einsum("mit,njt->ij", trials, trials, optimize=True) - within, within)[1][:, -1]
    assert abs(estimator.filters_[0, 0] @ expected) == pytest.approx(np.linalg.norm(expected))
    np.testing.assert_allclose(estimator.templates_[0, 0], trials.mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("calibration", ["none", "unlabelled", "causal"])
@pytest.mark.parametrize("name", ["csp", "fbcsp", "mdm", "riemann", "fbcca", "trca"])
def test_rank_deficient_signals_are_decoded(name, calibration):
    assert call_function(helpers.compute_rank_deficient_accuracy, name, calibration, isolate=True) >= 0.9


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["13Hz", "9.25", "left 13,5 Hz", "stim2_8.57_hz", "rest"], [13, 9.25, 13.5, 8.57, None]),
        (["0", "13", "17"], [None, 13, 17]),
        (["1", "2", "3", "4"], [None] * 4),
        (["769", "T1"], [None] * 2),
    ],
)
def test_frequencies_are_parsed_from_class_names(names, expected):
    frequencies = parse_flicker_frequencies(names)
    assert [frequencies.get(name) for name in names] == expected


@pytest.mark.parametrize("name", ["fbcca", "trca"])
def test_saved_flicker_model_decodes_whole_trials_and_rest(name, tmp_path):
    classes = FLICKER_CLASSES | {"rest": 0}
    signals, rows = simulate_trials(classes, amplitude=8)
    options = {"sfreq": SFREQ, "channels": CHANNELS, "progress": False}
    path = tmp_path / "model.eegfold"
    model = eegfold.train(signals, path, rows=rows, models=name, clean=False, jobs=1, **options)
    assert model.pipeline.study.windows.length == 2
    signals, rows = simulate_trials(classes, amplitude=8, seed=1)
    predicted = eegfold.predict(path, signals, rows=rows, jobs=1, **options).trials["predicted"]
    assert (predicted.to_numpy() == rows["label"]).groupby(rows["label"]).mean().min() >= 0.85


def test_frequencies_come_from_the_setting():
    frequencies = {"left": 13.0, "right": 9.25}
    windows = make_windows(*simulate_trials(frequencies, amplitude=6))
    scores = helpers.fit_pipeline("fbcca", windows, flicker_frequencies=frequencies)[2]
    assert (scores.argmax(axis=1) == helpers.get_labels(windows)[1]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"names": "FBCCA"}, "needs flicker frequencies.*left.*right"),
        ({"names": "trca"}, "one window per trial"),
        ({"names": "riemann", "filter_bank": "flicker"}, "needs flicker frequencies"),
        ({"names": "mdm", "filter_bank": [(70, 80)]}, "starts at 70 Hz"),
        ({"names": "fbcca", "flicker_frequencies": {"lfet": 13}}, "lfet"),
        ({"names": "fbcca", "flicker_frequencies": {"left": 70}}, "end at 64 Hz"),
    ],
)
def test_inapplicable_model_is_refused_by_name_and_omitted_from_all(settings, message):
    windows = make_windows(*simulate_trials({"left": 0, "right": 0}))
    windows = windows.take(np.arange(len(windows)).repeat(2))
    with pytest.raises(eegfold.InputError, match=message):
        select_standard_models([MODELS[settings["names"].lower()]], [windows], Study(models=settings))
    models, _ = select_standard_models(list(MODELS.values()), [windows], Study(models={"names": "all"}))
    assert MODELS.keys() - {model.name for model in models} == {"fbcca", "trca"}
