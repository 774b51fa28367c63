"""Simulated feature tables with group fingerprints and a class effect of known size."""

import numpy as np
import pandas as pd

from eegfold.containers.windows import Windows, normalize_metadata

CHANNELS = ("F3", "F4", "P3", "P4")
BANDS = ("theta", "alpha", "beta")
FEATURE_NAMES = [f"{channel}_{band}" for channel in CHANNELS for band in BANDS]


def make_feature_table(
    n_subjects=6,
    n_trials=12,
    n_windows=4,
    n_classes=2,
    effect=0.0,
    labels="trial",
    seed=0,
    **fingerprint_scales,
):
    """Simulate a DataFrame with one row per window, and unit-variance noise in each of ``FEATURE_NAMES``.

    Parameters
    ----------
    n_subjects, n_trials, n_windows, n_classes : int
        ``n_trials`` is per subject and ``n_windows`` per trial.
    effect : float
        The difference in ``P3_alpha`` between consecutive classes.
    labels : {"trial", "stimulus", "subject"}
        The identity that determines the label. Only ``"stimulus"`` adds a stimulus column.
    seed : int
    **fingerprint_scales : float
        The standard deviation of the random offset of each ``subject``, ``trial`` and ``stimulus``; 1 by
        default.
    """
    rng = np.random.default_rng(seed)
    subject, trial, window = np.indices((n_subjects, n_trials, n_windows)).reshape(3, -1)
    stimulus_orders = np.array([rng.permutation(n_trials) for _ in range(n_subjects)])
    stimulus = stimulus_orders[subject, trial]
    label = (subject if labels == "subject" else stimulus) % n_classes
    start = (trial * (n_windows + 1) + window).astype(float)
    columns = {"subject": subject, "trial": trial, "start": start, "stop": start + 1}
    group_codes = {"subject": subject, "trial": subject * n_trials + trial}
    if labels == "stimulus":
        columns["stimulus"] = group_codes["stimulus"] = stimulus

    X = rng.normal(size=(len(label), len(FEATURE_NAMES)))
    for identity, codes in group_codes.items():
        fingerprints = rng.normal(size=(codes.max() + 1, len(FEATURE_NAMES)))
        X += fingerprint_scales.get(identity, 1.0) * fingerprints[codes]
    X[:, FEATURE_NAMES.index("P3_alpha")] += effect * label
    features = dict(zip(FEATURE_NAMES, X.T, strict=True))
    return pd.DataFrame(columns).assign(label=[f"class{index}" for index in label], **features)


def make_windows_with_all_identities(seed=0):
    """Simulate 128 windows, with features and signals, that support every protocol."""
    table = make_feature_table(
        n_subjects=4, n_trials=16, n_windows=2, effect=1.0, labels="stimulus", seed=seed
    )
    trial = table["trial"]
    metadata = table.drop(columns=FEATURE_NAMES).assign(
        dataset=table["subject"] // 2,
        session=trial // 8,
        recording=trial // 8,
        block=trial // 4,
        given_fold=trial % 3,
    )
    signals = np.random.default_rng(seed).normal(0, 10, (len(table), len(CHANNELS), 64)).astype(np.float32)
    columns = pd.DataFrame(
        [(name, *name.split("_"), "de") for name in FEATURE_NAMES],
        columns=["name", "channel", "band", "kind"],
    )
    return Windows(
        features=table[FEATURE_NAMES].to_numpy(np.float32),
        rows=normalize_metadata(metadata),
        columns=columns,
        signals=signals,
        channels=CHANNELS,
        sfreq=64.0,
    )
