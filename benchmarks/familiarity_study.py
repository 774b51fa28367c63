"""Write a simulated study of the familiarity paper's size: 120 trials in 37 blocks, or 3,960 windows.

python benchmarks/familiarity_study.py DIRECTORY
eegfold run DIRECTORY --manifest DIRECTORY/manifest.csv --preset familiarity --out results
"""

import sys

import numpy as np
import pandas as pd

import eegfold

TRIAL_AND_BLOCK_COUNTS = {
    "unfamiliar-equation": (39, 12),
    "familiar-equation": (39, 12),
    "unfamiliar-face": (20, 6),
    "familiar-face": (22, 7),
}


def write_study(directory: str) -> None:
    """Write the recording and its manifest. As in the paper's data, the manifest names no subject."""
    manifest_path = eegfold.Simulation(subjects=1, trials_per_class=39, labels="trial").write(directory)
    events = pd.read_csv(manifest_path).drop(columns="subject")
    class_events = []
    for label, (n_trials, n_blocks) in TRIAL_AND_BLOCK_COUNTS.items():
        block_numbers = np.arange(n_trials) * n_blocks // n_trials + 1
        blocks = [f"{label}-{number}" for number in block_numbers]
        class_events.append(events[events["label"] == label].head(n_trials).assign(block=blocks))
    pd.concat(class_events).sort_values("onset").to_csv(manifest_path, index=False)


if __name__ == "__main__":
    write_study(sys.argv[1])
