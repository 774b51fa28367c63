"""Measure the probabilities, prediction sets, flags and personalisation of saved models on new subjects.

python benchmarks/probabilities.py simulated --repeats 5
python benchmarks/probabilities.py eeg-none eeg-weak eeg-strong --repeats 1
python benchmarks/probabilities.py schizophrenia confused-students --data DIRECTORY
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import eegfold
from eegfold.probability.reliability import summarize_reliability

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.simulated_learners import make_learner_table

OPTIONS = {"jobs": 1, "progress": False}
SETTINGS = {"audit.enabled": False, "statistics.follow_up": False}
DESIGNS = {
    "none": {"effect": 0},
    "none-4-subjects": {"effect": 0, "n_subjects": 4},
    "none-diagnosis": {"effect": 0, "n_items": 4, "is_diagnosis": True},
    "weak": {"effect": 0.8},
    "medium": {"effect": 1.5},
    "strong": {"effect": 2.5},
    "strong-4-subjects": {"effect": 2.5, "n_subjects": 4},
    "strong-4-classes": {"effect": 2.5, "n_classes": 4},
    "personal": {"effect": 0.8, "personal_effect": 2},
}
RECORDING_EFFECTS = {"eeg-none": 0, "eeg-weak": 0.5, "eeg-strong": 1}


def summarize_table(table):
    """Score a table of ``predict`` under equal class priors."""
    table = table.dropna(subset="predicted")
    class_names = table["predicted"].cat.categories
    labels = class_names.get_indexer(table["label"].astype("str"))
    probabilities = table[["score_" + name for name in class_names]].to_numpy(float)
    sets = np.ones(probabilities.shape, dtype=bool)
    if "prediction_set" in table:
        sets = table["prediction_set"].astype("str").str.get_dummies()[class_names].to_numpy(bool)
    weights = 1 / np.bincount(labels)[labels] / len(class_names)
    summary = dict(summarize_reliability(probabilities, sets, labels, weights, "trial"))
    return summary | {
        "accuracy": weights @ (table["predicted"].cat.codes == labels),
        "above_0.7": (probabilities.max(axis=1) > 0.7).mean(),
    }


def print_summary(name, predictions, **other_tables):
    """Print the pooled results of several models on their new subjects."""
    tables = {
        "trials": [item.trials for item in predictions],
        "windows": [item.windows for item in predictions],
        **other_tables,
    }
    summaries = {key: summarize_table(pd.concat(parts)) for key, parts in tables.items() if parts}
    errors = [summarize_table(table)["calibration_error"] for table in tables["trials"]]
    flags = pd.concat([table.groupby("subject", observed=True)["flag"].first() for table in tables["trials"]])
    print(f"\n{name}: {flags.notna().sum()} of {len(flags)} subjects flagged; ECEs {np.round(errors, 2)}")
    frame = pd.DataFrame(summaries).T.drop(columns=["level", "chance_brier_score"]).astype(float)
    print(frame.round(3).to_string(), flush=True)


def measure_simulated(name, n_repeats, options):
    """Train on simulated learners, and predict 40 new ones who see new items."""
    design = DESIGNS[name]
    predictions, tables = [], {"quarter length": [], "personalised": []}
    for seed in range(n_repeats):
        model = eegfold.train(make_learner_table(seed=seed, **design), **options)
        new_table = make_learner_table(seed=1000 + seed, **design | {"n_subjects": 40})
        predictions.append(eegfold.predict(model, new_table, **OPTIONS))
        tables["quarter length"].append(eegfold.predict(model, new_table[::4], **OPTIONS).trials)
        if model.card.personalization:
            tables["personalised"].append(eegfold.predict(model, new_table, personalize=5, **OPTIONS).trials)
    print_summary(name, predictions, **tables)


def measure_recordings(name, n_repeats, options):
    """Train on simulated recordings of eight learners, and predict eight new ones who see new items."""
    simulation = eegfold.Simulation(classes=2, effect=RECORDING_EFFECTS[name])
    predictions = []
    for seed in range(n_repeats):
        with TemporaryDirectory() as directory:
            training, new = Path(directory, "training"), Path(directory, "new")
            manifest = replace(simulation, seed=seed).write(training)
            model = eegfold.train(training, manifest=manifest, **options)
            manifest = replace(simulation, seed=1000 + seed).write(new)
            predictions.append(eegfold.predict(model, new, manifest=manifest, **OPTIONS))
    print_summary(name, predictions)


def measure_real(name, directory, options):
    """Train five models, and predict the subjects that each has not seen."""
    if name == "schizophrenia":
        windows = eegfold.load(directory / name, pattern="{label}/{subject}.edf", signals=True, **options)
    else:
        columns = {"SubjectID": "subject", "VideoID": "stimulus", "user-definedlabeln": "label"}
        table = pd.read_csv(directory / name / "EEG_data.csv").rename(columns=columns)
        table = table.drop(columns="predefinedlabel").assign(trial=table["stimulus"])
        windows = eegfold.load(table, **options)
    folds = windows.rows["subject"].cat.codes.to_numpy() % 5
    predictions = []
    for fold in range(5):
        model = eegfold.train(windows.take(np.flatnonzero(folds != fold)), **options)
        predictions.append(eegfold.predict(model, windows.take(np.flatnonzero(folds == fold)), **OPTIONS))
    print_summary(f"{name} ({model.pipeline.trainer.model.input_type})", predictions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="+",
        choices=["simulated", *DESIGNS, *RECORDING_EFFECTS, "schizophrenia", "confused-students"],
    )
    parser.add_argument("--data", type=Path, help="The directory with the real data sets.")
    parser.add_argument("--models", help="By default, the default model.")
    parser.add_argument("--repeats", type=int, default=10)
    arguments = parser.parse_args()
    options = OPTIONS | {"models": arguments.models, "settings": SETTINGS}
    for name in DESIGNS if arguments.names == ["simulated"] else arguments.names:
        if name in DESIGNS:
            measure_simulated(name, arguments.repeats, options)
        elif name in RECORDING_EFFECTS:
            measure_recordings(name, arguments.repeats, options)
        else:
            measure_real(name, arguments.data, options)


if __name__ == "__main__":
    main()
