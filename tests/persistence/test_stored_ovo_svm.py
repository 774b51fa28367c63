from pathlib import Path

from helpers.synthetic_tables import make_feature_table

import eegfold

MODEL_PATH = Path(__file__).parents[1] / "stored" / "model-1-ovo" / "svm-rbf.eegfold"


def test_version_1_one_vs_one_svm_opens_and_predicts_correctly():
    """When it was saved, its pair margins were read as class scores, so it scored near chance."""
    model = eegfold.load_model(MODEL_PATH)
    assert model.card.score.value < 0.5
    training_table = make_feature_table(n_subjects=3, n_trials=9, n_windows=1, n_classes=3, effect=12)
    windows = eegfold.predict(model, training_table).windows
    assert (windows["predicted"] == windows["label"]).mean() > 0.9
