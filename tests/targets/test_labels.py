"""The labels of each task."""

import numpy as np
import pytest
from helpers.synthetic_tables import FEATURE_NAMES, make_feature_table

import eegfold
from eegfold.config.tasks import Task
from eegfold.model_selection.tasks import apply_tasks

FAST_OPTIONS = {"models": "lda", "protocols": "subject"}


def compute_labels(table, **task_settings):
    windows = eegfold.load(table, settings={"source.columns.info": "joy,fear"} if "joy" in table else {})
    windows_by_task, _ = apply_tasks(windows, {"example": Task(**task_settings)})
    return windows_by_task["example"].rows["label"]


def test_classes_select_and_merge_labels():
    labels = compute_labels(
        make_feature_table(n_classes=4), classes={"a": ["class0", "Class 1"], "b": ["class3"]}
    )
    assert labels.value_counts().to_dict() == {"a": 144, "b": 72}


def test_labels_from_a_threshold_and_from_the_highest_rating():
    table = make_feature_table(n_subjects=1, n_trials=4, n_windows=1)
    table = table.assign(joy=[1, 5, 7, np.nan], fear=[2, 5, 3, 1])
    assert compute_labels(table, column="joy", threshold=5).tolist() == ["low", "low", "high"]
    assert compute_labels(table, highest=["joy", "fear"]).tolist() == ["fear", "joy"]


def test_task_column_is_not_a_feature():
    table = make_feature_table().drop(columns="label")
    table["mood"] = np.random.default_rng(0).uniform(1, 9, 72).repeat(4)
    results = eegfold.run(table, **FAST_OPTIONS, settings={"tasks.mood": {"column": "mood", "threshold": 5}})
    assert results.record.n_features == len(FEATURE_NAMES)
    assert list(results.get_task("mood").classes) == ["high", "low"]


def test_several_tasks_share_one_run():
    tasks = {
        "near": {"classes": {"class0": ["class0"], "class1": ["class1"]}},
        "far": {"classes": {"class0": ["class0"], "class2": ["class2"]}},
    }
    results = eegfold.run(
        make_feature_table(n_classes=3, effect=4), **FAST_OPTIONS, settings={"tasks": tasks}
    )
    assert results.get_task("far").headline.value > results.get_task("near").headline.value > 0.6
    near_predictions = results.predictions[results.predictions["task"] == "near"]
    assert near_predictions["score_class2"].isna().all()
    assert set(near_predictions["predicted"]) == {"class0", "class1"}


def test_missing_label_fails_a_task_unless_it_is_optional():
    table, task = make_feature_table(), {"classes": {"a": ["happy"], "b": ["class1"]}}
    with pytest.raises(eegfold.InputError, match="Task 'example': No trial has the label 'happy'"):
        eegfold.run(table, **FAST_OPTIONS, settings={"tasks.example": task})
    results = eegfold.run(table, **FAST_OPTIONS, settings={"tasks.example": task | {"optional": True}})
    assert set(results.scores["task"]) == {"label"}


def test_trial_with_two_labels_is_rejected():
    table = make_feature_table()
    table["trial"] //= 4
    with pytest.raises(eegfold.InputError, match="more than one label"):
        eegfold.run(table, **FAST_OPTIONS)


def test_more_classes_than_the_limit_are_rejected():
    assert (
        compute_labels(make_feature_table(n_subjects=2, n_trials=200, n_windows=1, n_classes=200)).nunique()
        == 200
    )
    with pytest.raises(eegfold.InputError, match=r"201 classes .* the limit is 200"):
        compute_labels(make_feature_table(n_subjects=2, n_trials=201, n_windows=1, n_classes=201))
