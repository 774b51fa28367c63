"""Headerless text recordings, with ``source.channel_names`` and ``source.axes``."""

import numpy as np
import pytest

from eegfold.api.sources import read_source
from eegfold.config.source import SourceSettings
from eegfold.utils.errors import InputError

SAMPLES = np.random.default_rng(0).normal(0, 20, (3, 600)).round(2)


def read_recording(path, **settings):
    return read_source(path, SourceSettings(sfreq=100, **settings)).recordings[0]


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("axes", [None, "channels,samples"])
def test_headerless_text_is_read_in_either_orientation(tmp_path, delimiter, axes):
    np.savetxt(tmp_path / "a.txt", SAMPLES if axes else SAMPLES.T, delimiter=delimiter)
    recording = read_recording(tmp_path / "a.txt", axes=axes, channel_names="C3,Cz,C4")
    assert recording.channels == ("C3", "Cz", "C4")
    np.testing.assert_array_equal(recording.load().data, SAMPLES.astype(np.float32))
    assert len(read_recording(tmp_path / "a.txt", axes=axes).channels) == 3


def test_rows_can_start_with_channel_names(tmp_path):
    lines = [",".join([name, *map(str, row)]) for name, row in zip(["O1", "Oz", "O2"], SAMPLES, strict=True)]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    assert read_recording(tmp_path / "a.csv", axes="channels,samples").channels == ("O1", "Oz", "O2")


def test_channel_names_give_roles_to_other_columns(tmp_path):
    np.savetxt(tmp_path / "a.txt", np.vstack([SAMPLES, np.arange(600) // 300]).T)
    trials = read_recording(tmp_path / "a.txt", channel_names="C3,Cz,C4,label").trials
    assert trials[["onset", "duration", "label"]].to_numpy().tolist() == [[0, 3, "0"], [3, 3, "1"]]


@pytest.mark.parametrize(
    ("values", "header", "settings", "message"),
    [
        (SAMPLES, "", {}, "one row per channel"),
        (SAMPLES.T, "", {"channel_names": "C3,C4"}, "has 2 names, but a.txt has 3 columns"),
        (SAMPLES.T, "O1 Oz O2", {"channel_names": "C3,Cz,C4"}, "already names its columns"),
        (SAMPLES.T, "", {"axes": "trials,channels,samples"}, "has two axes"),
    ],
)
def test_settings_that_do_not_fit_the_table_raise(tmp_path, values, header, settings, message):
    np.savetxt(tmp_path / "a.txt", values, header=header)
    with pytest.raises(InputError, match=message):
        read_recording(tmp_path / "a.txt", **settings)
