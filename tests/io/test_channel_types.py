"""The types of channels: EEG, EOG, other sensors and bipolar derivations."""

import numpy as np
import pandas as pd
import pytest
from helpers.recordings import make_noise, make_raw, read_data, write_edf

from eegfold.config.source import SourceSettings
from eegfold.io.channel_types import select_channels
from eegfold.utils.channels import get_standard_positions, is_bipolar_montage

EGI_NAMES = [f"E{number}" for number in range(1, 129)]
BIOSEMI_NAMES = [f"{bank}{number}" for bank in "ABC" for number in range(1, 33)]
BIPOLAR_NAMES = ["Fp1-F7", "F7-T7", "T7-P7", "P7-O1", "Fp1-F3", "F3-C3", "C3-P3", "P3-O1", "Fz-Cz"]


@pytest.mark.parametrize(
    ("stored_names", "eeg_names", "eog_names"),
    [
        ("F3,CZ,CB1,HEO,VEO,HEOL,LO1,L Leg,TRG,X1", "F3,Cz,CB1", "HEO,VEO,HEOL,LO1"),
        ("C3-M2,E1-M2,E2-M1,Position,Nasal Pressure,Flow,Light", "C3", "E1-M2,E2-M1"),
        ("C3-A2,C4-A1,LOC-A2", "C3,C4", "LOC-A2"),
        ("EEG Fp1-CPz,EEG O1-CPz,ECG", "Fp1,O1", ""),
        ("Fp1,Fp2,Fp1-quality,Fp2-quality", "Fp1,Fp2", ""),
        ("EEG Fpz-Cz,EEG Pz-Oz,EOG horizontal,Marker", "Fpz-Cz,Pz-Oz", "EOG horizontal"),
        ("FP1-F7,T8-P8-0,--0,VNS,T8-P8-1", "Fp1-F7,T8-P8", ""),
        ("A1-T3,T3-C3,C4-T4,T4-A2", "A1-T7,T7-C3,C4-T8,T8-A2", ""),
        ("F3,F4,C3,C4,Pz,F9-F10", "F3,F4,C3,C4,Pz", ""),
        ("Left,Right,A2,VEO", "Left,Right,A2", "VEO"),
        ("E1,F10,E3,AF4,Fz,E23,C3,Cz,X1", "E1,F10,E3,AF4,Fz,E23,C3,Cz", ""),
        ("EEG-Fz,EEG-0,EEG-1,EEG-C3,EEG 26-REF", "Fz,EEG-0,EEG-1,C3", ""),
        ("EEG,EEG(sec),EOG(L),POSITION,LIGHT", "EEG,EEG(sec)", "EOG(L)"),
        ("Fz,Cz,FCz(ref)", "Fz,Cz,FCz", ""),
        ("A1,A2,A3,A4", "A1,A2,A3,A4", ""),
        (",".join(BIOSEMI_NAMES[64:]), ",".join(BIOSEMI_NAMES[64:]), ""),
        (",".join([*EGI_NAMES, "Cz", "VREF", "Belt"]), ",".join([*EGI_NAMES, "Cz", "VREF"]), ""),
        (",".join([*BIOSEMI_NAMES, "EXG1", "Status"]), ",".join(BIOSEMI_NAMES), ""),
    ],
)
def test_types_are_inferred_from_the_montage(stored_names, eeg_names, eog_names):
    selection = select_channels(stored_names.split(","), SourceSettings())
    assert (",".join(selection.eeg_names), ",".join(selection.eog_names)) == (eeg_names, eog_names)


def test_socket_names_have_no_template_position():
    assert np.isnan(get_standard_positions(BIOSEMI_NAMES)).all()
    assert np.isfinite(get_standard_positions(["A1", "A2", "C3"])).all()


@pytest.fixture(params=["edf", "csv", "frame", "raw"])
def read_channels(request, tmp_path):
    """Return a function that stores ``make_noise`` under the given names in one format, and reads it."""

    def read(names, **settings):
        if request.param == "edf":
            return read_data(write_edf(tmp_path / "a.edf", channels=names), **settings)
        if request.param == "raw":
            return read_data(make_raw(channels=names), **settings)
        frame = pd.DataFrame(make_noise(0, len(names)).T, columns=names).assign(label="rest")
        frame.to_csv(tmp_path / "a.csv", index=False)
        return read_data(frame if request.param == "frame" else tmp_path / "a.csv", sfreq=128, **settings)

    return read


def test_eog_is_loaded_apart_from_eeg_and_excluded_channels_are_reported(read_channels):
    source = read_channels(["HEO", "C3", "X1", "C4", "E1-M2"])
    (recording,) = source.recordings
    signal = recording.load()
    assert (signal.channels, recording.eog_channels) == (("C3", "C4"), ("HEO", "E1-M2"))
    np.testing.assert_allclose(signal.data, make_noise(0, 5)[[1, 3]], atol=0.01)
    np.testing.assert_allclose(signal.eog, make_noise(0, 5)[[0, 4]], atol=0.01)
    (finding,) = [finding for finding in source.findings if finding.kind == "channels"]
    assert all(name in finding.message for name in ("HEO", "X1", "E1-M2"))


def test_settings_override_inferred_types(read_channels):
    source = read_channels(
        ["C3", "X1", "Fp1", "Fp2", "C4"], channel_types="X1=eeg,Fp1=eog,C4=misc", rename="Fp2=VEOG"
    )
    assert source.validation_issues == []
    signal = source.recordings[0].load()
    assert signal.channels == ("C3", "X1")
    np.testing.assert_allclose(signal.eog, make_noise(0, 5)[[2, 3]], atol=0.01)
    issue = read_channels(["C3", "C4"], channel_types="X9=eog").validation_issues[0]
    assert (issue.code, issue.settings) == ("unknown_channel", ("source.channel_types",))


def test_derivations_keep_their_names(read_channels):
    source = read_channels([name.upper() for name in BIPOLAR_NAMES])
    assert source.validation_issues == []
    assert source.recordings[0].channels == tuple(BIPOLAR_NAMES)
    assert is_bipolar_montage(source.recordings[0].channels)
    assert read_channels(BIPOLAR_NAMES, channels="P7-O1,P3-O1").recordings[0].channels == ("P7-O1", "P3-O1")


@pytest.mark.parametrize("channels", [None, "F3,F4", "F3-Cz,F4-Cz"])
def test_common_reference_is_not_a_bipolar_montage(read_channels, channels):
    (recording,) = read_channels(["F3-Cz", "F4-Cz"], channels=channels).recordings
    assert recording.channels == ("F3", "F4")
    assert not is_bipolar_montage(recording.channels)
