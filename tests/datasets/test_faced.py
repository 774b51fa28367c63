"""The FACED reader: released features, processed signals and raw signals."""

import pickle

import numpy as np
import pytest
from edfio import Bdf, BdfSignal, EdfAnnotation

from eegfold.datasets.faced_raw import CHANNELS
from eegfold.utils.errors import InputError

# One row per block.
PRESENTATION_ORDER = np.array(
    [
        [20, 23, 17, 26],
        [6, 3, 12, 9],
        [16, 13, 15, 14],
        [2, 5, 8, 11],
        [18, 21, 24, 27],
        [1, 4, 7, 10],
        [28, 25, 22, 19],
    ]
).ravel()

# Each cohort maps the channel labels in its files, in file order, to standard names.
LEGACY_NAMES = {"T7": "T3", "T8": "T4", "P7": "T5", "P8": "T6"}
FIRST_COHORT = {LEGACY_NAMES.get(name, name): name for name in (*CHANNELS[:16], "A1", "A2", *CHANNELS[16:30])}
SECOND_COHORT = {{"A2": "HEOR", "A1": "HEOL"}.get(name, name): name for name in CHANNELS}


@pytest.fixture
def write_ratings(write_file):
    """A function that writes a subject's ratings. Rating ``i`` of a clip is its number plus ``i / 100``."""

    def write_subject(subject, clip_numbers=PRESENTATION_ORDER):
        records = np.empty((28, 1), dtype=[("score", object), ("vid", object)])
        records[:, 0] = [(number + np.arange(12) / 100, number) for number in clip_numbers]
        return write_file(f"Data/{subject}/After_remarks.mat", {"After_remark": records})

    return write_subject


@pytest.fixture
def release(write_file, make_noise):
    """The arrays of two subjects' features and processed signals, which are written to ``tmp_path``."""
    arrays = {}
    for subject in ("sub002", "sub010"):
        arrays[subject] = {
            "de": make_noise(28, 32, 30, 5),
            "psd": abs(make_noise(28, 32, 30, 5)) / 100,
            "processed": make_noise(28, 32, 250),
        }
        write_file(f"EEG_Features/DE/{subject}.pkl.pkl", arrays[subject]["de"])
        write_file(f"EEG_Features/PSD/{subject}.pkl", arrays[subject]["psd"])
        write_file(f"Processed_data/{subject}.pkl", arrays[subject]["processed"])
    return arrays


def write_raw_recording(directory, cohort, unit, sfreq, clip_numbers):
    """Write a BDF whose values are the channel index, plus 100 times the clip number in its last 30 s."""
    directory.mkdir(parents=True, exist_ok=True)
    clip_offsets = np.zeros(33 * len(clip_numbers) * sfreq)
    triggers = [EdfAnnotation(0, None, "100"), EdfAnnotation(0.5, None, "Start Impedance")]
    for index, clip_number in enumerate(clip_numbers):
        start = 33 * index
        for delay, code in [(0.7, clip_number), (1, 101), (32, 102)]:
            triggers.append(EdfAnnotation(start + delay, None, str(code)))
        clip_offsets[(start + 2) * sfreq : (start + 32) * sfreq] = 100 * clip_number
    signals = [
        BdfSignal(clip_offsets + CHANNELS.index(name), sfreq, label=label, physical_dimension=unit)
        for label, name in cohort.items()
    ]
    Bdf(signals).write(directory / "data.bdf")
    Bdf([], annotations=triggers).write(directory / "evt.bdf")
    return directory / "data.bdf"


def test_windows_are_ordered_by_subject_clip_and_time(read_source, release, tmp_path):
    windows = read_source(tmp_path).windows
    frame = windows.to_frame()
    row = frame.iloc[840 + 13 * 30 + 7]
    assert (row["subject"], row["stimulus"], row["label"]) == ("sub010", "14", "neutral")
    assert row["Fz_beta"] == release["sub010"]["de"][13, 2, 7, 3]
    assert (windows.features.dtype, windows.features.shape) == (np.float32, (1680, 160))
    assert windows.columns["name"][4:6].tolist() == ["Fp1_gamma", "Fp2_delta"]
    assert (frame["trial"].nunique(), frame["stimulus"].nunique(), frame["label"].nunique()) == (56, 28, 9)
    assert windows.rows[["start", "stop", "block", "session"]].isna().all(axis=None)


def test_ratings_file_adds_times_blocks_and_ratings(read_source, release, write_ratings, tmp_path):
    write_ratings("sub002")
    source = read_source(tmp_path / "EEG_Features/DE")
    metadata = source.windows.rows
    clip = metadata[(metadata["subject"] == "sub002") & (metadata["stimulus"] == "3")]
    assert clip["start"].tolist() == list(range(150, 180))
    assert clip.iloc[0][["block", "joy", "valence", "stop"]].tolist() == ["2", 3.0, 3.09, 151]
    assert metadata[metadata["subject"] == "sub010"]["start"].isna().all()
    assert source.findings[0].code == "missing_ratings_file"
    assert "sub010" in source.findings[0].message
    assert "Data/sub002/After_remarks.mat" in source.hashes
    assert len(source.hashes) == 3


@pytest.mark.parametrize(
    ("relative_path", "features", "description"),
    [
        ("", None, "DE features"),
        ("", ["de"], "DE features"),
        ("", ["psd"], "PSD features"),
        ("", ["psd", "de"], "DE and PSD features"),
        ("", ["de", "hjorth"], "processed signals"),
        ("EEG_Features", None, "DE features"),
        ("EEG_Features/PSD", None, "PSD features"),
        ("EEG_Features/PSD/sub002.pkl", None, "PSD features"),
        ("Processed_data", ["de"], "processed signals"),
        ("Processed_data/sub010.pkl", None, "processed signals"),
    ],
)
def test_path_and_features_select_the_variant(
    read_source, release, tmp_path, relative_path, features, description
):
    source = read_source(tmp_path / relative_path, features)
    assert source.description == f"FACED {description}"
    has_other_variants = relative_path in ("", "EEG_Features")
    assert (
        any(finding.code == "dataset_variant_selected" for finding in source.findings) == has_other_variants
    )


@pytest.mark.parametrize(
    ("directory", "expected_word"),
    [("EEG_Features/DE", "DE"), ("EEG_Features/PSD", "PSD"), ("Processed_data", "processed")],
)
def test_renamed_directory_is_detected_by_content(read_source, release, tmp_path, directory, expected_word):
    renamed_directory = (tmp_path / directory).rename(tmp_path / "copy")
    assert read_source(renamed_directory).description.split()[1] == expected_word


def test_de_and_psd_are_read_together(read_source, release, tmp_path):
    row = read_source(tmp_path, ["de", "psd"]).windows.to_frame().iloc[31]
    assert row["Fp2_alpha_de"] == release["sub002"]["de"][1, 1, 1, 2]
    assert row["Fp2_alpha_psd"] == pytest.approx(release["sub002"]["psd"][1, 1, 1, 2])
    (tmp_path / "EEG_Features/PSD/sub002.pkl").unlink()
    with pytest.raises(InputError, match="only one of DE and PSD for sub002"):
        read_source(tmp_path, ["de", "psd"])


def test_other_feature_sets_require_signals(read_source, release, tmp_path):
    with pytest.raises(InputError, match=r"no signals.*'erp'.*features="):
        read_source(tmp_path / "EEG_Features", ["erp"])


def test_pattern_selects_files(read_source, release, tmp_path):
    metadata = read_source(tmp_path, pattern="EEG_Features/DE/sub01*").windows.rows
    assert metadata["subject"].cat.categories.tolist() == ["sub010"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sub000.pkl", np.zeros((28, 30, 30, 5)), "sub000.pkl: .* shape 28 × 30 × 30 × 5"),
        ("sub011.pkl", np.full((28, 32, 30, 5), np.nan), "sub011.pkl: .* missing or infinite"),
        ("sub011.pkl", np.full((28, 32, 30, 5), 1e300), "sub011.pkl: .* missing or infinite"),
        ("sub011.pkl", [1, 2], "sub011.pkl: 'data' is missing"),
        ("sub010.pkl", np.zeros((28, 32, 30, 5)), "two files for sub010"),
    ],
)
def test_invalid_feature_file_raises(read_source, release, write_file, tmp_path, name, content, message):
    write_file(f"EEG_Features/DE/{name}", content)
    with pytest.raises(InputError, match=message):
        read_source(tmp_path)


def test_invalid_ratings_file_raises(read_source, release, write_ratings, tmp_path):
    path = write_ratings("sub002", [1] * 28)
    with pytest.raises(InputError, match="each of the 28 clips once"):
        read_source(tmp_path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=r"After_remarks\.mat is damaged"):
        read_source(tmp_path)


def test_processed_clips_are_in_presentation_order_if_known(
    read_source, release, write_ratings, load_clips, tmp_path
):
    write_ratings("sub002")
    rated, unrated = read_source(tmp_path / "Processed_data").recordings
    np.testing.assert_array_equal(load_clips(rated), release["sub002"]["processed"][PRESENTATION_ORDER - 1])
    assert rated.trials["stimulus"].tolist() == PRESENTATION_ORDER.astype(str).tolist()
    assert rated.trials.loc[1, ["label", "clock", "block"]].tolist() == ["joy", 30, "1"]
    np.testing.assert_array_equal(load_clips(unrated), release["sub010"]["processed"])
    assert unrated.trials["clock"].isna().all()
    assert rated.cleaned


def test_raw_cohorts_have_the_same_channels_and_unit(read_source, write_ratings, load_clips, tmp_path):
    write_raw_recording(tmp_path / "Data/sub000", FIRST_COHORT, "", 4, PRESENTATION_ORDER)
    write_raw_recording(tmp_path / "Data/sub061", SECOND_COHORT, "uV", 8, PRESENTATION_ORDER)
    write_ratings("sub061")
    source = read_source(tmp_path)
    for recording in source.recordings:
        n_samples = 30 * int(recording.sfreq)
        expected = 100 * PRESENTATION_ORDER[:, None, None] + np.arange(32)[:, None] + np.zeros(n_samples)
        np.testing.assert_allclose(load_clips(recording), expected, atol=0.01)
        sixth_trial = recording.trials.loc[5, ["label", "stimulus", "block", "clock"]]
        assert sixth_trial.tolist() == ["anger", "3", "2", 167]
        assert not recording.cleaned
    assert [recording.sfreq for recording in source.recordings] == [4, 8]
    assert source.recordings[1].trials["joy"].tolist() == PRESENTATION_ORDER.tolist()
    assert len(source.hashes) == 5


def test_incomplete_raw_recording_is_reported(read_source, write_ratings, tmp_path):
    path = write_raw_recording(tmp_path / "Data/sub000", FIRST_COHORT, "uV", 4, PRESENTATION_ORDER[:3])
    assert read_source(tmp_path) is None  # Without the ratings file, nothing identifies it as FACED.
    write_ratings("sub000")
    finding = read_source(path).findings[0]
    assert finding.code == "missing_trials"
    assert "fewer than 28 clips" in finding.message
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match="lacks the last 30 s of clip 17"):
        read_source(tmp_path)
    path.with_name("evt.bdf").unlink()
    with pytest.raises(InputError, match=r"evt\.bdf is missing"):
        read_source(tmp_path)


def test_real_features_have_consistent_presentation_order(read_source, real_data):
    metadata = read_source(real_data / "faced").windows.rows
    assert len(metadata) == 103_320
    assert metadata["subject"].unique().tolist() == [f"sub{number:03}" for number in range(123)]
    assert (metadata.groupby("subject")["start"].nunique() == 840).all()
    valence_group = np.digitize(metadata["stimulus"].astype(int), [13, 17])
    blocks = metadata.assign(valence_group=valence_group).groupby(["subject", "block"])
    assert (blocks["valence_group"].nunique() == 1).all()
    # Each rating is highest for the clips that target it, except joy, which is highest for amusing clips.
    emotions = ["anger", "disgust", "fear", "sadness", "amusement", "inspiration", "tenderness"]
    assert metadata.groupby("label")[emotions].mean().idxmax().tolist() == emotions


def test_real_released_files_match_pickle_loads(read_source, real_data):
    directory = real_data / "faced-as-released"
    frame = read_source(directory, ["de", "psd"]).windows.to_frame()
    for feature_set in ("de", "psd"):
        expected = pickle.loads(
            (directory / f"EEG_Features/{feature_set.upper()}/sub061.pkl.pkl").read_bytes()
        )
        actual = frame[f"Cz_alpha_{feature_set}"][840:]
        np.testing.assert_allclose(actual, expected[:, 11, :, 2].ravel(), rtol=1e-6)
