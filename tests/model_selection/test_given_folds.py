"""The ``given`` protocol, whose folds are predefined in the table."""

import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_tables import FEATURE_NAMES, make_feature_table
from sklearn.model_selection import PredefinedSplit

import eegfold
from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.windows import normalize_metadata
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.stats.permutation import PermutationScheme

FULL_TABLE = make_feature_table(n_subjects=12, n_trials=4, n_windows=3, labels="subject", subject=2.0)
PATIENT_TABLE = FULL_TABLE[["subject", "label", *FEATURE_NAMES]]
SHUFFLED_FOLDS = np.random.default_rng(0).permutation(len(FULL_TABLE)) % 3
SUBJECT_FOLDS = FULL_TABLE["subject"] // 4
FOLD_SETTING = {"source.columns.fold": "fold"}


def run_lda(table, **options):
    return eegfold.run(table, models="lda", jobs=1, progress=False, **options)


def split_by_given_folds(table):
    groups = GroupIndex(normalize_metadata(table))
    return make_protocol_splits(groups, PROTOCOLS["given"], EvaluationSettings(folds="each"))


def test_leaky_folds_are_scored_but_are_not_the_headline(tmp_path):
    results = run_lda(PATIENT_TABLE.assign(fold=SHUFFLED_FOLDS), out=tmp_path / "out")
    task = results.record.tasks[0]
    assert (task.headline.protocol, task.headline.leaky_reference.protocol) == ("subject", "given")
    assert task.get_protocol("given").leaks[0] == "subject"
    other_scores = results.scores.query("protocol != 'given'").reset_index(drop=True)
    pd.testing.assert_frame_equal(other_scores, run_lda(PATIENT_TABLE).scores)
    report = (tmp_path / "out/report.html").read_text()
    assert "On the predefined folds it scores" in report
    assert "the predefined folds supplied with the data (3 splits)" in report


def test_folds_without_identities_are_never_leakage_free():
    task = run_lda(PATIENT_TABLE.drop(columns="subject").assign(fold=SUBJECT_FOLDS)).record.tasks[0]
    assert (task.headline.protocol, task.get_protocol("given").leaks) == ("shuffled", ("unknown",))


def test_folds_that_follow_an_identity_are_scored_on_request():
    table = PATIENT_TABLE.assign(fold=SUBJECT_FOLDS)
    assert (
        "settings={'source.columns.fold': 'fold'}"
        in run_lda(table).record.tasks[0].skipped_protocols["given"]
    )
    task = run_lda(table, settings=FOLD_SETTING).record.tasks[0]
    assert (task.headline.protocol, task.get_protocol("given").leaks) == ("subject", ())
    assert task.get_protocol("given").independent_groups == ("subject",)


def test_given_folds_support_tuning_permutations_and_training():
    settings = FOLD_SETTING | {"models.tune": {"lda": {"shrinkage": [0.1, 0.9]}}}
    table = PATIENT_TABLE.assign(fold=SUBJECT_FOLDS)
    results = run_lda(table, protocols="given", permutations=3, settings=settings)
    assert not results.record.failures
    assert set(results.tests["protocol"]) == {"given"}
    model = eegfold.train(table, models="lda", goal="given", jobs=1, progress=False, settings=settings)
    assert model.card.score.protocol == "given"


@pytest.mark.parametrize(
    ("folds", "expected"),
    [(SUBJECT_FOLDS, "subject"), (FULL_TABLE["trial"], "trial"), (SHUFFLED_FOLDS, "shuffled")],
)
def test_inner_protocol_holds_out_the_same_identity_as_the_folds(folds, expected):
    assert split_by_given_folds(FULL_TABLE.assign(fold=folds)).inner_protocol.name == expected


@pytest.mark.parametrize(("folds", "n_strata"), [(SUBJECT_FOLDS, 3), (FULL_TABLE["subject"], 1)])
def test_permutations_stay_within_folds_that_may_be_stratified(folds, n_strata):
    table = FULL_TABLE.assign(fold=folds)
    scheme = PermutationScheme.from_groups(GroupIndex(normalize_metadata(table)))
    assert len(set(scheme.restrict_to_given_folds(split_by_given_folds(table)).strata)) == n_strata


def test_splitter_equals_predefined_split():
    splitter = eegfold.Splitter("given", PATIENT_TABLE.assign(fold=SHUFFLED_FOLDS - 1))
    assert splitter.leaky
    np.testing.assert_equal(list(splitter.split()), list(PredefinedSplit(SHUFFLED_FOLDS - 1).split()))


@pytest.mark.parametrize(
    ("column", "values", "training_folds"),
    [
        ("split", ["Test", "train", "train"], {1, 2}),
        ("partition", ["test", "val", "train"], {2}),
        ("is_test", [1, 0, 0], {1, 2}),
        ("isTrain", [False, True, True], {1, 2}),
    ],
)
def test_train_test_column_gives_one_split(column, values, training_folds):
    [split] = split_by_given_folds(PATIENT_TABLE.assign(**{column: np.array(values)[SHUFFLED_FOLDS]})).splits
    assert (set(SHUFFLED_FOLDS[split.train]), set(SHUFFLED_FOLDS[split.test])) == (training_folds, {0})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no folds are known"),
        ({"fold": np.where(SHUFFLED_FOLDS, SHUFFLED_FOLDS, np.nan)}, "fold is missing for 48"),
    ],
)
def test_missing_folds_are_rejected(columns, message):
    with pytest.raises(eegfold.InputError, match=message):
        run_lda(PATIENT_TABLE.assign(**columns), protocols="given")


@pytest.mark.parametrize("column", ["kfold", "cv", "partition", "is_test", "cv_fold", "split", "fold_id"])
def test_fold_column_is_not_a_feature(column):
    inspection = eegfold.inspect(PATIENT_TABLE.assign(**{column: SHUFFLED_FOLDS % 2}))
    assert inspection.features == len(FEATURE_NAMES)
    assert inspection.validation_issues == []
    assert "given" in inspection.leaky


def test_coefficient_of_variation_named_cv_is_a_feature():
    table = PATIENT_TABLE.assign(cv=PATIENT_TABLE["F3_beta"] ** 2)
    assert eegfold.inspect(table).features == len(FEATURE_NAMES) + 1


def test_two_fold_columns_require_a_choice():
    table = PATIENT_TABLE.assign(fold=SHUFFLED_FOLDS, kfold=SHUFFLED_FOLDS[::-1])
    issue = eegfold.inspect(table).validation_issues[0]
    assert "'source.columns.fold': 'fold'" in issue.message
    assert "block" not in issue.message
    assert not eegfold.inspect(table, settings=FOLD_SETTING).validation_issues


def test_duplicates_and_overlap_across_folds_are_reported():
    table = make_feature_table().eval("stop = start + 2")
    table["fold"] = table.index % 2
    table.loc[1, FEATURE_NAMES] = table.loc[0, FEATURE_NAMES]
    findings = run_lda(table, settings=FOLD_SETTING, protocols="given,subject").findings
    warnings = " ".join(finding.message for finding in findings if finding.severity == "warning")
    assert "The predefined folds separate 1 of them" in warnings
    assert "Under the given protocol, 100% of the test windows share samples" in warnings


def test_arrays_and_sample_tables_accept_a_fold_column():
    settings = {"source.columns.fold": "part"}
    metadata = PATIENT_TABLE[["subject", "label"]].assign(part=SHUFFLED_FOLDS)
    features = PATIENT_TABLE[FEATURE_NAMES].to_numpy()
    assert "given" in eegfold.inspect(features, rows=metadata, settings=settings).protocols

    trials = np.repeat(np.arange(12), 256)
    samples = pd.DataFrame(np.random.default_rng(0).normal(0, 20, (len(trials), 2)), columns=["C3", "C4"])
    samples = samples.assign(trial=trials, label=trials % 2, part=trials // 4)
    assert "given" in eegfold.inspect(samples, sfreq=128, settings=settings).protocols
