"""Sampling of time-aligned excerpts for contrastive training."""

import numpy as np
import pandas as pd
import pytest

from eegfold.containers.windows import normalize_metadata
from eegfold.estimators.neural.pair_sampler import PairSampler

SFREQ = 10


def make_sampler(trial_seconds=12, step=1.0, row_filter="start >= 0"):
    """Simulate three subjects and four stimuli. The channels encode the subject, stimulus and trial time."""
    records = [
        (subject, stimulus, stimulus, time, 31.7 * ((stimulus + subject) % 4) + time)
        for subject in range(3)
        for stimulus in range(4)
        for time in np.arange(0, trial_seconds - 0.99, step)
    ]
    metadata = pd.DataFrame(records, columns=["subject", "trial", "stimulus", "time", "start"])
    metadata = metadata.query(row_filter).sample(frac=1, random_state=0)
    signals = np.repeat(metadata[["subject", "stimulus", "time"]].to_numpy()[..., None], SFREQ, axis=2)
    signals[:, 2] = np.rint(signals[:, 2] * SFREQ) + np.arange(SFREQ)
    return PairSampler(signals, normalize_metadata(metadata), SFREQ, excerpt_seconds=5)


def read_batches(sampler, n_epochs=10, max_batches=None):
    rng, trials = np.random.default_rng(0), sampler.group_trials()
    return [
        sampler.read_batch(batch)
        for _ in range(n_epochs)
        for batch in sampler.draw_batches(trials, rng, max_batches)
    ]


@pytest.mark.parametrize("step", [1.0, 0.3])
@pytest.mark.parametrize(
    "row_filter",
    ["start >= 0", "subject != 1 or time < 4.5 or time > 6.1", "subject != stimulus", "time < 2.1"],
)
def test_paired_excerpts_are_contiguous_and_have_the_same_stimulus_and_time(step, row_filter):
    batches = read_batches(make_sampler(step=step, row_filter=row_filter))
    assert len(batches) == 30
    for batch in batches:
        first, second = np.split(batch, 2)
        assert np.array_equal(first[:, 1:], second[:, 1:])
        assert np.ptp(first[:, 0]) == np.ptp(second[:, 0]) == 0
        assert first[0, 0, 0] != second[0, 0, 0]
        assert len(np.unique(first[:, 1])) == len(first)
        assert (np.diff(first[:, 2]) == 1).all()


def test_30_second_trial_has_13_excerpts_as_in_the_papers():
    excerpts = np.concatenate(read_batches(make_sampler(trial_seconds=30)))
    assert excerpts.shape[2] == 5 * SFREQ
    assert np.array_equal(np.unique(excerpts[:, 2, 0]), np.arange(13) * 2 * SFREQ)


def test_short_trials_shorten_excerpts_and_max_batches_limits_an_epoch():
    batches = read_batches(make_sampler(trial_seconds=2), n_epochs=1, max_batches=2)
    assert [batch.shape for batch in batches] == [(8, 3, 20)] * 2


def test_single_validation_subject_is_paired_with_every_other_subject():
    sampler = make_sampler()
    validation_trials = sampler.group_trials(np.flatnonzero(sampler.subject_codes == 2))
    batches = sampler.draw_batches(
        validation_trials, np.random.default_rng(0), None, partners=sampler.group_trials()
    )
    assert sorted(tuple(sampler.read_batch(batch)[[0, -1], 0, 0]) for batch in batches) == [(2, 0), (2, 1)]
