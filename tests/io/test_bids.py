"""Reading of BIDS directories and their sidecar tables."""

import pytest
from helpers.recordings import EVENTS, list_trials, make_raw, read_data, write_edf

from eegfold.utils.errors import InputError


@pytest.fixture
def bids_root(tmp_path):
    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / "participants.tsv").write_text("participant_id\tgroup\nsub-01\tpatient\nsub-02\tcontrol\n")
    (tmp_path / "task-see_channels.tsv").write_text(
        "name\ttype\tstatus\nFp1\tVEOG\tgood\nCz\tEEG\tbad\nO1\tEEG\tn/a\n"
    )
    for seed, subject in enumerate(["01", "02"]):
        path = write_edf(tmp_path / f"sub-{subject}/ses-a/eeg/sub-{subject}_ses-a_task-see_eeg.edf", seed)
        path.with_name(path.name.replace("eeg.edf", "events.tsv")).write_text(
            "onset\tduration\ttrial_type\tstim_file\n1\t2\tface\tf1.png\n3\tn/a\thouse\th1.png\n"
            "4\t0.5\tBAD_muscle\tn/a\n5\t2\tface\tf2.png\n8\t2\thouse\th1.png\n"
        )
    write_edf(tmp_path / "derivatives/sub-01/eeg/sub-01_task-see_eeg.edf", 5)
    write_edf(tmp_path / "sourcedata/one.edf", 6)
    return tmp_path


def test_bids_names_and_sidecars_are_applied(bids_root):
    source = read_data(bids_root)
    assert (source.description, source.validation_issues) == ("BIDS", [])
    assert (len(source.recordings), len(source.hashes)) == (2, 6)
    recording = source.recordings[1]
    assert recording.identity == {"subject": "02", "session": "a"}
    assert list_trials(recording) == [(1, "face"), (3, "house"), (5, "face"), (8, "house")]
    assert list(recording.trials["stimulus"]) == ["f1.png", "h1.png", "f2.png", "h1.png"]
    signal = recording.load()
    assert (signal.channels, signal.bad_channels) == (("Cz", "O1"), ("Cz",))
    assert signal.bad_intervals.tolist() == [[400, 450]]


def test_empty_event_table_is_accepted(bids_root):
    for table in bids_root.glob("sub-*/*/eeg/*_events.tsv"):
        table.write_text("onset\tduration\ttrial_type\n")
    source = read_data(bids_root, label="group")
    assert (source.validation_issues, len(source.recordings)) == ([], 2)


def test_participant_column_can_be_the_label(bids_root):
    continuous = read_data(bids_root, label="group")
    assert [list_trials(recording) for recording in continuous.recordings] == [
        [(0, "patient")],
        [(0, "control")],
    ]
    event_locked = read_data(bids_root, label="group", events="face")
    assert list_trials(event_locked.recordings[1]) == [(1, "control"), (5, "control")]


def test_directory_written_by_mne_bids_is_read(tmp_path):
    import mne_bids

    path = mne_bids.BIDSPath(subject="7", task="x", run=1, root=tmp_path, datatype="eeg")
    mne_bids.write_raw_bids(make_raw(), path, format="EDF", allow_preload=True, verbose="error")
    (recording,) = read_data(tmp_path).recordings
    assert (recording.identity, list_trials(recording)) == ({"subject": "7"}, EVENTS)


def test_sidecars_ignore_letter_case_and_punctuation(bids_root):
    (bids_root / "task-see_channels.tsv").write_text("Name\tType\tStatus\nFp1\tveog\tgood\nCz\teeg.\tBad\n")
    for table in bids_root.glob("sub-*/*/eeg/*_events.tsv"):
        table.write_text(table.read_text() + "9\t1\tFace.\tf1.png\n")
    recording = read_data(bids_root, events="face,house").recordings[0]
    assert (recording.channels, recording.load().bad_channels) == (("Cz", "O1"), ("Cz",))
    assert list_trials(recording)[-1] == (9, "face")


def test_channel_table_without_name_column_raises(bids_root):
    (bids_root / "task-see_channels.tsv").write_text("type\tstatus\nEEG\tbad\n")
    with pytest.raises(InputError, match=r"channels\.tsv has no 'name' column"):
        read_data(bids_root)
