"""Electrode positions from BIDS sidecars."""

import json

import mne
import numpy as np
import pandas as pd
import pytest
from helpers.recordings import read_data, write_edf

RAS_TO_ALS = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])


@pytest.fixture(scope="module")
def net_positions():
    """The positions of a 32-channel EGI net in head coordinates."""
    montage = mne.channels.make_standard_montage("GSN-HydroCel-32")
    montage.apply_trans(mne.channels.compute_native_head_t(montage))
    return np.array(list(montage.get_positions()["ch_pos"].values())[:32])


def read_dataset(root, points, description, prefix="E"):
    """Write and read a BIDS recording whose electrode table lists ``points`` in reverse order."""
    names = [f"{prefix}{number}" for number in range(1, len(points) + 1)]
    directory = root / "sub-01" / "eeg"
    write_edf(directory / "sub-01_task-a_eeg.edf", channels=names)
    table = pd.DataFrame(points, columns=["x", "y", "z"], index=pd.Index(names, name="name"))
    table[::-1].to_csv(directory / "sub-01_space-a_electrodes.tsv", sep="\t", na_rep="n/a")
    (directory / "sub-01_space-a_coordsystem.json").write_text(json.dumps(description))
    return read_data(root)


@pytest.mark.parametrize(
    ("system", "unit", "matrix"),
    [("CapTrak", "m", np.eye(3)), ("EEGLAB", "mm", 1000 * RAS_TO_ALS), ("CTF", "mm", 100 * RAS_TO_ALS)],
)
def test_positions_are_converted_to_head_coordinates(tmp_path, net_positions, system, unit, matrix):
    expected = net_positions.copy()
    expected[3] = np.nan
    description = {"EEGCoordinateSystem": system, "EEGCoordinateUnits": unit}
    source = read_dataset(tmp_path, expected @ matrix, description, prefix="Ch")
    (recording,) = source.recordings
    np.testing.assert_allclose(recording.load().positions, expected, atol=1e-6)
    assert recording.n_positions == 31
    assert "sub-01/eeg/sub-01_space-a_electrodes.tsv" in source.hashes


def test_landmarks_define_the_frame(tmp_path, net_positions):
    landmarks = np.array([[0, 0.1, 0], [-0.08, 0, 0], [0.08, 0, 0]]) @ RAS_TO_ALS + 0.3
    description = {
        "EEGCoordinateSystem": "Other",
        "EEGCoordinateUnits": "cm",
        "AnatomicalLandmarkCoordinates": dict(zip(["NAS", "LPA", "RPA"], landmarks.tolist(), strict=True)),
        "AnatomicalLandmarkCoordinateUnits": "m",
    }
    source = read_dataset(tmp_path, 100 * (net_positions @ RAS_TO_ALS + 0.3), description, prefix="Ch")
    np.testing.assert_allclose(source.recordings[0].load().positions, net_positions, atol=1e-6)


@pytest.mark.parametrize("system", ["Other", "CapTrak"])
def test_template_corrects_an_unknown_or_wrong_frame(tmp_path, net_positions, system):
    source = read_dataset(tmp_path, 100 * net_positions @ RAS_TO_ALS, {"EEGCoordinateSystem": system})
    np.testing.assert_allclose(source.recordings[0].load().positions, net_positions, atol=1e-6)


def test_undetermined_frame_is_reported(tmp_path, net_positions):
    source = read_dataset(tmp_path, net_positions, {"EEGCoordinateSystem": "Other"}, prefix="Ch")
    assert source.recordings[0].load().positions is None
    assert "electrode_positions_unusable" in [finding.code for finding in source.findings]
