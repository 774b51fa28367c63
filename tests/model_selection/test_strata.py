"""The choice of strata, the permutations that respect them, and joint permutations of rated stimuli."""

import numpy as np
import pandas as pd
import pytest

import eegfold
from eegfold.config.study import Study
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.model_selection.strata import stratify_windows
from eegfold.stats.permutation import PermutationScheme
from eegfold.utils.errors import InputError

IS_PATIENT = np.r_[np.arange(30) < 24, np.arange(30) >= 24]
SITES = np.repeat(["north", "south"], 30)
LABELS = np.where(IS_PATIENT, "patient", "control")
NOISE = np.random.default_rng(0).normal(size=60)


def make_groups(table, **sections):
    windows = Windows(np.zeros((len(table), 1), np.float32), normalize_metadata(table), pd.DataFrame())
    return stratify_windows(windows, Study(**sections))[1]


def make_patient_table(**columns):
    return pd.DataFrame({"subject": np.arange(60), "trial": np.arange(60), "label": LABELS} | columns)


def make_rated_table(n_subjects=12, n_stimuli=16):
    rng = np.random.default_rng(0)
    subject, stimulus = np.indices((n_subjects, n_stimuli)).reshape(2, -1)
    rating = rng.normal(size=n_stimuli)[stimulus] + 0.7 * rng.normal(size=len(subject))
    labels = np.where(rating > np.median(rating), "high", "low")
    return pd.DataFrame(
        {"subject": subject, "stimulus": stimulus, "trial": range(len(labels)), "label": labels}
    )


def run_table(table, features, **options):
    source = pd.concat([table, pd.DataFrame(features).add_prefix("x")], axis="columns")
    settings = {"explain.importance": False}
    return eegfold.run(
        source, models="lda", jobs=1, progress=False, cache="off", settings=settings, **options
    )


@pytest.mark.parametrize(
    ("name", "values", "is_stratum"),
    [
        ("site", SITES, True),
        ("site_id", (SITES == "north") + 1, True),
        ("device", np.where(SITES == "north", "a", None), True),
        ("age", 50 + 10 * NOISE + 12 * IS_PATIENT, True),
        ("sex", np.arange(60) % 2, False),
        ("group", np.where(IS_PATIENT, "PD", "HC"), False),
        ("second_opinion", np.where(np.arange(60) % 8, LABELS, np.roll(LABELS, 30)), False),
        ("score", NOISE + 10 * IS_PATIENT, False),
        ("participant", np.arange(60) + 100, False),
        ("file", [f"{index}.edf" for index in range(60)], False),
    ],
)
def test_column_is_a_stratum_only_if_it_is_a_separable_confound(name, values, is_stratum):
    assert make_groups(make_patient_table(**{name: values})).strata.names == ((name,) if is_stratum else ())


def test_redundant_columns_and_task_columns_are_no_strata():
    table = make_patient_table(site=SITES, device=SITES)
    assert make_groups(table).strata.names == ("site",)
    assert make_groups(table, tasks={"other": {"column": "Site"}}).strata.names == ("device",)


def test_grouping_of_classes_is_no_stratum():
    labels = np.arange(60) % 4
    assert not make_groups(make_patient_table(label=labels, domain=labels // 2)).strata.names


def test_subjects_are_strata_if_their_class_proportions_differ():
    subject, index = np.indices((10, 20)).reshape(2, -1)
    table = pd.DataFrame({"subject": subject, "trial": np.arange(200), "run": index // 10})
    assert not make_groups(table.assign(label=index % 2)).strata.names
    assert make_groups(table.assign(label=index * 7 % 20 < 5 + subject)).strata.names[0] == "subject"
    labels = (index % 10 < 3) == (index < 10)
    assert make_groups(table.assign(label=labels)).strata.names == ("subject", "run")


def test_setting_overrides_the_automatic_strata():
    table = make_patient_table(site=SITES, sex=np.arange(60) % 2, group=IS_PATIENT)
    assert not make_groups(table, evaluation={"strata": "none"}).strata.names
    assert make_groups(table, evaluation={"strata": "Sex"}).strata.names == ("sex",)
    with pytest.raises(InputError, match="sight"):
        make_groups(table, evaluation={"strata": "sight"})
    with pytest.raises(InputError, match="several classes"):
        make_groups(table, evaluation={"strata": "group"})


def test_labels_are_permuted_within_sites():
    scheme = PermutationScheme.from_groups(make_groups(make_patient_table(site=SITES)))
    permutations = scheme.draw_permutations(20, np.random.default_rng(0))[:, scheme.group_codes]
    assert (permutations[:, :30].sum(axis=1) == 24).all()
    assert len(np.unique(permutations, axis=0)) == 20


def test_rated_stimuli_are_permuted_jointly():
    groups = make_groups(make_rated_table())
    scheme = PermutationScheme.from_groups(groups)
    assert scheme.identity == "stimulus"
    assert groups.get_independent_groups(("subject",)) == ("subject", "stimulus")
    ratings = groups.labels.reshape(12, 16).T.tolist()
    for permutation in scheme.draw_permutations(5, np.random.default_rng(0)):
        permuted_ratings = permutation[scheme.group_codes].reshape(12, 16).T.tolist()
        assert permuted_ratings != ratings
        assert sorted(permuted_ratings) == sorted(ratings)


def test_joint_permutations_keep_the_agreement_despite_missing_ratings():
    groups = make_groups(make_rated_table(n_subjects=60).sample(frac=0.5, random_state=0))
    scheme = PermutationScheme.from_groups(groups)
    permutations = scheme.draw_permutations(20, np.random.default_rng(0))[:, scheme.group_codes]
    labels = pd.DataFrame(np.vstack([groups.labels, permutations]).T)
    variances = labels.groupby(groups["stimulus"]).mean().var().to_numpy()
    assert variances[1:].mean() == pytest.approx(variances[0], rel=0.15)


@pytest.mark.parametrize("effect", [0, 6])
def test_two_site_run_finds_only_a_real_effect(effect):
    features = np.random.default_rng(1).normal(size=(60, 4))
    features[:, 0] += 4 * (SITES == "north")
    features[:, 1] += effect * IS_PATIENT
    results = run_table(make_patient_table(site=SITES), features)
    assert results.record.tasks[0].strata == ("site",)
    assert (results.headline.ci_low > 0.5) == (results.tests["p"].iloc[0] <= 0.05) == bool(effect)
    [finding] = [finding for finding in results.findings if finding.code == "score_stratified"]
    assert finding.details["strata"] == ["site"]


def test_rated_stimulus_run_finds_a_real_effect():
    table, rng = make_rated_table(), np.random.default_rng(1)
    features = rng.normal(size=(192, 4)) + 0.5 * rng.normal(size=(16, 4))[table["stimulus"]]
    features[:, 0] += 2.5 * (table["label"] == "high")
    results = run_table(table, features, protocols="subject-stimulus")
    assert results.tests["unit"].iloc[0] == "stimulus"
    assert results.tests["p"].iloc[0] <= 0.05
    assert results.headline.ci_low > 0.5
