"""Feature tables of simulated learners, with subject, item, trial and window variance."""

import numpy as np
import pandas as pd

_N_FEATURES = 20


def make_learner_table(
    effect,
    seed,
    *,
    n_subjects=12,
    n_items=40,
    n_windows=4,
    n_classes=2,
    personal_effect=0.0,
    is_diagnosis=False,
):
    """Simulate subjects who each see every item once. Each seed gives new subjects and items.

    ``effect`` is the distance between two classes in standard deviations of a trial, and varies by 25%
    between subjects. ``personal_effect`` is a further distance, in a direction of the subject's own. With
    ``is_diagnosis`` the class belongs to the subject, and otherwise to the item.
    """
    rng = np.random.default_rng(seed)
    subjects = np.arange(n_subjects).repeat(n_items)
    items = np.concatenate([rng.permutation(n_items) for _ in range(n_subjects)])
    labels = (subjects if is_diagnosis else items) % n_classes
    features = rng.normal(0, 0.7, (len(items), _N_FEATURES))
    features += rng.normal(0, 0.5, (n_subjects, _N_FEATURES))[subjects]
    features += rng.normal(0, 0.2, (n_items, _N_FEATURES))[items]
    features[np.arange(len(items)), labels] += effect / 2**0.5 * rng.normal(1, 0.25, n_subjects)[subjects]
    patterns = rng.normal(0, (2 * _N_FEATURES) ** -0.5, (n_subjects, n_classes, _N_FEATURES))
    features += personal_effect * patterns[subjects, labels]
    features = features.repeat(n_windows, axis=0) + rng.normal(size=(len(items) * n_windows, _N_FEATURES))
    trials = {
        "subject": [f"s{seed}-{subject}" for subject in subjects],
        "trial": np.arange(len(items)),
        "stimulus": [f"i{seed}-{item}" for item in items],
        "label": [f"c{label}" for label in labels],
    }
    metadata = pd.DataFrame({name: np.repeat(values, n_windows) for name, values in trials.items()})
    return metadata.join(pd.DataFrame(features).add_prefix("feature_"))
