"""``Source.hashes`` covers every file that affects what is read, because cache keys depend on it."""

import hashlib
import shutil

import mne
import numpy as np
import pytest
from helpers.recordings import (
    make_noise,
    make_raw,
    move_samples_to_fdt,
    read_data,
    write_brainvision,
    write_edf,
    write_eeglab_with_fdt,
)

from eegfold.api.sources import join_datasets


def write_renamed_brainvision(directory):
    """Write new.vhdr, which still refers to old.eeg and old.vmrk."""
    write_brainvision(directory / "old.vhdr").rename(directory / "new.vhdr")


def write_brainvision_with_stale_marker_name(directory):
    write_renamed_brainvision(directory)
    (directory / "old.vmrk").rename(directory / "new.vmrk")


def write_renamed_eeglab(directory):
    write_eeglab_with_fdt(directory / "old.set").rename(directory / "new.set")


def write_renamed_eeglab_epochs(directory):
    epochs = mne.make_fixed_length_epochs(make_raw(), 1, preload=True, verbose="error")
    epochs.export(directory / "new.set", verbose="error")
    move_samples_to_fdt(directory / "new.set", directory / "old.fdt")


def write_split_fif(directory):
    raw = make_raw(data=make_noise(n_seconds=2000))
    epochs = mne.make_fixed_length_epochs(raw, 10, preload=True, verbose="error")
    raw.save(directory / "a_eeg.fif", split_size="2MB", split_naming="bids", verbose="error")
    epochs.save(directory / "b_epo.fif", split_size="2MB", split_naming="bids", verbose="error")


def write_persyst(directory):
    """Write a format that only MNE's generic reader opens."""
    (make_noise().T * 10).astype("<i2").tofile(directory / "samples.dat")
    (directory / "a.lay").write_text(
        "[FileInfo]\nFile=samples.dat\nFileType=Interleaved\nSamplingRate=100\nHeaderLength=0\n"
        "Calibration=0.1\nWaveformCount=3\nDataType=0\n[ChannelMap]\nFp1=1\nCz=2\nO1=3\n"
        "[Patient]\nSex=\nHand=\nBirthDate=01/02/80\nTestDate=01/02/2020\nTestTime=10:00:00\n"
    )
    (directory / "a.evt").write_text("a file with the same stem")


def write_bids(directory):
    write_brainvision(directory / "sub-1/eeg/sub-1_task-a_eeg.vhdr")
    (directory / "participants.tsv").write_text("participant_id\tgroup\nsub-1\tx\n")
    (directory / "task-a_events.tsv").write_text("onset\tduration\ttrial_type\n")
    (directory / "sub-1/sub-1_channels.tsv").write_text("name\ttype\nCz\tEEG\n")


def write_tables_with_events(directory):
    np.savetxt(directory / "a.csv", make_noise().T, delimiter=",", header="Fp1,Cz,O1", comments="")
    (directory / "a_events.csv").write_text("onset,label\n1,x\n")
    shutil.copy(directory / "a.csv", directory / "copy.csv")


def hash_directory(directory):
    return {
        path.relative_to(directory).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in directory.rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize(
    ("write_files", "n_recordings"),
    [
        (write_renamed_brainvision, 1),
        (write_brainvision_with_stale_marker_name, 1),
        (write_renamed_eeglab, 1),
        (write_renamed_eeglab_epochs, 1),
        (write_split_fif, 2),
        (write_persyst, 1),
        (write_bids, 1),
        (write_tables_with_events, 1),
    ],
)
def test_every_file_of_a_recording_is_hashed(write_files, n_recordings, tmp_path):
    write_files(tmp_path)
    source = read_data(tmp_path)
    assert source.hashes == hash_directory(tmp_path)
    assert len(source.recordings) == n_recordings


def test_files_outside_the_source_are_hashed(tmp_path):
    write_bids(tmp_path)
    (tmp_path / "list.csv").write_text("path,label\nsub-1/eeg/sub-1_task-a_eeg.vhdr,x\n")
    for source in (tmp_path / "sub-1/eeg", tmp_path / "sub-1/eeg/sub-1_task-a_eeg.eeg"):
        hashes = read_data(source, manifest=str(tmp_path / "list.csv")).hashes
        assert sorted(hashes.values()) == sorted(hash_directory(tmp_path).values())


def test_linked_files_are_hashed_under_their_link_names(tmp_path):
    write_brainvision(tmp_path / "store/a.vhdr")
    (tmp_path / "study").mkdir()
    for file in (tmp_path / "store").iterdir():
        (tmp_path / "study" / file.name).symlink_to(file)
    assert read_data(tmp_path / "study").hashes == hash_directory(tmp_path / "store")


def test_joined_datasets_keep_hashes_of_equally_named_files(tmp_path):
    sources = {}
    for seed, name in enumerate("xy"):
        write_edf(tmp_path / name / "a.edf", seed)
        sources[name] = read_data(tmp_path / name)
    assert join_datasets(sources).hashes == hash_directory(tmp_path)
