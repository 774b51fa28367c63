"""Score the transfer models and plain LDA on FACED's subjects 80-122, after training on subjects 0-79.

Run ``python benchmarks/faced_transfer.py`` with EEGFOLD_DATA set to the directory that contains ``faced``.
``--development`` cross-validates within subjects 0-79 and reads no others; use it to evaluate changes.
"""

import argparse
import os
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import eegfold
from eegfold.config.evaluation import EvaluationSettings
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows
from eegfold.estimators.registry import MODELS
from eegfold.execution.predictions import make_prediction_table
from eegfold.metrics.scorer import SamplingDesign, Scorer
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocol_splits import make_protocol_splits
from eegfold.model_selection.protocols import find_protocol
from eegfold.pipeline.trainer import Trainer
from eegfold.transfer.normalization import normalize_features

FIRST_TEST_SUBJECT = 80
N_DEVELOPMENT_FOLDS = 4

COMPARED_MODELS = {name: MODELS[name] for name in ("lda", "transfer-lda", "mixture", "trial-mixture")}
COMPARED_MODELS["trial-mixture, no moments"] = MODELS["trial-mixture"].override_params({"moments": False})


def make_splits(windows: Windows, protocol: str, is_development: bool) -> list[Split]:
    """Cross the subject folds with five stimulus folds or, under ``subject``, with all stimuli."""
    groups = GroupIndex(windows.rows)
    if is_development:
        test_masks = [groups["subject"] % N_DEVELOPMENT_FOLDS == fold for fold in range(N_DEVELOPMENT_FOLDS)]
    else:
        test_masks = [groups["subject"] >= FIRST_TEST_SUBJECT]
    if protocol == "subject-stimulus":
        stimulus_splits = make_protocol_splits(
            groups, find_protocol("stimulus:5"), EvaluationSettings()
        ).splits
    else:
        stimulus_splits = [Split(groups["window"], groups["window"])]
    return [
        Split(split.train[~is_test[split.train]], split.test[is_test[split.test]], fold)
        for fold, (is_test, split) in enumerate(product(test_masks, stimulus_splits))
    ]


def evaluate_model(
    windows: Windows, trainer: Trainer, splits: list[Split], is_development: bool
) -> list[str]:
    """Return the table cells: window and trial scores, recall by class, and CPU seconds per split."""
    start_time = time.process_time()
    scores = [
        trainer.fit(windows.take(split.train)).predict_scores(windows.take(split.test)) for split in splits
    ]
    seconds_per_split = (time.process_time() - start_time) / len(splits)

    predictions = make_prediction_table(windows.rows, splits, np.concatenate(scores))
    held_out = trainer.protocol.held_out
    # Every clip is used for both training and testing, which widens the CI as in any cross-validation.
    tested_fraction = 1 if is_development or "stimulus" in held_out else len(predictions) / len(windows)
    cells = []
    for level in ("window", "trial"):
        scorer = Scorer(predictions, SamplingDesign(held_out, tested_fraction=tested_fraction), level)
        summary = scorer.summarize_metric("balanced_accuracy")
        cells.append("{value:.3f} ({ci_low:.3f}–{ci_high:.3f})".format(**summary))
    recalls = [
        np.mean(scorer.predicted[scorer.labels == label] == label) for label in range(len(scorer.classes))
    ]
    return [*cells, " ".join(f"{recall:.2f}" for recall in recalls), f"{seconds_per_split:.2f}"]


def main() -> None:
    """Print one row per protocol, calibration and model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true")
    is_development = parser.parse_args().development
    if not os.environ.get("EEGFOLD_DATA"):
        print("Skipped: EEGFOLD_DATA is not set.")
        return
    pattern = "EEG_Features/DE/sub" + ("0[0-7]*" if is_development else "*")
    windows = eegfold.load(Path(os.environ["EEGFOLD_DATA"]) / "faced", pattern=pattern, progress=False)
    print("Balanced accuracy (95% CI). Classes:", *windows.rows["label"].cat.categories)
    print("protocol | calibration | model | window | trial | trial recall by class | CPU seconds per split")
    for protocol, calibration in product(("subject", "subject-stimulus"), ("none", "unlabelled")):
        normalized = replace(
            windows, features=normalize_features(windows.features, windows.rows, calibration)
        )
        splits = make_splits(windows, protocol, is_development)
        for name, model in COMPARED_MODELS.items():
            trainer = Trainer(model, find_protocol(protocol), calibration=calibration)
            cells = evaluate_model(normalized, trainer, splits, is_development)
            print(protocol, calibration, name, *cells, sep=" | ")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
