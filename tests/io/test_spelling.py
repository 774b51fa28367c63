"""Names that differ only in spelling are merged in every kind of source, with a finding."""

import mne
import numpy as np
import pandas as pd
import pytest
from helpers.recordings import CHANNELS, SFREQ, make_noise, write_edf

from eegfold.api.sources import read_source
from eegfold.config.source import SourceSettings
from eegfold.io.spelling import make_spelling_key


def make_table(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(Cz_alpha=np.random.default_rng(0).normal(size=len(frame)))


def make_raw(event_names, seed):
    info = mne.create_info(CHANNELS, SFREQ, "eeg")
    raw = mne.io.RawArray((make_noise() + seed) * 1e-6, info, verbose="error")
    return raw.set_annotations(mne.Annotations(np.arange(len(event_names)) + 1.0, 0.5, event_names))


def list_trial_labels(source):
    return [label for recording in source.recordings for label in recording.trials["label"]]


def list_spelling_codes(source):
    return [finding.code for finding in source.findings if finding.code.startswith("spellings")]


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("left hand", "Left_Hand.", True),
        ("clip 3", "Clip3", True),
        ("eyes-open", "eyes\xa0 open", True),
        ("Zoe\u0308", "ZOË", True),
        ("1_2", "12", False),
        ("angle-3", "angle3", False),
        ("007", "7", False),
        ("CS+", "CS-", False),
    ],
)
def test_spelling_key(first, second, is_same):
    assert (make_spelling_key(first) == make_spelling_key(second)) == is_same


def test_participants_label_is_merged_across_files(tmp_path):
    groups = ["Control", "patient", "control", "control"]
    for number in range(4):
        (tmp_path / f"sub-{number}/eeg").mkdir(parents=True)
        write_edf(tmp_path / f"sub-{number}/eeg/sub-{number}_task-rest_eeg.edf", number, events=[])
    lines = [f"sub-{number}\t{group}" for number, group in enumerate(groups)]
    (tmp_path / "participants.tsv").write_text("\n".join(["participant_id\tgroup", *lines]))
    source = read_source(tmp_path, SourceSettings(label="group"))
    assert list_trial_labels(source) == ["control", "patient", "control", "control"]
    assert list_spelling_codes(source) == ["spellings_merged"]
    assert (
        list_trial_labels(read_source(tmp_path, SourceSettings(label="group", merge_spellings=False)))
        == groups
    )


def test_event_names_are_merged_across_recordings_unless_both_are_requested():
    raws = [make_raw(["left", "right", "left", "right"], 0), make_raw(["Left", "RIGHT"], 1)]
    source = read_source(raws, SourceSettings())
    assert list_trial_labels(source) == ["left", "right"] * 3
    assert source.recordings[1].events == {"left": 1, "right": 1}
    assert list_trial_labels(read_source(raws, SourceSettings(events="Left=a,right=b"))) == ["a", "b"] * 3
    assert list_trial_labels(read_source(raws, SourceSettings(events="left=a,Left=b"))) == ["a", "a", "b"]


def test_stimuli_and_metadata_are_merged_across_feature_files(tmp_path):
    make_table(label=["x", "y"], stimulus=["clip1", "clip2"], site="Bonn").to_csv(tmp_path / "a.csv")
    make_table(label=["x", "y"], stimulus=["Clip 1", "Clip2"], site="BONN").to_csv(tmp_path / "b.csv")
    metadata = read_source(tmp_path, SourceSettings(pattern="{subject}.csv")).windows.rows
    assert metadata["stimulus"].tolist() == ["clip1", "clip2"] * 2
    assert metadata["site"].tolist() == ["Bonn"] * 4


@pytest.mark.parametrize(
    ("subjects", "labels", "n_classes", "code"),
    [
        ("1234", ["HC", "hc", "PD", "PD"], 2, "spellings_merged"),
        ("1111", ["a", "A", "b", "B"], 4, "spellings_kept"),
        ("1234", ["AA", "Aa", "aa", "aa"], 3, "spellings_kept"),
        ("1111", ["WORD", "word", "WORD", "word"], 2, "spellings_kept"),
    ],
)
def test_letter_case_is_kept_where_it_plausibly_distinguishes_classes(subjects, labels, n_classes, code):
    source = read_source(make_table(subject=list(subjects), label=labels), SourceSettings())
    assert source.windows.rows["label"].nunique() == n_classes
    assert list_spelling_codes(source) == [code]
