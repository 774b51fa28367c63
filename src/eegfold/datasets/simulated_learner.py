"""The simulated familiarity experiment, with a new learner to assess."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from eegfold.datasets.simulation import Simulation


def write_learner_experiment(simulation: Simulation, directory: Path) -> None:
    """Write ``simulation`` to ``training``, and one further subject who saw other items to ``learner``.

    The learner's manifest gives each item a name and a ``domain``, but no label. The true classes are the
    annotations of the recording.

    Parameters
    ----------
    simulation : Simulation
        With four classes.
    directory : Path
        The parent of both directories.
    """
    simulation.write(directory / "training")
    manifest_path = replace(simulation, subjects=1, seed=simulation.seed + 1).write(directory / "learner")
    trials = pd.read_csv(manifest_path)
    domains = trials["label"].str.rpartition("-")[2]
    numbers = trials["stimulus"].groupby(domains).rank().astype(int).astype(str)
    trials = trials.assign(subject="new learner", domain=domains + "s", stimulus=domains + " " + numbers)
    trials.drop(columns="label").to_csv(manifest_path, index=False)
