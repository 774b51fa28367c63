"""Simulated feature tables without leakage or confounds, to which the audit's tests add them."""

import numpy as np
import pandas as pd

import eegfold

CHANNELS = ("Fp1", "Fp2", "C3", "C4", "P3", "P4")
BANDS = ("theta", "alpha", "beta", "gamma")


def make_table(
    n_subjects=6, n_trials=24, n_windows=4, effect=1.0, fingerprint_scale=1.0, seed=0, labels=None, step=1.0
):
    """Simulate 1 s windows, ``step`` seconds apart, of two classes that differ at P3.

    The classes are in random order, unless the function ``labels(subject, trial)`` assigns them.
    """
    rng = np.random.default_rng(seed)
    subject, trial, window = np.indices((n_subjects, n_trials, n_windows)).reshape(3, -1)
    random_labels = rng.permuted(np.tile(np.arange(n_trials) % 2, (n_subjects, 1)), axis=1)
    class_codes = labels(subject, trial) if labels else random_labels[subject, trial]
    names = [f"{channel}_{band}" for channel in CHANNELS for band in BANDS]
    values = 2 + rng.normal(size=(len(subject), len(names)))
    values += fingerprint_scale * rng.normal(size=(n_subjects, len(names)))[subject]
    values += 0.7 * fingerprint_scale * rng.normal(size=(n_subjects, n_trials, len(names)))[subject, trial]
    start = 10.0 * trial + step * window
    metadata = pd.DataFrame(
        {"subject": subject, "recording": subject, "trial": trial, "start": start, "stop": start + 1}
    )
    metadata["label"] = np.array(["a", "b"])[class_codes.astype(int)]
    return add_class_effect(metadata.join(pd.DataFrame(values, columns=names)), "P3_", effect)


def get_feature_names(table):
    return [name for name in table if "_" in name]


def add_class_effect(table, substring, effect):
    """Add ``effect`` to class b in the features whose name contains ``substring``."""
    names = [name for name in get_feature_names(table) if substring in name]
    return table.assign(**{name: table[name] + effect * (table["label"] == "b") for name in names})


def audit_by_subject(table, **options):
    """Audit the leave-one-subject-out splits of ``table``."""
    return eegfold.audit(table, table["subject"].to_numpy(), **options)


def load_windows(table):
    return eegfold.load(table, progress=False)


def join_messages(findings, kind, severity=None):
    """Join the messages of the findings with this ``kind`` and, if given, this ``severity``."""
    return " ".join(
        finding.message
        for finding in findings
        if finding.kind == kind and severity in (None, finding.severity)
    )
