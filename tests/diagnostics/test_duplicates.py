"""The removal of exact duplicates, and the detection of near-duplicates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers.audit_tables import audit_by_subject, get_feature_names, join_messages, load_windows, make_table

from eegfold.config.analyses import AuditSettings
from eegfold.diagnostics.exact_duplicates import drop_exact_duplicates
from eegfold.diagnostics.external_splits import audit
from eegfold.utils.errors import InputError


def append_duplicate(table, query="subject == 0", transform=None, **columns):
    """Append the rows that ``query`` selects as subject and recording 99, unless ``columns`` differ."""
    duplicate = table.query(query).assign(**{"subject": 99, "recording": 99} | columns)
    if transform:
        names = get_feature_names(table)
        duplicate[names] = transform(duplicate[names])
    return pd.concat([table, duplicate], ignore_index=True)


def deduplicate_table(table):
    return drop_exact_duplicates(load_windows(table), AuditSettings())


def add_noise(values):
    return values + 0.05 * np.random.default_rng(0).normal(size=values.shape)


def test_duplicated_subject_is_dropped():
    table = make_table()
    windows = deduplicate_table(append_duplicate(table))
    np.testing.assert_array_equal(windows.features, load_windows(table).features)
    assert "99" not in windows.rows["subject"].cat.categories
    message = join_messages(windows.findings, "duplicate", "warning")
    assert "96 of 672 windows as exact duplicates (recording 99 duplicates 0)" in message
    assert "two subjects" in message


def test_duplicated_rows_are_dropped_without_identities():
    table = make_table()[["label", "C3_alpha", "C4_beta", "P3_alpha"]]
    windows = deduplicate_table(pd.concat([table, table[10:20], table[10:15]]))
    assert len(windows) == len(table)
    assert "row 577 duplicates 11" in join_messages(windows.findings, "duplicate")


def test_retained_duplicates_are_reported_across_splits():
    table = append_duplicate(make_table())
    assert len(drop_exact_duplicates(load_windows(table), AuditSettings(drop_copies=False))) == len(table)
    message = join_messages(audit_by_subject(table), "duplicate", "serious")
    assert "29% of the test windows have a duplicate in the training set" in message


def test_duplicates_with_conflicting_labels_are_all_dropped():
    table = append_duplicate(
        make_table(), label=lambda duplicate: duplicate["label"].map({"a": "b", "b": "a"})
    )
    windows = deduplicate_table(table)
    assert set(windows.rows["subject"]) == set("12345")
    assert "different labels" in join_messages(windows.findings, "duplicate", "serious")


def test_class_that_duplicates_the_other_class_is_rejected():
    table = make_table().assign(label="a")
    table = append_duplicate(table, "trial >= 0", label="b", trial=lambda duplicate: duplicate.index)
    with pytest.raises(InputError, match="different labels"):
        deduplicate_table(table)


def test_simultaneous_events_are_not_dropped():
    table = append_duplicate(
        make_table(), "subject == 0 and trial == 0", subject=0, recording=0, trial=99, label="c"
    )
    assert len(deduplicate_table(table)) == len(table)


def test_labeled_duplicate_is_preferred_to_unlabeled():
    windows = load_windows(append_duplicate(make_table()))
    metadata = windows.rows.assign(label=windows.rows["label"].mask(windows.rows["subject"] == "0"))
    deduplicated = drop_exact_duplicates(replace(windows, rows=metadata), AuditSettings())
    assert deduplicated.rows["label"].count() == 576


@pytest.mark.parametrize(("n_features", "n_values"), [(1, 1000), (2, 30), (6, 3), (12, 2), (24, 2)])
def test_rows_equal_by_chance_are_retained(n_features, n_values):
    windows = load_windows(make_table(n_subjects=20))
    features = np.random.default_rng(0).integers(n_values, size=(len(windows), n_features)).astype(np.float32)
    windows = replace(windows, features=features, columns=windows.columns[:n_features])
    assert drop_exact_duplicates(windows, AuditSettings()) is windows
    assert not join_messages(audit(windows, windows.rows["subject"]), "duplicate")


def test_duplicated_trials_of_quantized_features_are_dropped():
    table = make_table(n_windows=20)
    table = table.drop(columns=get_feature_names(table)[4:]).round()
    table = append_duplicate(table, "subject == 0 and trial < 3")
    assert len(deduplicate_table(table)) == len(table) - 60


@pytest.mark.parametrize("standardize", [False, True])
def test_flat_signal_windows_are_retained(standardize):
    table = make_table()
    names = get_feature_names(table)
    table.loc[[0, 1, 2, 3, 100, 300], names] = -12.4
    if standardize:
        table[names] = table[names].apply(lambda column: (column - column.mean()) / column.std())
    assert len(deduplicate_table(table)) == len(table)


@pytest.mark.parametrize(
    ("query", "severity"), [("subject == 0", "serious"), ("subject == 0 and trial == 3", "warning")]
)
@pytest.mark.parametrize(
    "transform",
    [add_noise, lambda values: values + np.log(1000), lambda values: add_noise(values) * 2.5],
    ids=["noise", "offset", "noise_and_gain"],
)
def test_near_duplicates_are_reported_across_splits(query, severity, transform):
    findings = audit_by_subject(append_duplicate(make_table(), query, transform))
    assert "recording 99 duplicates 0" in join_messages(findings, "duplicate", severity)


def test_near_duplicates_are_detected_with_per_channel_gain():
    table = append_duplicate(
        make_table(), transform=lambda values: values + np.repeat([1, -2, 0, 3, 1, -1], 4)
    )
    assert join_messages(audit_by_subject(table), "duplicate", "serious")


def test_near_duplicates_are_detected_among_overlapping_windows():
    table = make_table(n_windows=24, n_trials=10, step=0.125)
    names = get_feature_names(table)
    table[names] = table[names].rolling(8, min_periods=1).mean()
    assert not join_messages(audit_by_subject(table), "duplicate")
    findings = audit_by_subject(
        append_duplicate(table, transform=lambda values: 0.5 * (values + add_noise(values)))
    )
    assert "recording 99 duplicates 0" in join_messages(findings, "duplicate", "serious")


def test_near_duplicates_within_one_fold_are_a_warning():
    findings = audit_by_subject(append_duplicate(make_table(), transform=add_noise, subject=0))
    assert "No pair crosses a split" in join_messages(findings, "duplicate", "warning")


def test_strong_fingerprints_are_not_near_duplicates():
    assert not join_messages(audit_by_subject(make_table(fingerprint_scale=20)), "duplicate")


def test_autocorrelated_features_are_not_near_duplicates():
    table = make_table(n_windows=30)
    names = get_feature_names(table)
    table[names] = table.groupby("subject")[names].cumsum()
    assert not join_messages(audit_by_subject(table), "duplicate")
