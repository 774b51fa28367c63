"""The feature sets as a scikit-learn transformer."""

import doctest
import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers.feature_recordings import CHANNELS, make_epoched_recording, make_noise, make_windows
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import SkipTestWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator, parametrize_with_checks
from sklearn.utils.validation import check_is_fitted, validate_data

import eegfold.features.transformer
from eegfold import FeatureTransformer
from eegfold.features.registry import FEATURE_SETS
from eegfold.utils.errors import InputError

TRIALS = make_noise(1, n_channels=120).reshape(40, 3, 128)


class TabularFeatureTransformer(FeatureTransformer):
    """Expands each value of a 2-D array into a sine, so that the checks that pass only 2-D data can run."""

    def fit(self, X, y=None):
        return super().fit(self._expand_to_trials(X, reset=True), y)

    def transform(self, X):
        check_is_fitted(self)
        return super().transform(self._expand_to_trials(X, reset=False))

    def _expand_to_trials(self, X, reset):
        return validate_data(self, X, reset=reset)[..., None] * np.sin(np.arange(32))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags


def test_check_estimator_passes():
    # scikit-learn skips the checks that need data if an estimator takes no 2-D input.
    with pytest.warns(SkipTestWarning):
        check_estimator(FeatureTransformer(sfreq=128))


@parametrize_with_checks([TabularFeatureTransformer("hjorth", sfreq=128)])
def test_estimator_checks_pass_through_2d_adapter(estimator, check):
    check(estimator)


def test_docstring_example_runs():
    results = doctest.testmod(eegfold.features.transformer)
    assert results.attempted > 0
    assert results.failed == 0


def test_transformer_matches_extraction():
    sets = list(FEATURE_SETS)
    windows = make_windows(
        make_epoched_recording(TRIALS, -0.25), windows={"tmin": -0.25, "tmax": 0.75}, features={"sets": sets}
    )
    transformer = FeatureTransformer(sets, sfreq=128, channels=np.array(CHANNELS), tmin=-0.25)
    table = clone(transformer).set_output(transform="pandas").fit_transform(TRIALS.astype(float))
    assert list(table) == windows.columns["name"].tolist()
    assert_allclose(table, windows.features, atol=1e-4)


def test_transformer_works_in_pipeline_and_can_be_pickled():
    labels = np.arange(40) % 2
    trials = TRIALS + labels[:, None, None] * 20 * np.sin(2 * np.pi * 10 * np.arange(128) / 128)
    pipeline = make_pipeline(FeatureTransformer("psd", sfreq=128), LogisticRegression())
    assert cross_val_score(pipeline, trials, labels).mean() == 1
    restored = pickle.loads(pickle.dumps(pipeline.fit(trials, labels)))
    assert restored.score(trials, labels) == 1
    assert restored.n_features_in_ == 3
    assert restored[0].get_feature_names_out()[0] == "ch1_delta"


@pytest.mark.parametrize(
    ("parameters", "trials", "message"),
    [
        ({"sfreq": None}, TRIALS, "sampling rate"),
        ({}, TRIALS[0], r"\(n_trials, n_channels, n_samples\)"),
        ({}, TRIALS * np.nan, "NaN"),
        ({"channels": ["Cz"]}, TRIALS, "3 channels"),
        ({"channels": ["Cz", "Cz", "Pz"]}, TRIALS, "Two features"),
        ({"psd_scale": "dB"}, TRIALS, "psd_scale is 'dB'"),
    ],
)
def test_fit_raises_on_invalid_input(parameters, trials, message):
    with pytest.raises(InputError, match=message):
        FeatureTransformer(**{"sfreq": 128, **parameters}).fit(trials)


def test_fit_raises_on_complex_input():
    with pytest.raises(ValueError, match="Complex data not supported"):
        FeatureTransformer(sfreq=128).fit(TRIALS.astype(complex))


def test_transform_raises_on_different_shape():
    with pytest.raises(InputError, match="fitted with"):
        FeatureTransformer(sfreq=128).fit(TRIALS).transform(TRIALS[:, :2])


def test_extraction_modules_import_heavy_libraries_lazily():
    script = (
        "import sys, eegfold.features.defaults, eegfold.execution.extraction.windows; "
        "print(sorted({'sklearn', 'mne', 'scipy.signal'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
