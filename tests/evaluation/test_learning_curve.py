"""Learning curves, and the projected number of subjects."""

from itertools import pairwise

import numpy as np
import pytest
from helpers.explanation_tables import cross_validate_table, make_serial_scheduler, make_table
from scipy.stats import t

from eegfold.evaluation.learning_curve import compute_learning_curves, subsample_splits
from eegfold.evaluation.sample_size import _scale_components
from eegfold.metrics.intervals import VarianceComponent


def compute_tables(table, protocol, settings=None):
    cv_result = cross_validate_table(table, protocols=protocol, analyses="learning-curve", settings=settings)
    return cv_result, compute_learning_curves(cv_result, make_serial_scheduler()).tables


def test_curves_rise_to_the_headline():
    cv_result, tables = compute_tables(make_table(effect=1, n_trials=240, n_windows=1), "subject:3")
    headline = cv_result.make_headline(cv_result.plan.tasks[0])
    sizes = tables["learning_curve"].groupby("unit")["size"].agg(list).to_dict()
    assert sizes == {"subject": [1, 2, 3, 4], "trial": [8, 16, 40, 80, 120, 160]}
    for _, curve in tables["learning_curve"].groupby("unit"):
        assert curve["value"].iloc[0] < curve["value"].iloc[-1] == headline.value


@pytest.mark.parametrize("identity", ["subject", "trial"])
def test_subsets_are_nested_whole_groups_of_the_training_rows(identity):
    [evaluation] = cross_validate_table(make_table(), protocols="subject:3").plan.evaluations
    codes = evaluation.task.groups[identity]
    for smaller, larger in pairwise([*subsample_splits(evaluation, identity, 0), evaluation.job.splits]):
        for subset, split in zip(smaller, larger, strict=True):
            assert set(subset.train) < set(split.train)
            np.testing.assert_array_equal(subset.train, np.flatnonzero(np.isin(codes, codes[subset.train])))
            np.testing.assert_array_equal(subset.test, split.test)


def test_required_subjects_match_a_t_interval_of_the_subjects_scores():
    table = make_table(effect=1, n_trials=240, n_windows=1)
    cv_result, tables = compute_tables(table, "within-trial:2", {"analyses.ci_width": 0.04})
    [predictions] = cv_result.predictions.values()
    std = (predictions["predicted"] == predictions["label"]).groupby(predictions["subject"]).mean().std()
    expected = next(n for n in range(3, 999) if 2 * t.ppf(0.975, n - 1) * std / np.sqrt(n) <= 0.04)
    assert tables["sample_size"]["required_subjects"].iloc[0] == pytest.approx(expected, rel=0.1)
    assert set(tables["learning_curve"]["unit"]) == {"trial"}


def test_one_subject_gives_no_projection():
    assert set(compute_tables(make_table().assign(subject=1), "trial")[1]) == {"learning_curve"}


def test_more_subjects_leave_the_variance_of_the_stimuli():
    components = [VarianceComponent(4, 10), VarianceComponent(3, 20), VarianceComponent(1, 200)]
    variances = [component.variance for component in _scale_components(components, 1000)]
    assert variances == pytest.approx([0.04, 2.01, 0.01])
