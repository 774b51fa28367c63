"""The default cleaning on public recordings."""

import mne
import numpy as np
import pandas as pd
from helpers.signals import make_signal, run_cleaning

from eegfold.preprocessing.intervals import make_usable_mask
from eegfold.preprocessing.rejection import find_rejected_intervals
from eegfold.utils.channels import find_standard_name


def test_eegmmidb_has_eye_components_and_keeps_most_trials(real_data):
    is_kept = []
    for path in sorted(real_data.glob("eegmmidb/*/*R03.edf")):
        raw = mne.io.read_raw_edf(path, verbose="error")
        channels = [find_standard_name(name) for name in raw.ch_names]
        cleaned, quality, settings = run_cleaning(make_signal(raw.get_data(units="uV"), 160, channels))
        starts = np.rint(160 * raw.annotations.onset[raw.annotations.description != "T0"]).astype(int)
        is_kept.append(~find_rejected_intervals(cleaned, starts[:, None] + [0, 656], settings))
        components = quality.components_removed + quality.components_kept
        assert any(component.label == "eye" for component in components)
    assert np.mean(is_kept) >= 0.85


def test_eye_state_offset_and_four_spikes_are_removed(real_data):
    table = pd.read_csv(real_data / "eye-state/eeg-eye-state.csv").iloc[:, :14].rename(columns={"P": "P7"})
    cleaned, quality, _ = run_cleaning(make_signal(table.to_numpy().T, 128, list(table)), "continuous")
    assert (len(cleaned.bad_intervals), quality.bad_channels) == (4, [])
    assert np.abs(cleaned.data[:, make_usable_mask(cleaned)]).max() < 100


def test_muse_line_noise_is_removed_and_only_saturated_file_is_marked_bad(real_data):
    bad_file_names = []
    for path in sorted(real_data.glob("muse-n170/*/*/*.csv")):
        table = pd.read_csv(path).iloc[:, 1:5]
        quality = run_cleaning(make_signal(table.to_numpy().T, 256, list(table))).quality
        if quality.bad_duration > 1:
            bad_file_names.append(path.name)
        else:
            assert quality.spectrum_after[59] < quality.spectrum_after[39]
    assert bad_file_names == ["recording_2018-05-31-16.03.39.csv.csv"]
