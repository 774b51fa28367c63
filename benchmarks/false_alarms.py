"""Count the audit's warnings and serious findings on simulated studies without leakage.

python benchmarks/false_alarms.py
"""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

import eegfold
from eegfold.containers.findings import Finding

N_TABLES = 300
N_SIMULATIONS = 24
N_WINDOWS_PER_TRIAL = 4
CHANNELS = ("Fp1", "Fp2", "C3", "C4", "P3", "P4")
FEATURE_NAMES = [f"{channel}_{band}" for channel in CHANNELS for band in ("alpha", "beta")]


def audit_feature_table(seed: int) -> list[Finding]:
    """Audit two classes in random order that may differ at P3, with subject and trial fingerprints."""
    rng = np.random.default_rng(seed)
    n_subjects, n_trials, n_features = rng.integers(2, 9), 2 * rng.integers(4, 21), len(FEATURE_NAMES)
    subject, trial, window = np.indices((n_subjects, n_trials, N_WINDOWS_PER_TRIAL)).reshape(3, -1)
    label = rng.permuted(np.tile(np.arange(n_trials) % 2, (n_subjects, 1)), axis=1)[subject, trial]
    values = rng.normal(size=(len(label), n_features))
    values += rng.normal(size=(n_subjects, n_features))[subject]
    values += 0.7 * rng.normal(size=(n_subjects, n_trials, n_features))[subject, trial]
    effect = seed % 3
    values[:, FEATURE_NAMES.index("P3_alpha")] += effect * label
    start = 10.0 * trial + window
    metadata = {"subject": subject, "recording": subject, "trial": trial, "start": start, "stop": start + 1}
    table = pd.DataFrame(metadata | {"label": label}).join(pd.DataFrame(values, columns=FEATURE_NAMES))
    if seed % 2:
        return eegfold.audit(table, subject)
    return eegfold.audit(table, GroupKFold(4), groups="trial")


def audit_simulated_recordings(seed: int) -> list[Finding]:
    """Run eegfold on simulated recordings, without cleaning, and return the findings."""
    label_level = ("stimulus", "trial", "subject")[seed % 3]
    simulation = eegfold.Simulation(
        4 + seed % 5, trials_per_class=12, classes=2, labels=label_level, seed=seed
    )
    settings = {"cleaning.enabled": False, "explain.importance": False}
    with TemporaryDirectory() as directory:
        manifest = simulation.write(Path(directory))
        results = eegfold.run(
            directory, manifest=manifest, models="lda", jobs=1, settings=settings, progress=False
        )
    return results.findings


def print_alarm_counts(title: str, findings_by_study: Iterable[list[Finding]]) -> None:
    """Print how many studies have a warning or a serious finding of each kind."""
    counts: Counter[tuple[str, str]] = Counter()
    n_studies = 0
    for findings in findings_by_study:
        n_studies += 1
        counts.update(
            {(finding.severity, finding.kind) for finding in findings if finding.severity != "info"}
        )
    print(f"{title}, {n_studies} studies; number with each finding:", flush=True)
    for (severity, kind), count in sorted(counts.items()):
        print(f"  {severity:8} {kind:12} {count}", flush=True)


if __name__ == "__main__":
    os.environ["EEGFOLD_CACHE"] = "off"
    print_alarm_counts("Feature tables", map(audit_feature_table, range(N_TABLES)))
    print_alarm_counts("Simulated recordings", map(audit_simulated_recordings, range(N_SIMULATIONS)))
