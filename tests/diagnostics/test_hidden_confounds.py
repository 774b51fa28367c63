"""The checks of metadata columns, shared sequences, aliases and blocks in tables without times."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from eegfold.config.study import Study
from eegfold.containers.quality import RecordingQuality
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.diagnostics.aliases import check_aliases
from eegfold.diagnostics.confounds import check_design_confounds
from eegfold.diagnostics.context import AuditContext
from eegfold.diagnostics.linear_model import LinearModel
from eegfold.diagnostics.metadata_confounds import check_metadata_confounds
from eegfold.diagnostics.shared_sequence import check_shared_sequence
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.identities import resolve_identities
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.model_selection.strata import stratify_windows

N_FEATURES = 24
SUBJECTS = np.arange(60)
IS_PATIENT = SUBJECTS % 2
PATIENT_COLUMNS = {"subject": SUBJECTS, "label": np.array(["control", "patient"])[IS_PATIENT]}


def make_features(*variables, n_rows=None, seed=0):
    """Make noise, plus a random linear effect of each variable."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n_rows or len(variables[0]), N_FEATURES))
    return features + sum(np.outer(variable, rng.normal(size=N_FEATURES)) for variable in variables)


def make_context(features, columns, protocol="subject", settings=None, stratify=False):
    study = Study.model_validate(settings or {})
    metadata = normalize_metadata(pd.DataFrame({"trial": np.arange(len(features))} | columns))
    windows = Windows(features.astype(np.float32), metadata, pd.DataFrame())
    windows, groups = stratify_windows(windows, study) if stratify else (windows, GroupIndex(metadata))
    splits = make_protocol_splits(groups, PROTOCOLS[protocol], study.evaluation).splits
    return AuditContext(
        windows=windows, groups=groups, splits=splits, splits_name=protocol, study=study, scheduler=None
    )


def list_outcomes(run_check, context):
    """List "blocking", or else the severity, for each finding of a check."""
    findings = [result.finding for result in run_check(context) if result.finding]
    return [
        "blocking" if finding.details.get("blocks_conclusion") else finding.severity for finding in findings
    ]


def check_columns(features, settings=None, stratify=False, **columns):
    context = make_context(features, PATIENT_COLUMNS | columns, settings=settings, stratify=stratify)
    return list_outcomes(check_metadata_confounds, context)


@pytest.mark.parametrize(("n_samples", "n_responses"), [(20, 60), (60, 5)])
def test_linear_model_has_nominal_error_rate_given_a_confounder(n_samples, n_responses):
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(300):
        covariate = rng.normal(size=(n_samples, 1))
        responses = rng.normal(size=(n_samples, n_responses)) + covariate * rng.normal(size=n_responses)
        model = LinearModel(responses, np.arange(n_samples) % 2)
        p_values.append(model.compute_p_value(covariate + rng.normal(size=(n_samples, 2)), covariate))
    assert np.mean(np.less(p_values, 0.1)) == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("site", ["blocking"]),
        ("DeviceType", ["blocking"]),
        ("sampling_rate", ["blocking"]),
        ("diagnosis", []),
        ("is_patient", []),
        ("ward", ["warning"]),
    ],
)
def test_column_that_determines_the_class_is_judged_by_its_name(name, expected):
    assert check_columns(make_features(IS_PATIENT), **{name: IS_PATIENT}) == expected


def test_column_that_defines_the_classes_is_no_confound():
    ages, features = 20 + 40 * IS_PATIENT + SUBJECTS % 7, make_features(IS_PATIENT)
    assert check_columns(features, age=ages) == ["blocking"]
    assert check_columns(features, age=ages, label=np.array(["young", "old"])[IS_PATIENT]) == []
    assert check_columns(features, {"tasks": {"age": {"column": "age", "threshold": 40}}}, age=ages) == []


def test_associated_column_blocks_only_if_no_class_effect_remains():
    ages = 1.5 * IS_PATIENT + np.random.default_rng(1).normal(size=60)
    assert check_columns(make_features(ages), age=ages) == ["blocking"]
    assert check_columns(make_features(ages, IS_PATIENT), age=ages) == ["warning"]
    assert check_columns(make_features(n_rows=60), age=ages) == []


def test_stratified_or_unrelated_column_is_not_reported():
    sites = IS_PATIENT ^ (SUBJECTS < 10)
    assert check_columns(make_features(sites), site=sites) == ["blocking"]
    assert check_columns(make_features(sites), site=sites, stratify=True) == []
    assert check_columns(make_features(SUBJECTS < 30, IS_PATIENT), site=SUBJECTS < 30) == []


def test_column_that_is_missing_for_one_class_is_not_reported():
    assert check_columns(make_features(IS_PATIENT), age=np.where(IS_PATIENT, SUBJECTS, np.nan)) == []


@pytest.mark.parametrize(("is_counterbalanced", "expected"), [(False, ["blocking"]), (True, [])])
def test_run_number_blocks_unless_counterbalanced(is_counterbalanced, expected):
    subjects, runs = np.indices((20, 2)).reshape(2, -1)
    columns = {"subject": subjects, "run": runs + 1, "label": runs ^ (subjects % 2 * is_counterbalanced)}
    assert list_outcomes(check_metadata_confounds, make_context(make_features(runs), columns)) == expected


@pytest.mark.parametrize(
    ("is_shared", "trend", "effect", "expected"),
    [(True, 1, 0, ["blocking"]), (True, 1, 0.3, ["warning"]), (True, 0, 0.3, []), (False, 1, 0, [])],
)
def test_shared_sequence_blocks_if_time_explains_the_classes(is_shared, trend, effect, expected):
    subjects, positions = np.indices((16, 24)).reshape(2, -1)
    sequences = np.random.default_rng(0).permuted(np.tile(np.arange(24) % 2, (16, 1)), axis=1)
    labels = sequences[subjects * (not is_shared), positions]
    features = make_features(trend * np.sqrt(positions / 24), effect * labels)
    context = make_context(features, {"subject": subjects, "label": labels})
    assert list_outcomes(check_shared_sequence, context) == expected


def test_subject_specific_drift_is_no_shared_trend():
    subjects, positions = np.indices((16, 24)).reshape(2, -1)
    drift = np.random.default_rng(0).normal(size=(16, 24, N_FEATURES)).cumsum(axis=1)
    context = make_context(drift.reshape(-1, N_FEATURES), {"subject": subjects, "label": positions % 2})
    assert list_outcomes(check_shared_sequence, context) == []


@pytest.mark.parametrize(("n_visits", "expected"), [(1, []), (2, ["blocking"]), (6, ["blocking"])])
def test_person_under_several_subject_ids_blocks(n_visits, expected):
    people = SUBJECTS // n_visits
    features = 2 * make_features(n_rows=60, seed=1)[people] + make_features(people % 2)
    context = make_context(features, {"subject": SUBJECTS, "label": people % 2})
    assert list_outcomes(check_aliases, context) == expected


def test_stimulus_under_two_names_blocks():
    subjects, stimuli = np.indices((8, 16)).reshape(2, -1)
    features = 2 * make_features(n_rows=16, seed=1)[stimuli] + make_features(n_rows=128)
    columns = {"subject": subjects, "stimulus": stimuli + 100 * (subjects % 2), "label": stimuli % 2}
    [_, result] = check_aliases(make_context(features, columns, "subject-stimulus"))
    assert result.finding.details["blocks_conclusion"]
    assert {int(second) - int(first) for first, second in result.finding.details["pairs"]} == {100}


@pytest.mark.parametrize(
    ("run_length", "correlation", "expected_count"), [(20, 0.8, 4), (40, 0.8, 2), (40, 0, 0)]
)
def test_blocks_are_inferred_from_trial_order(run_length, correlation, expected_count):
    features = lfilter([1], [1, -correlation], make_features(n_rows=80), axis=0).astype(np.float32)
    trials = np.arange(80)
    metadata = normalize_metadata(pd.DataFrame({"trial": trials, "label": trials // run_length % 2}))
    assert resolve_identities(metadata, features)[0]["block"].nunique() == expected_count


def test_blocks_are_inferred_from_row_order_if_trials_are_not_numbered():
    names = [f"{number}x" for number in np.random.default_rng(0).permutation(80)]
    metadata = normalize_metadata(pd.DataFrame({"trial": names, "label": np.arange(80) // 20 % 2}))
    assert resolve_identities(metadata)[0]["block"].cat.codes.tolist() == list(np.arange(80) // 20)


@pytest.mark.parametrize(("rejected_counts", "expected"), [((1, 1), []), ((6, 1), ["warning"])])
def test_fixed_loss_is_no_difference_in_quality(rejected_counts, expected):
    context = make_context(make_features(n_rows=60), PATIENT_COLUMNS | {"recording": SUBJECTS})
    qualities = [
        RecordingQuality(
            recording=str(subject), n_windows=(12, 37)[index], n_rejected_windows=rejected_counts[index]
        )
        for subject, index in enumerate(IS_PATIENT)
    ]
    context = replace(context, windows=replace(context.windows, quality=qualities))
    assert list_outcomes(check_design_confounds, context) == expected
