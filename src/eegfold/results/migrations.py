"""Conversion of version 1 result directories to the current format, in memory.

The names in this module are those of the stored files, so they never follow a renaming of the code.
"""

import re
from typing import Any

import pandas as pd

type JsonObject = dict[str, Any]

VERSION_1_SETTINGS: JsonObject = {
    "evaluation.equalize_windows": False,
    "evaluation.rebalance": False,
    "evaluation.strata": "none",
    "statistics.ridge_test": True,
}
"""The values with which later settings describe what a version 1 run did."""

_RUN_KEYS = {"features": "n_features"}
_TASK_KEYS = {"carriers": "label_levels", "rungs": "protocols", "skipped": "skipped_protocols"}
_PROTOCOL_KEYS = {"splits": "n_splits", "independent": "independent_groups"}
_HEADLINE_KEYS = {
    "candidates": "n_candidates",
    "yardstick": "is_baseline",
    "inflated": "leaky_reference",
    "mended": "leakage_free_reference",
    "new_subjects": "cross_subject_reference",
    "given": "given_folds_reference",
}
_SPLIT_SAMPLE_COLUMNS = {
    "down": "row_identity",
    "across": "column_identity",
    "line": "row_index",
    "name": "row_name",
    "column": "column_index",
}

_SIGNAL_MODELS = {"riemann", "xdawn", "eegnet", "clisa", "daest"}
_REGISTERED_MODELS = _SIGNAL_MODELS | {
    *("dummy", "logreg", "ridge", "lda", "svm-linear", "svm-rbf", "knn", "naive-bayes", "tree", "forest"),
    *("extra-trees", "gradient-boosting", "hist-boosting", "xgboost", "lightgbm", "transfer-lda"),
    *("mixture", "trial-mixture", "dnn", "cnn", "lstm", "stimulus-probe"),
}
_SIGNAL_SUMMARY_SUFFIX = " on the cleaned signals"


def migrate_run_record(record: JsonObject) -> JsonObject:
    """Convert the content of a version 1 ``run.json`` to the schema of ``RunRecord``."""
    return _rename_keys(record, _RUN_KEYS) | {
        "format_version": 3,
        "models": {name: _migrate_model(name, model) for name, model in record["models"].items()},
        "tasks": [_migrate_task(task) for task in record["tasks"]],
    }


def migrate_headline(headline: JsonObject) -> JsonObject:
    """Convert a version 1 headline, from ``run.json`` or a model file, to the schema of ``Headline``."""
    return _rename_keys(headline, _HEADLINE_KEYS)


def migrate_analysis_table(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Convert the version 1 table ``analyses/<name>.parquet`` to its current columns."""
    return table.rename(columns=_SPLIT_SAMPLE_COLUMNS) if name == "split_sample" else table


def _migrate_task(task: JsonObject) -> JsonObject:
    headline = task.get("headline")
    return _rename_keys(task, _TASK_KEYS) | {
        "protocols": [_rename_keys(protocol, _PROTOCOL_KEYS) for protocol in task["rungs"]],
        "headline": migrate_headline(headline) if headline else None,
    }


def _migrate_model(name: str, model: JsonObject) -> JsonObject:
    """Split a flat version 1 entry, whose ``summary`` also encoded the input type and the class weights."""
    params = dict(model)
    summary = params.pop("summary")
    is_registered = name in _REGISTERED_MODELS
    reads_signals = name in _SIGNAL_MODELS or summary.endswith(_SIGNAL_SUMMARY_SUFFIX)
    if not is_registered:
        summary = summary.removesuffix(_SIGNAL_SUMMARY_SUFFIX)
        if class_weight := re.search(r"class_weight=(\{[^}]*\}|[^,)]+)", summary):
            params.setdefault("class_weight", class_weight[1])
    return {
        "summary": summary,
        "registry_name": name if is_registered else None,
        "input_type": "signals" if reads_signals else "features",
        "params": params,
    }


def migrate_finding(finding: JsonObject) -> JsonObject:
    """Convert a version 1 finding, which has no code, by using its kind as the code."""
    return {"code": finding["kind"], **finding}


def _rename_keys(stored: JsonObject, new_keys: dict[str, str]) -> JsonObject:
    return {new_keys.get(key, key): value for key, value in stored.items()}
