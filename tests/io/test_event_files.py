"""Event and annotation files next to a recording."""

import datetime

import edfio
import mne
import numpy as np
import pytest
from helpers.recordings import (
    CHANNELS,
    EVENTS,
    SFREQ,
    list_trials,
    make_noise,
    make_raw,
    read_data,
    write_edf,
)

from eegfold.utils.errors import InputError

FIRST_SAMPLE = 250
MEASUREMENT_DATE = datetime.datetime(2021, 3, 4, 10, 20, 30, tzinfo=datetime.UTC)
FILE_EVENTS = [(0.5, "7"), (2.0, "8"), (4.5, "7"), (9.0, "8")]


def write_raw(directory, events=EVENTS, measurement_date=None):
    raw = make_raw(events=events, first_samp=FIRST_SAMPLE).set_meas_date(measurement_date)
    raw.save(directory / "a[1]_raw.fif", verbose="error")
    return raw


def write_mne_events(path, events=FILE_EVENTS):
    rows = [[round(onset * SFREQ) + FIRST_SAMPLE, 0, int(code)] for onset, code in events]
    mne.write_events(path, np.array(rows), verbose="error")


def make_annotations(events=FILE_EVENTS, duration=0.5):
    return mne.Annotations([onset for onset, _ in events], duration, [name for _, name in events])


def write_hypnogram(path, stages, **header):
    annotations = [edfio.EdfAnnotation(2 * index, 2, stage) for index, stage in enumerate(stages)]
    edfio.Edf([], annotations=annotations, **header).write(path)


def list_codes(source):
    return [finding.code for finding in source.findings]


@pytest.mark.parametrize(
    "name", ["a[1]-eve.fif", "a[1]_eve.fif.gz", "a[1]_raw-eve.fif", "a[1].eve", "A[1]-eve.txt"]
)
def test_mne_events_replace_those_of_the_recording(tmp_path, name):
    write_raw(tmp_path)
    write_mne_events(tmp_path / name)
    for path in (tmp_path, tmp_path / "a[1]_raw.fif"):
        source = read_data(path)
        assert [list_trials(recording) for recording in source.recordings] == [FILE_EVENTS]
        assert name in source.hashes
        assert not {"tables_ignored", "event_files_unpaired"} & set(list_codes(source))


@pytest.mark.parametrize("suffix", [".fif", ".csv", ".txt"])
@pytest.mark.parametrize("measurement_date", [None, MEASUREMENT_DATE])
@pytest.mark.parametrize("is_saved_from_raw", [False, True])
def test_mne_annotations_are_aligned_with_the_first_sample(
    tmp_path, suffix, measurement_date, is_saved_from_raw
):
    raw = write_raw(tmp_path, events=[], measurement_date=measurement_date)
    annotations = (
        raw.set_annotations(make_annotations()).annotations if is_saved_from_raw else make_annotations()
    )
    annotations.save(tmp_path / f"a[1]-annot{suffix}")
    (recording,) = read_data(tmp_path).recordings
    assert list_trials(recording) == FILE_EVENTS
    np.testing.assert_allclose(recording.trials["duration"], 0.5)


def test_mne_events_apply_to_an_array_file(tmp_path):
    np.savez(tmp_path / "a.npz", X=make_noise(), sfreq=SFREQ, channels=CHANNELS)
    (tmp_path / "a.eve").write_text("100 0 1\n300 0 2\n500 0 1\n700 0 2\n")
    assert list_trials(read_data(tmp_path).recordings[0]) == EVENTS


def test_ambiguous_annotation_origin_is_reported(tmp_path):
    write_raw(tmp_path, events=[])
    make_annotations([(3.0, "x"), (5.0, "y")]).save(tmp_path / "a[1]-annot.fif")
    source = read_data(tmp_path, events="x,y")
    assert list_trials(source.recordings[0]) == [(3, "x"), (5, "y")]
    assert "annotation_origin_assumed" in list_codes(source)


@pytest.mark.parametrize("has_mne_events", [False, True])
def test_bad_annotations_keep_the_other_events(tmp_path, has_mne_events):
    write_raw(tmp_path)
    make_annotations([(1.0, "BAD_blink")]).save(tmp_path / "a[1]-annot.txt")
    if has_mne_events:
        write_mne_events(tmp_path / "a[1]-eve.fif")
    (recording,) = read_data(tmp_path).recordings
    assert list_trials(recording) == (FILE_EVENTS if has_mne_events else EVENTS)
    assert recording.load().bad_intervals.tolist() == [[100, 150]]
    assert list(recording.annotations["label"]) == ["BAD_blink"]


def test_annotations_replace_only_events_of_the_same_name(tmp_path):
    write_raw(tmp_path)
    make_annotations([(1.2, "1")]).save(tmp_path / "a[1]-annot.fif")
    assert list_trials(read_data(tmp_path, events="1,2").recordings[0]) == [(1.2, "1"), (3, "2"), (7, "2")]


@pytest.mark.parametrize(
    ("recording_name", "hypnogram_name", "pattern"),
    [
        ("SC40{}1E0-PSG.edf", "SC40{}1EC-Hypnogram.edf", None),
        ("SC40{}1E0-PSG.edf", "SC40{}1EC-Hypnogram.edf", "SC4{subject}1E?-*.edf"),
        ("SN0{}.edf", "SN0{}_sleepscoring.edf", "{subject}.edf"),
    ],
)
def test_hypnogram_is_paired_with_its_recording(tmp_path, recording_name, hypnogram_name, pattern):
    stages = {1: ["W", "N2", "W", "N2"], 2: ["N2", "N2", "W", "W"]}
    for subject, names in stages.items():
        write_edf(tmp_path / recording_name.format(subject), subject, events=[])
        write_hypnogram(tmp_path / hypnogram_name.format(subject), names)
    source = read_data(tmp_path, pattern=pattern)
    assert source.validation_issues == []
    assert [list(recording.trials["label"]) for recording in source.recordings] == list(stages.values())
    assert source.recordings[0].trials[["onset", "duration"]].to_numpy().tolist()[1] == [2, 2]
    assert "files_not_matched" not in list_codes(source)


@pytest.mark.parametrize(("start_time", "first_onset"), [("22:00:01", 1), ("09:30:00", 0)])
def test_hypnogram_counts_from_its_start_time_if_that_is_in_the_recording(tmp_path, start_time, first_onset):
    header = {"recording": edfio.Recording(startdate=MEASUREMENT_DATE.date())}
    signals = edfio.read_edf(write_edf(tmp_path / "a.edf").read_bytes()).signals
    edfio.Edf(signals, starttime=datetime.time(22), **header).write(tmp_path / "a.edf")
    write_hypnogram(
        tmp_path / "a-hyp.edf", "WRWR", starttime=datetime.time.fromisoformat(start_time), **header
    )
    assert read_data(tmp_path).recordings[0].trials["onset"][0] == first_onset


@pytest.mark.parametrize("name", ["a_events.CSV", "A_Events.tsv", "a-events.csv"])
def test_event_table_is_found_in_any_letter_case(tmp_path, name):
    write_edf(tmp_path / "a.edf")
    separator = "\t" if name.endswith("tsv") else ","
    (tmp_path / name).write_text("onset,label\n2,x\n4,y\n".replace(",", separator))
    assert list_trials(read_data(tmp_path, events="x,y").recordings[0]) == [(2, "x"), (4, "y")]


@pytest.mark.parametrize("content", ["", "onset,label\n"])
def test_empty_event_table_is_named(tmp_path, content):
    write_edf(tmp_path / "a.edf")
    (tmp_path / "a_events.csv").write_text(content)
    issue = read_data(tmp_path).validation_issues[0]
    assert (issue.code, "a_events.csv" in issue.message) == ("empty_event_file", True)
    write_edf(tmp_path / "b.edf", 1)
    source = read_data(tmp_path)
    assert [recording.name for recording in source.recordings] == ["b.edf"]
    assert "empty_event_file" in list_codes(source)


def test_unpaired_event_file_is_reported(tmp_path):
    write_hypnogram(tmp_path / "b-hypnogram.edf", "WR")
    with pytest.raises(InputError, match="but no recording"):
        read_data(tmp_path)
    write_edf(tmp_path / "a.edf")
    source = read_data(tmp_path)
    assert [list_trials(recording) for recording in source.recordings] == [EVENTS]
    assert "event_files_unpaired" in list_codes(source)


def test_conflicting_or_damaged_event_files_raise(tmp_path):
    write_raw(tmp_path)
    write_mne_events(tmp_path / "a[1]-eve.fif")
    write_mne_events(tmp_path / "a[1].eve")
    assert list_trials(read_data(tmp_path).recordings[0]) == FILE_EVENTS
    (tmp_path / "a[1].eve").write_text("300 0 7\n")
    with pytest.raises(InputError, match="event files that disagree"):
        read_data(tmp_path)
    (tmp_path / "a[1].eve").write_text("soon\n")
    with pytest.raises(InputError, match=r"\.eve cannot be read as events"):
        read_data(tmp_path)
