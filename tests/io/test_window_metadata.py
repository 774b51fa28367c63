"""The trials and further metadata of feature tables."""

import numpy as np
import pandas as pd
import pytest

from eegfold.api.sources import read_source
from eegfold.config.source import SourceSettings

SUBJECT, STIMULUS, _ = np.indices((4, 6, 5)).reshape(3, -1)
TRIAL = SUBJECT * 6 + STIMULUS + 1


def read_windows(*, shuffle=False, **columns):
    frame = pd.DataFrame({"subject": SUBJECT, **columns, "x": np.random.default_rng(0).normal(size=120)})
    source = read_source(frame.sample(frac=1, random_state=0) if shuffle else frame, SourceSettings())
    assert source.validation_issues == []
    return source.windows


@pytest.mark.parametrize(
    "columns",
    [
        {"video": STIMULUS, "label": STIMULUS // 3},
        {"video": STIMULUS % 3, "label": STIMULUS % 3},
        {"label": STIMULUS % 2},
    ],
    ids=["stimuli", "repeated stimuli", "labels"],
)
def test_runs_of_rows_become_trials(columns):
    assert read_windows(**columns).rows["trial"].astype(int).tolist() == TRIAL.tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"video": STIMULUS, "label": STIMULUS // 3, "shuffle": True},
        {"label": STIMULUS // 3},
        {"label": SUBJECT % 2},
        {"label": STIMULUS % 2, "subject": np.nan},
        {"label": np.random.default_rng(1).integers(2, size=120)},
    ],
    ids=["shuffled", "sorted by label", "label per subject", "no identity", "random labels"],
)
def test_trials_stay_unknown_if_the_row_order_does_not_show_them(columns):
    assert read_windows(**columns).rows["trial"].isna().all()


@pytest.mark.parametrize("shuffle", [False, True])
def test_metadata_columns_are_kept_and_are_not_features(shuffle):
    columns = {
        "site": STIMULUS // 3,
        "device": np.random.default_rng(1).integers(3, size=120),
        "age": 20 + SUBJECT**2,
        "sex": np.where(SUBJECT % 2, "F", "M"),
        "run": STIMULUS // 2 + 1,
        "ymrs": np.array([3.5, 9, 1, 7])[SUBJECT],
    }
    windows = read_windows(trial=TRIAL, label=STIMULUS % 2, shuffle=shuffle, **columns)
    assert windows.columns["name"].tolist() == ["x"]
    expected = pd.DataFrame(columns).astype(str)
    actual = windows.rows[list(columns)].astype(str)
    assert sorted(actual.to_numpy().tolist()) == sorted(expected.to_numpy().tolist())
    assert windows.rows["recording"].tolist() == actual["run"].tolist()


def test_measurement_with_a_metadata_word_in_its_name_is_a_feature():
    energy = np.random.default_rng(1).normal(size=120)
    windows = read_windows(trial=TRIAL, label=STIMULUS % 2, teager_operator=energy)
    assert windows.columns["name"].tolist() == ["teager_operator", "x"]
