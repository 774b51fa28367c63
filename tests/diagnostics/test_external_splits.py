"""``eegfold.audit``: the forms of its arguments, and the leakage that only external splits can have."""

import numpy as np
import pytest
from helpers.audit_tables import audit_by_subject, join_messages, load_windows, make_table
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut

from eegfold import Splitter, audit
from eegfold.utils.errors import InputError

TABLE = make_table(n_subjects=3)
SUBJECTS = TABLE["subject"]
MASK_PAIRS = [(subject != SUBJECTS, subject == SUBJECTS) for subject in range(3)]


@pytest.mark.parametrize(
    ("splits", "groups"),
    [
        ([(np.flatnonzero(train), list(np.flatnonzero(test))) for train, test in MASK_PAIRS], None),
        (iter(MASK_PAIRS), None),
        ("fold " + SUBJECTS.astype(str), None),
        (LeaveOneGroupOut(), "subject"),
        (LeaveOneGroupOut(), SUBJECTS),
        (Splitter("subject", TABLE), None),
    ],
)
def test_equivalent_split_forms_give_equal_findings(splits, groups):
    assert audit(load_windows(TABLE), splits, groups=groups) == audit_by_subject(TABLE)


def test_shuffled_overlapping_windows_are_serious():
    findings = audit(make_table(step=0.25), KFold(5, shuffle=True, random_state=0))
    assert findings[0].severity == "serious"
    assert {"trial_leakage", "window_overlap"} <= {finding.code for finding in findings}
    assert "recognising the trial" in join_messages(findings, "overlap", "serious")
    assert "share samples" in join_messages(findings, "overlap", "serious")


def test_overlap_between_adjacent_epochs_is_reported():
    table = make_table(n_windows=1).eval("stop = start + 15")
    assert "share samples" in join_messages(audit(table, table["trial"] % 3), "overlap", "serious")
    assert not join_messages(audit_by_subject(table), "overlap")


def test_rows_in_both_training_and_test_set_are_serious():
    findings = audit(TABLE, (np.arange(200), np.arange(188, 288)))
    assert "12% of the test rows are also training rows" in join_messages(findings, "overlap", "serious")


def test_shared_stimuli_that_determine_label_are_serious():
    table = make_table(labels=lambda subject, trial: trial % 2).eval("stimulus = trial")
    assert "Hold out whole stimuli" in join_messages(audit_by_subject(table), "stimulus", "serious")
    assert not join_messages(audit(table, Splitter("subject-stimulus", table)), "stimulus")


def test_trials_inferred_from_runs_reveal_leakage():
    findings = audit(TABLE.drop(columns="trial"), KFold(5, shuffle=True, random_state=0))
    assert "trial_leakage" in {finding.code for finding in findings}


def test_unknown_trials_give_warning_unless_subjects_are_held_out():
    # Unshuffled rows would show the trials as runs of one label.
    table = TABLE.drop(columns="trial").sample(frac=1, random_state=0, ignore_index=True)
    findings = audit(table, KFold(5, shuffle=True, random_state=0))
    assert "not known" in join_messages(findings, "overlap", "warning")
    assert not join_messages(audit_by_subject(table), "overlap")


@pytest.mark.parametrize("column", ["fold", "batch"])
def test_folds_are_read_from_column_of_table_or_file(column, tmp_path):
    without_folds = TABLE.drop(columns="trial")
    table = without_folds.rename(columns={"label": "diagnosis"}).assign(**{column: np.arange(len(TABLE)) % 4})
    table.to_csv(tmp_path / "paper.csv", index=False)
    expected = audit(without_folds, table[column].to_numpy())
    assert expected
    assert audit(table, table[column], label="diagnosis") == expected
    assert audit(tmp_path / "paper.csv", column, label="diagnosis") == expected
    with pytest.raises(InputError, match="no column 'folds2'"):
        audit(table, "folds2", label="diagnosis")


def test_splits_with_one_training_class_are_audited():
    table = make_table(n_subjects=2, labels=lambda subject, trial: subject)
    assert "single subject" in join_messages(audit_by_subject(table), "confound", "serious")


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        (5, "Cannot read splits"),
        ([], "no splits"),
        ([0, 1, 2], "3 fold numbers for 288 rows"),
        ([([0, 1], [288])], "indices from 0 to 287"),
        ([([0.5], [2])], "indices from 0 to 287"),
        ([([True, False], [False, True])], "mask of 288"),
        ([([0, 1], [])], "no test rows"),
        ([([0], [1], [2])], "not a .train, test. pair"),
        ([None, None], "not a .train, test. pair"),
        (np.zeros(288, dtype=int), "no training rows"),
        (GroupKFold(3), "groups='subject'"),
    ],
)
def test_invalid_splits_are_rejected(splits, message):
    with pytest.raises(InputError, match=message):
        audit(TABLE, splits)


def test_invalid_windows_are_rejected():
    with pytest.raises(InputError, match="table of features"):
        audit(np.zeros((288, 3)), SUBJECTS)
    with pytest.raises(InputError, match="label"):
        audit(TABLE.assign(label=TABLE["label"].mask(TABLE["trial"] == 0)), SUBJECTS)
