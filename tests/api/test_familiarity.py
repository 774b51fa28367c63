import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_tables import make_feature_table

import eegfold

CLASSES = ["Familiar Equation", "Unfamiliar Equation", "Familiar Face", "Unfamiliar Face"]
FAST_OPTIONS = {"preset": "familiarity", "models": "lda,knn"}
NO_SHAP = {"explain.shap": []}


def make_familiarity_table():
    table = make_feature_table(n_subjects=1, n_trials=16, n_windows=6, n_classes=4, effect=10)
    table["label"] = table["label"].map({f"class{index}": name for index, name in enumerate(CLASSES)})
    return table.drop(columns=["subject", "start", "stop"])


def test_preset_runs_the_papers_tasks_and_tests_on_a_label_and_group_table():
    table = make_familiarity_table().rename(columns={"trial": "GroupID"})
    results = eegfold.run(table, **FAST_OPTIONS, settings=NO_SHAP | {"source.columns.trial": "GroupID"})
    protocols = {
        task.name: [(record.protocol, record.n_splits) for record in task.protocols]
        for task in results.record.tasks
    }
    assert protocols == {
        "four-classes": [("shuffled", 5), ("trial", 5), ("trial:each", 16)],
        "domain": [("trial:each", 16)],
        "equations": [("trial:each", 8)],
        "faces": [("trial:each", 8)],
    }
    predictions = results.predictions.query("task == 'faces' and model == 'lda'")
    recalls = (predictions["label"] == predictions["predicted"]).groupby(predictions["trial"]).mean()
    scores = results.scores.set_index(["task", "model", "level", "metric"]).sort_index()
    reported = scores.loc[("faces", "lda", "window", "mean_recall"), ["value", "fold_sd"]]
    np.testing.assert_allclose(np.ravel(reported), [recalls.mean(), recalls.std()], atol=1e-9)
    tests = results.tests.query("metric == 'mean_recall'")
    assert list(tests["task"]) == ["four-classes", "equations", "faces"]
    np.testing.assert_allclose(tests["p_adjusted"], np.minimum(3 * tests["p"], 1))


def test_preset_holds_out_whole_blocks_with_one_label():
    table = make_familiarity_table().rename(columns={"trial": "block"}).assign(trial=np.arange(96) // 2)
    results = eegfold.run(table, **FAST_OPTIONS, settings=NO_SHAP)
    assert [record.protocol for record in results.get_task().protocols] == ["shuffled", "block", "block:each"]
    assert results.headline.protocol == "block"


def test_preset_extracts_84_features_from_runs_of_a_label_column():
    signal = eegfold.Simulation(subjects=1, trials_per_class=3).generate_signal(0)
    samples = pd.DataFrame(signal.data[:, : 40 * 256].T, columns=signal.channels)
    samples["label"] = np.where(samples.index // (5 * 256) % 2, "a", "b")
    windows = eegfold.load(samples, preset="familiarity", sfreq=256, settings={"cleaning.reject": "off"})
    assert windows.features.shape == (8 * 73, 84)
    assert windows.rows.groupby("trial")["start"].min().tolist() == pytest.approx(range(0, 40, 5))
    assert sum(finding.kind == "band" for finding in windows.findings) >= 2
