"""Features, findings and metadata of recordings whose trials or acquisition settings differ."""

import numpy as np
import pandas as pd
import pytest
from helpers.feature_recordings import make_noise, make_recording, resolve_study
from mne.filter import filter_data

from eegfold.config.study import Study
from eegfold.epoching.trials import check_dropped_trials
from eegfold.execution.extraction.windows import extract_windows
from eegfold.features.harmonization import describe_acquisition
from eegfold.features.plan import FeaturePlan

DATA = make_noise(20)


def extract(recording, **sections):
    study, _ = resolve_study(recording, compute={"jobs": 1}, **sections)
    return extract_windows([recording], study), study


def test_window_features_do_not_depend_on_trial_duration_or_position():
    windows, study = extract(make_recording(DATA, [5, 2], [2.0, 8.0]))
    assert study.features.filter_scope == "window"
    assert windows.rows["start"][[0, 1, 5, 6]].tolist() == [5, 6, 5, 6]
    np.testing.assert_allclose(windows.features[:2], windows.features[5:7], atol=1e-4)


def test_window_scope_equals_mne_filter_of_mirrored_window():
    windows, study = extract(make_recording(DATA, [0], 2.0), features={"filter_scope": "window"})
    mirrored = np.pad(DATA[:, :128].astype(float), [(0, 0), (512, 512)], mode="symmetric")
    variances = [
        filter_data(mirrored, 128, low, high, verbose="error")[:, 512:640].var(axis=1)
        for low, high in study.features.bands.values()
    ]
    expected = 0.5 * np.log(2 * np.pi * np.e * np.transpose(variances))
    np.testing.assert_allclose(windows.features[0], expected.ravel(), atol=1e-4)


def test_equal_durations_and_stored_studies_filter_whole_trials():
    study, _ = resolve_study(make_recording(DATA, [0, 10], 4.0))
    assert study.features.filter_scope == "trial"
    assert FeaturePlan.from_study(study).replace_settings(filter_scope=None).filters_trials


@pytest.mark.parametrize(("short_loss", "expected"), [(1, []), (3, ["uneven_class_loss"])])
def test_fixed_loss_in_files_of_different_lengths_is_not_uneven(short_loss, expected):
    trials = pd.DataFrame({"recording": list("abcdefgh"), "label": ["short", "long"] * 4})
    trials["n_windows"] = [5, 40] * 4
    trials["n_kept_windows"] = [5 - short_loss, 39] * 4
    study, _ = resolve_study(make_recording(DATA, [0, 10], 4.0))
    assert [finding.code for finding in check_dropped_trials(trials, study)] == expected


def test_acquisition_columns_ignore_jitter_of_the_sampling_rate():
    recordings = [make_recording(DATA, name=str(rate), sfreq=rate) for rate in (250, 250.4, 256)]
    rates = {"250": "250 Hz", "250.4": "250 Hz", "256": "256 Hz"}
    assert describe_acquisition(recordings) == {"sampling_rate": rates}
    other_channels = make_recording(DATA, name="other", sfreq=250, channels=("F3", "F4", "Pz"))
    assert list(describe_acquisition([recordings[0], other_channels])) == ["channel_set"]


def test_study_stored_without_the_settings_keeps_its_windows_and_features():
    study, _ = resolve_study(make_recording(DATA, [0, 10], [2.0, 8.0]))
    values = study.model_dump(mode="json", exclude_none=True)
    assert Study.model_validate(values) == study
    del values["features"]["filter_scope"], values["evaluation"]["equalize_windows"]
    stored_study = Study.model_validate(values)
    assert (stored_study.features.filter_scope, stored_study.evaluation.equalize_windows) == ("trial", False)
