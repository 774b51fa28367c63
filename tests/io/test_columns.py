"""Column names have the same roles in every kind of table."""

import mne
import numpy as np
import pandas as pd
import pytest
from helpers.recordings import CHANNELS, SFREQ, make_noise, write_edf

import eegfold

TRIALS = pd.DataFrame(
    {
        "subject": ["anna", "Anna", "ben", "ben."],
        "stimulus": ["x", "y", "x", "y"],
        "label": ["sad", "joy", "Sad", "joy"],
    }
)
RATING_TASK = {"tasks.liked.column": "fun", "tasks.liked.threshold": 5}


def inspect_manifest(trials, directory, **options):
    for seed, name in enumerate("ab"):
        write_edf(directory / f"{name}.edf", seed)
    manifest = trials.assign(File=["a.edf"] * 2 + ["b.edf"] * 2, Onset=[1, 5] * 2, Duration=3)
    manifest.to_csv(directory / "list.csv", index=False)
    return eegfold.inspect(directory, manifest=directory / "list.csv", **options)


def inspect_feature_table(trials, directory, **options):
    return eegfold.inspect(trials.assign(trial=range(4), Cz_alpha=make_noise()[0, :4]), **options)


def inspect_sample_table(trials, directory, **options):
    samples = dict(zip(CHANNELS, make_noise(), strict=True))
    return eegfold.inspect(trials.iloc[np.repeat(range(4), 250)].assign(**samples), sfreq=SFREQ, **options)


def inspect_epochs(trials, directory, **options):
    data = make_noise(n_channels=12, n_seconds=2).reshape(4, 3, -1) * 1e-6
    info = mne.create_info(CHANNELS, SFREQ, "eeg")
    return eegfold.inspect(mne.EpochsArray(data, info, metadata=trials, verbose="error"), **options)


def inspect_array(trials, directory, **options):
    data = make_noise(n_channels=12, n_seconds=2).reshape(4, 3, -1)
    return eegfold.inspect(data, rows=trials, channels=CHANNELS, sfreq=SFREQ, **options)


TABLE_INSPECTORS = [inspect_manifest, inspect_feature_table, inspect_sample_table, inspect_epochs]
ALL_INSPECTORS = [*TABLE_INSPECTORS, inspect_array]


@pytest.mark.parametrize("inspect_trials", ALL_INSPECTORS)
@pytest.mark.parametrize("columns", [["Subj", "video_id", "Class"], ["Participant ID", "stim_file", "LABEL"]])
def test_column_synonyms_and_value_spellings_are_unified(inspect_trials, columns, tmp_path):
    inspection = inspect_trials(TRIALS.set_axis(columns, axis="columns"), tmp_path)
    assert (inspection.validation_issues, inspection.subjects, inspection.stimuli) == ([], 2, 2)
    assert {name.lower(): n_trials for name, n_trials in inspection.classes.items()} == {"sad": 2, "joy": 2}


@pytest.mark.parametrize("inspect_trials", ALL_INSPECTORS)
def test_patient_label_column_is_not_the_subject(inspect_trials, tmp_path):
    inspection = inspect_trials(pd.DataFrame({"patient": ["yes", "no"] * 2}), tmp_path, label="patient")
    assert (inspection.subjects, inspection.classes) == (0, {"no": 2, "yes": 2})


@pytest.mark.parametrize("inspect_trials", TABLE_INSPECTORS)
def test_unknown_declared_column_is_reported(inspect_trials, tmp_path):
    settings = {"source.columns.subject": "who"}
    (issue,) = inspect_trials(TRIALS.drop(columns="subject"), tmp_path, settings=settings).validation_issues
    assert issue.settings == ("source.columns",)
    assert "'who', which source.columns.subject names" in issue.message


@pytest.mark.parametrize("inspect_trials", ALL_INSPECTORS)
def test_task_derives_labels_from_ratings(inspect_trials, tmp_path):
    trials = TRIALS.drop(columns=["label", "stimulus"]).assign(Fun=[2, 8, 9, 7])
    inspection = inspect_trials(trials, tmp_path, settings=RATING_TASK)
    assert (inspection.validation_issues, inspection.classes) == ([], {"high": 3, "low": 1})


def test_only_rated_events_become_trials(tmp_path):
    write_edf(tmp_path / "a.edf")
    (tmp_path / "a_events.csv").write_text("onset,duration,type,fun\n1,2,clip,3\n4,1,cross,\n6,2,clip,8\n")
    metadata = eegfold.load(tmp_path, settings=RATING_TASK, clean=False, progress=False).rows
    assert metadata[["start", "fun"]].to_numpy().tolist() == [[1, 3], [2, 3], [6, 8], [7, 8]]


def test_file_with_rating_becomes_one_trial(tmp_path):
    for seed, name in enumerate("abc"):
        write_edf(tmp_path / f"{name}.edf", seed, events=[])
    (tmp_path / "list.csv").write_text("path,fun\na.edf,1\nb.edf,9\nc.edf,\n")
    inspection = eegfold.inspect(tmp_path, manifest="list.csv", settings=RATING_TASK)
    assert inspection.validation_issues == []
    assert (inspection.kind, inspection.classes) == ("continuous", {"high": 1, "low": 1})
    mistyped = eegfold.inspect(tmp_path, manifest="list.csv", settings={"tasks.liked.column": "fnu"})
    assert mistyped.validation_issues[0].code == "unknown_task_column"
    assert "A task needs 'fnu'" in mistyped.validation_issues[0].message
