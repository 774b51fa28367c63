"""Measure how much artifact the default cleaning removes, and how much signal it retains.

Usage: EEGFOLD_DATA=DIRECTORY python benchmarks/cleaning_quality.py [--files N] [--seeds N]

DIRECTORY contains eegmmidb/. Without it, only simulated recordings are measured.
"""

import argparse
from dataclasses import replace

import mne
import numpy as np
import pandas as pd
from comparisons.cleaning import convert_to_signal, find_eegmmidb_files, read_eegmmidb, run_cleaning
from threadpoolctl import threadpool_limits

from eegfold.datasets.simulated_sources import CHANNELS
from eegfold.datasets.simulation import CLASS_EFFECTS, Simulation
from eegfold.preprocessing.rejection import find_rejected_intervals

LINEAR_STEPS_ONLY = {"enabled": False, "highpass": 1, "lowpass": 50, "line_noise": 50, "reference": "average"}
"""The default filters and reference. They are applied to the ground truth too, as they only rescale it."""


def measure_retention(raw):
    """Return the fractions of whole trials, and of their 1 s windows, that are not rejected."""
    signal, settings = run_cleaning(convert_to_signal(raw))
    onsets = raw.annotations.onset[raw.annotations.description != "T0"]
    trial_times = onsets[:, None] + [0, 4.1]
    window_times = (onsets[:, None] + np.arange(4)).reshape(-1, 1) + np.array([0, 1])
    intervals = np.rint(np.concatenate([trial_times, window_times]) * signal.sfreq).astype(int)
    is_rejected = find_rejected_intervals(signal, intervals, settings)
    return 1 - is_rejected[: len(onsets)].mean(), 1 - is_rejected[len(onsets) :].mean()


def compute_power_ratio(numerator, denominator):
    """Divide the power of one time series by that of another."""
    return numerator @ numerator / (denominator @ denominator)


def measure_simulation(simulation):
    """Return the fractions of blink power removed and of class effect power retained, by description."""
    signal = simulation.generate_signal(0)
    blinks = signal.data - replace(simulation, blinks=0).generate_signal(0).data
    effect = signal.data - replace(simulation, effect=0).generate_signal(0).data

    def clean_data(data, **settings):
        cleaned_signal, _ = run_cleaning(replace(signal, data=data), **settings)
        return cleaned_signal.data.astype(float)

    cleaned = clean_data(signal.data)
    fp1_blinks = clean_data(blinks, **LINEAR_STEPS_ONLY)[0]
    fp1_error = (cleaned - clean_data(signal.data - blinks, **LINEAR_STEPS_ONLY))[0]
    # Subtracting the result for sign-flipped blinks cancels the EEG, and leaves twice the residual blinks.
    fp1_residual = (cleaned - clean_data(signal.data - 2 * blinks))[0] / 2
    is_blink = np.abs(blinks[0]) > 1
    error_during_blinks = compute_power_ratio(fp1_error[is_blink], fp1_blinks[is_blink])
    fractions = {
        "blink power removed at Fp1": 1 - compute_power_ratio(fp1_residual, fp1_blinks),
        "  counting EEG lost during blinks": 1 - error_during_blinks,
        "  counting EEG lost at any time": 1 - compute_power_ratio(fp1_error, fp1_blinks),
    }

    retained_effect = cleaned - clean_data(signal.data - effect)
    expected_effect = clean_data(effect, **LINEAR_STEPS_ONLY)
    for class_effect in CLASS_EFFECTS.values():
        for name, channel in ((class_effect.band, class_effect.channel), ("ERP", class_effect.erp_channel)):
            index = CHANNELS.index(channel)
            retained, expected = retained_effect[index], expected_effect[index]
            fractions[f"{name} retained at {channel}"] = (retained @ expected / (expected @ expected)) ** 2
    return fractions


def main():
    """Print the measurements."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=3, help="number of eegmmidb recordings")
    parser.add_argument("--seeds", type=int, default=10, help="number of simulated recordings")
    arguments = parser.parse_args()
    mne.set_log_level("error")
    with threadpool_limits(1):
        simulations = [Simulation(seed=100 + seed) for seed in range(arguments.seeds)]
        fractions = pd.DataFrame([measure_simulation(simulation) for simulation in simulations])
        print(f"Simulated recordings, {arguments.seeds} seeds")
        print(fractions.agg(["mean", "min"]).T.round(3).to_string())
        if find_eegmmidb_files():
            retentions = [measure_retention(raw) for raw in read_eegmmidb(arguments.files)]
            trial_fraction, window_fraction = np.mean(retentions, axis=0)
            print(f"eegmmidb: keeps {trial_fraction:.1%} of trials and {window_fraction:.1%} of 1 s windows")


if __name__ == "__main__":
    main()
