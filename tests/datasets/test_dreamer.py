"""The DREAMER reader."""

import shutil

import numpy as np
import pytest

from eegfold.datasets import dreamer
from eegfold.utils.errors import InputError

RATINGS = {
    "ScoreValence": [[3], [4], [1]],
    "ScoreArousal": [[5], [2], [2]],
    "ScoreDominance": [[1], [1], [3]],
}


def make_cell_array(items, shape):
    """Make an object array, which ``savemat`` writes as a MATLAB cell array."""
    array = np.empty(len(items), dtype=object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)


@pytest.fixture
def clips_by_subject(write_file, make_noise, tmp_path, monkeypatch):
    """The clips of two subjects, which are written to ``DREAMER.mat`` in ``tmp_path``."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    clips_by_subject = []
    records = []
    for _ in range(2):
        clips = [make_noise(128 * seconds, 14) for seconds in (2, 1, 3)]
        baselines = [make_noise(9, 14)] * 3
        eeg = {"stimuli": make_cell_array(clips, (3, 1)), "baseline": make_cell_array(baselines, (3, 1))}
        clips_by_subject.append(clips)
        records.append({"EEG": eeg, **RATINGS})
    write_file("DREAMER.mat", {"DREAMER": {"Data": make_cell_array(records, (1, 2)), "noOfSubjects": 2}})
    return clips_by_subject


def test_trials_have_valence_labels_and_ratings(read_source, clips_by_subject, tmp_path):
    first, _ = read_source(tmp_path).recordings
    assert first.trials["label"].tolist() == ["low", "high", "low"]
    assert first.trials.loc[0, ["arousal", "dominance", "duration"]].tolist() == [5, 1, 2]


def test_load_does_not_reread_the_matlab_file(
    read_source, clips_by_subject, load_clips, tmp_path, monkeypatch
):
    _, second = read_source(tmp_path).recordings
    monkeypatch.delattr("scipy.io.loadmat")
    np.testing.assert_array_equal(load_clips(second)[2], clips_by_subject[1][2].T)


def test_load_extracts_the_file_again_on_another_machine(read_source, clips_by_subject, load_clips, tmp_path):
    first, _ = read_source(tmp_path).recordings
    dreamer._extract_subjects.cache_clear()
    shutil.rmtree(next(tmp_path.glob("eegfold-tmp-*")))
    np.testing.assert_array_equal(load_clips(first)[1], clips_by_subject[0][1].T)


def test_unexpected_structure_raises(read_source, write_file):
    with pytest.raises(InputError, match="not in the dataset's released format"):
        read_source(write_file("DREAMER.mat", {"other": 1}))
