"""The protocol and the models that ``train`` scores."""

import pytest
from helpers.synthetic_tables import make_feature_table

import eegfold

OPTIONS = {"jobs": 1, "progress": False, "settings": {"audit.enabled": False}}
CLASSES = ["familiar-equation", "unfamiliar-equation", "familiar-face", "unfamiliar-face"]


@pytest.fixture(scope="module")
def table():
    """Stimuli with strong fingerprints and no class effect, on which only leakage scores above chance."""
    table = make_feature_table(n_trials=24, n_windows=2, n_classes=4, labels="stimulus", stimulus=3)
    return table.assign(label=table["label"].map({f"class{i}": name for i, name in enumerate(CLASSES)}))


def get_codes(card):
    return {finding.code for finding in card.findings}


@pytest.mark.parametrize("task", [None, "faces"])
def test_train_under_a_preset_scores_new_subjects_and_stimuli(table, task):
    card = eegfold.train(table, preset="familiarity", models="lda", task=task, **OPTIONS).card
    assert (card.score.protocol, card.leakage) == ("subject-stimulus", None)
    assert card.score.ci_low <= card.score.chance


def test_train_keeps_named_models_that_a_preset_omits_from_a_protocol(table):
    options = OPTIONS | {"preset": "familiarity", "task": "faces", "protocols": "trial:each"}
    options["settings"] = OPTIONS["settings"] | {
        "evaluation.most_folds": 2,
        "models.by_protocol": {"trial:each": ["lda"]},
    }
    card = eegfold.train(table, models="lda,naive-bayes", **options).card
    assert (card.score.protocol, card.score.n_candidates) == ("trial:each", 2)
    assert "score_not_cross_subject" in get_codes(card)


def test_train_reports_a_named_baseline_that_it_omits(table):
    card = eegfold.train(table, models="lda,dummy", **OPTIONS).card
    (finding,) = [finding for finding in card.findings if finding.code == "named_model_omitted"]
    assert "'dummy'" in finding.message


@pytest.mark.parametrize(("preset", "expected_model"), [("familiarity", "auto"), ("faced", "svm-rbf")])
def test_train_under_a_preset_does_not_select_among_its_models(table, preset, expected_model):
    card = eegfold.train(table, preset=preset, folds=2, **OPTIONS).card
    assert (card.score.model, card.score.is_nested, card.leakage) == (expected_model, False, None)
    assert "preset_models_omitted" in get_codes(card)


def test_personalizing_a_model_with_a_leaky_score_names_the_leakage(table):
    model = eegfold.train(table, models="lda", goal="subject", **OPTIONS)
    with pytest.raises(eegfold.InputError, match="its score is leaky: the stimulus"):
        eegfold.predict(model, table, personalize=1, jobs=1, progress=False)
