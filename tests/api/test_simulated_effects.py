"""Complete runs on simulated data with a known effect or none."""

import numpy as np
import pytest
from helpers.synthetic_tables import make_feature_table

import eegfold


def run_simulation(directory, settings, **parameters):
    manifest = eegfold.Simulation(**parameters).write(directory)
    settings = {"models.headline": "lda", "explain.importance": False} | settings
    return eegfold.run(directory, manifest=manifest, models="lda,knn", step=0.25, settings=settings)


@pytest.mark.parametrize(
    ("parameters", "settings", "expected_protocol"),
    [
        ({"subjects": 6, "trials_per_class": 10}, {}, "subject-stimulus"),
        (
            {"subjects": 20, "trials_per_class": 4, "classes": 2, "labels": "subject"},
            {"cleaning.ica": "off"},
            "subject",
        ),
    ],
)
def test_fingerprints_raise_only_leaky_scores_and_an_effect_raises_the_headline(
    tmp_path, parameters, settings, expected_protocol
):
    null = run_simulation(tmp_path / "null", settings, effect=0, **parameters)
    headline = null.headline
    assert null.ladder().loc["shuffled", "knn"] > 0.9
    assert headline.protocol.startswith(expected_protocol)
    assert headline.ci_low <= headline.chance <= headline.ci_high
    assert abs(headline.value - headline.chance) < 0.2
    assert null.scores.query("protocol in ('shuffled', 'trial')")["leaky"].all()
    assert not null.scores.query("protocol == @headline.protocol")["leaky"].any()
    assert "not clearly above chance" in null.verdict
    assert f" {100 * (headline.leaky_reference.value - headline.value):.1f} points" in null.verdict

    with_effect = run_simulation(tmp_path / "effect", settings, effect=1.5, **parameters)
    assert with_effect.headline.ci_low > with_effect.headline.chance
    assert "which is above chance" in with_effect.verdict


def test_null_data_with_two_trials_per_class_scores_at_chance_within_subjects():
    table = make_feature_table(n_subjects=150, n_trials=4, n_windows=3)
    results = eegfold.run(table, models="lda", protocols="within-trial", settings={"audit.enabled": False})
    assert 0.44 < results.headline.value < 0.56


def test_leave_one_out_does_not_bias_null_data_below_chance():
    options = {"models": "logreg", "protocols": "trial:each", "settings": {"models.balanced": False}}
    tables = (
        make_feature_table(n_subjects=1, n_trials=24, n_windows=3, seed=seed, trial=0) for seed in range(8)
    )
    assert np.mean([eegfold.run(table, **options).headline.value for table in tables]) > 0.42
