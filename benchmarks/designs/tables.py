"""Simulated feature tables whose design can suggest a class effect where there is none.

Each function takes a random generator and ``effect``, the distance between the class means in units of the
window noise, and returns a source and the options for ``eegfold.run``.
"""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

N_FEATURES = 24


def draw_offsets(rng, codes, std=1.0):
    """Draw one feature offset per group, and return that of each row."""
    return rng.normal(0, std, (np.max(codes) + 1, N_FEATURES))[codes]


def draw_balanced_labels(rng, n_subjects, n_trials):
    """Draw two equally frequent classes in a random order for each subject."""
    return rng.permuted(np.tile(np.arange(n_trials) % 2, (n_subjects, 1)), axis=1).ravel()


def make_table(rng, offsets, labels, effect, **metadata):
    """Add unit noise to ``offsets``, and the class effect to the first four features."""
    features = offsets + rng.normal(size=(len(labels), N_FEATURES))
    features[:, :4] += effect / 2 * labels[:, None]
    table = pd.DataFrame(features).add_prefix("feature")
    return table.assign(**metadata, label=np.array(["a", "b"])[labels])


def simulate_clean_trials(rng, effect):
    """Randomised trials of 12 subjects, with metadata that is unrelated to the class."""
    subject, trial, _ = np.indices((12, 24, 2)).reshape(3, -1)
    trial_code = subject * 24 + trial
    offsets = draw_offsets(rng, subject, 0.7) + draw_offsets(rng, trial_code, 0.5)
    labels = draw_balanced_labels(rng, 12, 24)[trial_code]
    start = np.arange(len(subject)) % 48 + trial * 2.0
    metadata = {"sex": rng.choice(["f", "m"], 12)[subject], "start": start, "stop": start + 1}
    return make_table(rng, offsets, labels, effect, subject=subject, trial=trial, **metadata), {}


def simulate_clean_groups(rng, effect):
    """25 patients and 25 controls at two sites, with the same proportion at each."""
    subject = np.repeat(np.arange(50), 4)
    site = rng.integers(2, size=50)[subject]
    offsets = draw_offsets(rng, subject, 0.7) + draw_offsets(rng, site, 0.5)
    metadata = {"site": np.array(["east", "west"])[site], "age": rng.integers(20, 70, 50)[subject]}
    return make_table(rng, offsets, subject % 2, 1.5 * effect, subject=subject, trial=subject, **metadata), {}


def simulate_window_counts(rng, effect):
    """Trials have 2 windows in one class and 8 in the other."""
    trial_labels = draw_balanced_labels(rng, 16, 32)
    trial = np.repeat(np.arange(len(trial_labels)), np.where(trial_labels, 8, 2))
    return make_table(rng, 0, trial_labels[trial], effect, subject=trial // 32, trial=trial), {}


def simulate_unequal_alignment(rng, effect):
    """Each subject has a short recording of one class and a long one of the other, and is z-scored."""
    recording = np.repeat(np.arange(60), np.tile([20, 60], 30))
    offsets = draw_offsets(rng, recording // 2) + draw_offsets(rng, recording, 0.7)
    table = make_table(rng, offsets, recording % 2, effect, subject=recording // 2, trial=recording)
    return table, {"calibration": "unlabelled"}


def simulate_rated_stimuli(rng, effect):
    """Labels are thresholded ratings of 24 shared stimuli, whose responses are unrelated to the ratings."""
    subject, stimulus = np.indices((24, 24)).reshape(2, -1)
    ratings = rng.normal(size=24)[stimulus] + rng.normal(0, 0.7, len(subject))
    offsets = draw_offsets(rng, subject, 0.5) + draw_offsets(rng, stimulus)
    labels = (ratings > np.median(ratings)).astype(int)
    table = make_table(rng, offsets, labels, 1.5 * effect, subject=subject, stimulus=stimulus, trial=stimulus)
    return table, {"protocols": "subject-stimulus"}


def simulate_subject_prevalence(rng, effect):
    """A trait shows in a subject's features and sets the subject's class proportion."""
    subject, trial = np.indices((18, 28)).reshape(2, -1)
    trait = rng.normal(size=18)[subject]
    offsets = draw_offsets(rng, subject) + 1.5 * np.outer(trait, np.arange(N_FEATURES) >= 18)
    labels = (trait + rng.normal(size=len(subject)) > 0).astype(int)
    return make_table(rng, offsets, labels, effect, subject=subject, trial=trial), {}


def simulate_two_sites(rng, effect):
    """The features depend on the site. One site has 80% patients, and the other 20%."""
    subject = np.repeat(np.arange(70), 3)
    site = subject // 35
    labels = ((subject % 35 < 28) == site).astype(int)
    offsets = draw_offsets(rng, subject, 0.7) + draw_offsets(rng, site)
    site_names = np.array(["east", "west"])[site]
    return make_table(rng, offsets, labels, 2 * effect, subject=subject, trial=subject, site=site_names), {}


def simulate_age_difference(rng, effect):
    """The features depend on age, and patients are 15 years older than controls."""
    subject = np.repeat(np.arange(60), 3)
    age = np.round(40 + 15 * (np.arange(60) % 2) + rng.normal(0, 10, 60))[subject]
    offsets = draw_offsets(rng, subject, 0.7) + np.outer((age - 48) / 20, rng.normal(size=N_FEATURES))
    return make_table(rng, offsets, subject % 2, effect, subject=subject, trial=subject, age=age), {}


def simulate_few_patients(rng, effect):
    """5 patients and 55 controls."""
    subject = np.repeat(np.arange(60), 3)
    labels = (subject < 5).astype(int)
    return make_table(rng, draw_offsets(rng, subject), labels, effect, subject=subject, trial=subject), {}


def simulate_two_recordings(rng, effect):
    """Each subject has one recording per class, and single recordings are held out."""
    recording = np.repeat(np.arange(40), 6)
    offsets = draw_offsets(rng, recording // 2, 1.5) + draw_offsets(rng, recording, 0.3)
    table = make_table(rng, offsets, recording % 2, effect, subject=recording // 2, trial=recording)
    return table, {"protocols": "trial"}


def simulate_untimed_blocks(rng, effect):
    """One subject's features drift over six alternating blocks of 15 trials, in a table without times."""
    trial = np.arange(90)
    drift = lfilter([1.0], [1, -0.85], rng.normal(size=(90, N_FEATURES)), axis=0)
    table = make_table(rng, drift, trial // 15 % 2, effect, subject=0, trial=trial)
    return table, {"protocols": None}


def simulate_repeated_visits(rng, effect):
    """Each of 18 people has three subject IDs."""
    visit = np.repeat(np.arange(54), 4)
    offsets = draw_offsets(rng, visit // 3, 2.0) + draw_offsets(rng, visit, 0.9)
    return make_table(rng, offsets, visit // 3 % 2, effect, subject=visit, trial=visit), {}


def simulate_run_order(rng, effect):
    """One class is always the first run, and the features depend on the run number."""
    subject, run, _ = np.indices((18, 2, 8)).reshape(3, -1)
    offsets = draw_offsets(rng, subject, 0.5) + draw_offsets(rng, run, 0.3)
    return make_table(rng, offsets, run, effect, subject=subject, trial=run, run=run + 1), {}


def simulate_shared_sequence(rng, effect):
    """All subjects have the same random class sequence, and the features change with the time on task."""
    subject, trial = np.indices((28, 20)).reshape(2, -1)
    trends = np.column_stack([trial / 6, 4 * np.exp(-trial / 4)])
    offsets = draw_offsets(rng, subject, 0.5) + trends @ rng.normal(0, 0.5, (2, N_FEATURES))
    labels = draw_balanced_labels(rng, 1, 20)[trial]
    times = {"start": trial * 6.0, "stop": trial * 6.0 + 4}
    return make_table(rng, offsets, labels, effect, subject=subject, trial=trial, **times), {}


def simulate_stimulus_spelling(rng, effect):
    """Half of the subjects have the stimulus names in upper case."""
    subject, stimulus = np.indices((10, 24)).reshape(2, -1)
    names = pd.Series(stimulus).map("video{}".format)
    names = names.mask(subject % 2 == 1, names.str.upper())
    offsets = draw_offsets(rng, stimulus)
    table = make_table(rng, offsets, stimulus % 2, effect, subject=subject, trial=stimulus, stimulus=names)
    return table, {"protocols": "subject-stimulus"}
