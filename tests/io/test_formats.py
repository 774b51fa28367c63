"""The readers of recording formats, on simulated files."""

import pickle
import tracemalloc

import edfio
import mne
import numpy as np
import pytest
from helpers.recordings import (
    EVENTS,
    WRITERS,
    list_trials,
    make_noise,
    make_raw,
    read_data,
    write_brainvision,
    write_edf,
    write_eeglab,
    write_xdf,
)

from eegfold.io.formats import mne_objects
from eegfold.utils.errors import InputError


def load_samples(path, **settings):
    return read_data(path, **settings).recordings[0].load().data


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_recording(name, tmp_path, capfd):
    WRITERS[name](tmp_path / name)
    capfd.readouterr()
    source = read_data(tmp_path, events="1=left,2=right")
    (recording,) = source.recordings
    signal = pickle.loads(pickle.dumps(recording.load))()
    assert source.validation_issues == []
    assert (recording.name, recording.sfreq, recording.duration) == (name, 100, 10)
    assert recording.channels == signal.channels == ("Fp1", "Cz", "O1")
    assert list_trials(recording) == [(1, "left"), (3, "right"), (5, "left"), (7, "right")]
    assert recording.trials["duration"].isna().all()
    assert signal.data.dtype == np.float32
    np.testing.assert_allclose(signal.data, make_noise(), atol=0.01)
    assert set(source.hashes) == {path.name for path in tmp_path.iterdir()}
    assert len(pickle.dumps(recording.load)) < 5000
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["a.edf", "a.bdf", "a.gdf", "a.set", "a.xdf"])
def test_unit_setting_applies_to_stored_values(name, tmp_path):
    path = WRITERS[name](tmp_path / name)
    np.testing.assert_allclose(load_samples(path, unit="uV"), make_noise(), atol=0.01)
    np.testing.assert_allclose(load_samples(path, unit="mV"), make_noise() * 1000, atol=10)


@pytest.mark.parametrize("header_unit", [b"mV", b"V ", b"nV", b"uv", b"\xb5V", b"\x83\xcaV", b"uV\0", b" uV"])
def test_unit_setting_undoes_mne_scaling_for_any_edf_header_unit(header_unit, tmp_path):
    path = write_edf(tmp_path / "a.edf")
    path.write_bytes(path.read_bytes().replace(b"uV".ljust(8), header_unit.ljust(8)))
    np.testing.assert_allclose(load_samples(path, unit="uV"), make_noise(), atol=0.01)


def test_edf_header_with_nul_padded_numbers_is_read(tmp_path):
    path = write_edf(tmp_path / "a.edf")
    content = path.read_bytes().replace(b"100".ljust(8), b"100\0abc\0")
    path.write_bytes(
        content[:236] + b"10".ljust(8, b"\0") + b"1".ljust(8, b"\0") + b"4\0\0\0" + content[256:]
    )
    assert read_data(path).validation_issues == []
    np.testing.assert_allclose(load_samples(path), make_noise(), atol=0.01)


@pytest.mark.parametrize("is_opened_by_user", [False, True])
def test_edf_with_mixed_sampling_rates_has_no_chunk_edge_artifacts(is_opened_by_user, tmp_path, monkeypatch):
    monkeypatch.setattr(mne_objects, "_MAX_CHUNK_VALUES", 400)
    data, path = make_noise(), tmp_path / "a.edf"
    signals = [
        edfio.EdfSignal(data[0], 100, label="Cz", physical_dimension="uV"),
        edfio.EdfSignal(data[1, :500], 50, label="O1", physical_dimension="uV"),
    ]
    edfio.Edf(signals).write(path)
    source = mne.io.read_raw(path, verbose="error") if is_opened_by_user else path
    expected = mne.io.read_raw(path, preload=True, verbose="error").get_data() * 1e6
    np.testing.assert_allclose(load_samples(source), expected, atol=1e-4)


def test_implausible_amplitude_is_reported_until_unit_is_given(tmp_path):
    sine = 50 * np.sin(2 * np.pi * 10 * np.arange(1000) / 100) * np.ones((3, 1))
    path = write_edf(tmp_path / "blank.edf", data=sine, unit="")
    (issue,) = read_data(path).validation_issues
    assert (issue.code, issue.settings) == ("implausible_amplitude", ("source.unit",))
    assert "blank.edf" in issue.message
    assert "unit='uV'" in issue.message
    with_unit_setting = read_data(path, unit="uV")
    in_millivolts = read_data(write_edf(tmp_path / "mv.edf", data=sine * 1e-3, unit="mV"))
    in_volts = read_data(make_raw(data=sine))
    for source in (with_unit_setting, in_millivolts, in_volts):
        assert source.validation_issues == []
        np.testing.assert_allclose(source.recordings[0].load().data, sine, atol=0.01)


def test_implausible_amplitude_with_declared_unit_is_serious_finding(tmp_path):
    source = read_data(write_edf(tmp_path / "a.edf"), unit="V")
    assert source.validation_issues == []
    findings = [(finding.kind, finding.severity, finding.code) for finding in source.findings]
    assert ("units", "serious", "implausible_amplitude") in findings


@pytest.mark.parametrize(
    ("name", "truncated_name"),
    [
        ("a.edf", "a.edf"),
        ("a.bdf", "a.bdf"),
        ("a.gdf", "a.gdf"),
        ("a.vhdr", "a.eeg"),
        ("a.set", "a.set"),
        ("fdt.set", "fdt.fdt"),
        ("a_raw.fif", "a_raw.fif"),
        ("a.xdf", "a.xdf"),
    ],
)
@pytest.mark.parametrize("fraction", [0.02, 0.6])
def test_truncated_file_is_reported(name, truncated_name, fraction, tmp_path, capfd):
    WRITERS[name](tmp_path / name)
    content = (tmp_path / truncated_name).read_bytes()
    (tmp_path / truncated_name).write_bytes(content[: int(len(content) * fraction)])
    capfd.readouterr()
    with pytest.raises(InputError, match="truncated") as error_info:
        read_data(tmp_path).raise_if_invalid()
    assert name in str(error_info.value)
    assert capfd.readouterr() == ("", "")


def test_allow_truncated_uses_remaining_samples(tmp_path):
    path = write_edf(tmp_path / "a.edf")
    path.write_bytes(path.read_bytes()[:-700])
    (issue,) = read_data(path).validation_issues
    assert (issue.code, issue.settings) == ("truncated_file", ("source.allow_truncated",))
    assert "8 of its 10 data records" in issue.message
    source = read_data(path, allow_truncated=True)
    assert source.validation_issues == []
    np.testing.assert_allclose(source.recordings[0].load().data, make_noise()[:, :800], atol=0.01)


@pytest.mark.parametrize(("name", "missing_name"), [("a.vhdr", "a.eeg"), ("fdt.set", "fdt.fdt")])
def test_missing_data_file_raises(name, missing_name, tmp_path):
    WRITERS[name](tmp_path / name)
    (tmp_path / missing_name).unlink()
    with pytest.raises(InputError, match=f"{name} needs the file {missing_name}"):
        read_data(tmp_path)


def test_companion_file_opens_its_header(tmp_path):
    write_brainvision(tmp_path / "a.vhdr")
    assert read_data(tmp_path / "a.eeg").recordings[0].name == "a.vhdr"
    assert [recording.name for recording in read_data(tmp_path, pattern="*").recordings] == ["a.vhdr"]


@pytest.mark.parametrize(
    ("name", "content", "cause"), [("empty.edf", b"", "is empty"), ("a.docx", b"words", "no format")]
)
def test_empty_or_unsupported_file_raises(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        read_data(tmp_path / name)


def test_nan_raises_unless_annotated_or_excluded(tmp_path):
    data = make_noise()
    data[1, 420:430] = np.nan
    raw = make_raw(data=data)
    raw.save(tmp_path / "nan_raw.fif", verbose="error")
    with pytest.raises(InputError, match=r"nan_raw.fif has NaN.*10 in channel Cz.*4\.20 s"):
        load_samples(tmp_path)
    assert load_samples(tmp_path, channels="Fp1,O1").shape == (2, 1000)
    raw.annotations.append(4.2, 0.1, "BAD_NAN")
    signal = read_data(raw).recordings[0].load()
    assert np.isfinite(signal.data).all()
    assert signal.bad_intervals.tolist() == [[420, 430]]


def test_boundaries_split_signal_and_are_not_trials(tmp_path):
    write_eeglab(tmp_path / "a.set", events=[*EVENTS, (4.0, "boundary")])
    concatenated = mne.concatenate_raws([make_raw(0), make_raw(1)], verbose="error")
    for source, boundary, n_samples in ((tmp_path, 400, 1000), (concatenated, 1000, 2000)):
        (recording,) = read_data(source).recordings
        assert set(recording.trials["label"]) == {"1", "2"}
        assert recording.load().segments.tolist() == [[0, boundary], [boundary, n_samples]]
        assert len(recording.load().bad_intervals) == 0


def test_xdf_markers_follow_time_stamps_across_gap(tmp_path):
    times = np.arange(1000) / 100 + 30 * (np.arange(1000) >= 600)
    events = [(1.0, "a"), (20.0, "a"), (37.0, "b")]
    (recording,) = read_data(write_xdf(tmp_path / "a.xdf", times, events), events="a,b").recordings
    assert list_trials(recording) == [(1, "a"), (7, "b")]
    assert recording.load().segments.tolist() == [[0, 600], [600, 1000]]


def test_xdf_with_several_eeg_streams_requires_stream_setting(tmp_path):
    path = write_xdf(tmp_path / "a.xdf", eeg_streams=("left", "right"))
    issue = read_data(path).validation_issues[0]
    assert (issue.code, issue.settings) == ("ambiguous_stream", ("source.stream",))
    assert "source.stream" in issue.message
    np.testing.assert_allclose(load_samples(path, stream="right"), make_noise(1), atol=0.01)


def test_xdf_with_wrong_nominal_rate_requires_sfreq_setting(tmp_path):
    path = write_xdf(tmp_path / "slow.xdf", times=np.arange(1000) / 50)
    issue = read_data(path).validation_issues[0]
    assert (issue.code, issue.settings) == ("sfreq_mismatch", ("source.sfreq",))
    assert "sfreq=" in issue.message
    assert list_trials(read_data(path, sfreq=50).recordings[0]) == EVENTS


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
def test_discontinuous_edf_keeps_events_on_their_samples(name, tmp_path):
    path = write_edf(tmp_path / name, events=[(1.0, "1"), (9.5, "2")])
    content = path.read_bytes().replace(b"DF+C", b"DF+D")
    # Move the last data record and its event from 9 s to 29 s, keeping the number of bytes.
    path.write_bytes(content.replace(b"+9\x14\x14\x00+9.5\x14", b"+29\x14\x14\x00+29\x14"))
    (recording,) = read_data(path, events="1,2").recordings
    assert list_trials(recording) == [(1, "1"), (9, "2")]
    assert recording.load().segments.tolist() == [[0, 900], [900, 1000]]


def test_edf_annotations_are_decoded_as_utf8(tmp_path):
    path = write_edf(tmp_path / "a.edf", events=[(1.0, "Öffnen")])
    assert list(read_data(path).recordings[0].events) == ["Öffnen"]


def test_invalid_byte_in_edf_annotation_is_escaped(tmp_path):
    path = write_edf(tmp_path / "a.edf", events=[(1.0, "Xffnen")])
    path.write_bytes(path.read_bytes().replace(b"Xffnen", b"\xd6ffnen"))
    assert list(read_data(path).recordings[0].events) == [r"\xd6ffnen"]


def test_split_fif_files_are_one_recording(tmp_path):
    raw = make_raw(data=make_noise(n_seconds=2000))
    raw.save(tmp_path / "a_raw.fif", split_size="2MB", verbose="error")
    epochs = mne.make_fixed_length_epochs(raw, 10, preload=True, verbose="error")
    epochs.save(tmp_path / "b-epo.fif", split_size="2MB", verbose="error")
    source = read_data(tmp_path, events="1")
    assert len(source.hashes) == len(list(tmp_path.iterdir())) > 3
    durations = [(recording.name, recording.duration) for recording in source.recordings]
    assert durations == [("a_raw.fif", 2000), ("b-epo.fif", 2000)]


@pytest.mark.parametrize("suffix", [".edf", ".bdf"])
def test_reading_does_not_load_samples(suffix, tmp_path):
    for seed in range(6):
        write_edf(tmp_path / f"{seed}{suffix}", data=make_noise(seed, n_seconds=1000))
    read_data(tmp_path / f"0{suffix}")  # Lazy imports must not count towards the peak.
    tracemalloc.start()
    source = read_data(tmp_path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2 * source.recordings[0].load().data.nbytes


def test_missing_marker_file_is_reported(tmp_path):
    write_brainvision(tmp_path / "a.vhdr").with_suffix(".vmrk").unlink()
    finding = read_data(tmp_path).findings[0]
    assert finding.code == "missing_marker_file"
    assert "(.vmrk) is missing" in finding.message


def test_broken_symbolic_link_raises(tmp_path):
    (tmp_path / "a.edf").symlink_to(tmp_path / "not fetched")
    with pytest.raises(InputError, match=r"a\.edf is a link"):
        read_data(tmp_path)
