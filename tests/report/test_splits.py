"""The sample of windows that the diagram of the splits shows."""

import pandas as pd
import pytest
from helpers.report import make_stimulus_metadata

from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.windows import normalize_metadata
from eegfold.model_selection.applicable_protocols import select_protocols
from eegfold.model_selection.groups import GroupIndex
from eegfold.results.split_sample import sample_splits


def sample_protocol(metadata, protocol):
    groups = GroupIndex(normalize_metadata(metadata))
    return sample_splits(groups, select_protocols(groups, EvaluationSettings(), (protocol,)).applicable)


@pytest.fixture(scope="module")
def metadata():
    return make_stimulus_metadata(
        [f"s{index}" for index in range(100)], ["a", "b"], n_repeats=20, n_windows=9
    )


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("shuffled", set()),
        ("trial", {"cell"}),
        ("stimulus", {"cell", "column"}),
        ("subject", {"cell", "row"}),
        ("subject:0.01", {"cell", "row"}),
        ("subject:each", {"cell", "row"}),
        ("stimulus:0.05", {"cell", "column"}),
    ],
)
def test_held_out_groups_have_one_role(metadata, protocol, expected):
    sample = sample_protocol(metadata, protocol)
    assert set(sample["role"]) == {"training", "test"}
    keys = {"cell": ["row_index", "column_index"], "row": "row_index", "column": "column_index"}
    assert {
        name for name, key in keys.items() if sample.groupby(key)["role"].nunique().max() == 1
    } == expected
    assert len(sample) <= 9 * 15 * 4


def test_subject_stimulus_test_cells_share_no_row_or_column_with_training(metadata):
    by_role = dict(iter(sample_protocol(metadata, "subject-stimulus").groupby("role")))
    assert len(by_role["unused"])
    for column in ("row_index", "column_index"):
        assert not set(by_role["test"][column]) & set(by_role["training"][column])


def test_within_subject_protocol_uses_one_row(metadata):
    sample = sample_protocol(metadata.drop(columns="stimulus"), "within-trial").query("role != 'unused'")
    assert sample["row_name"].nunique() == 1
    assert set(sample["role"]) == {"training", "test"}
    assert set(sample["column_identity"]) == {"trial"}


def test_windows_without_identities_form_one_row():
    sample = sample_protocol(pd.DataFrame({"label": ["a", "b"] * 500}), "shuffled")
    assert set(sample["row_index"]) == {0}
    assert set(sample["column_identity"]) == {"window"}
    assert set(sample["role"]) == {"training", "test"}
    assert sample["column_index"].is_unique
