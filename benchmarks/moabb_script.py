"""The baseline of riemann.py: MOABB's cross-subject evaluation of tangent space and logistic regression.

python benchmarks/moabb_script.py DIRECTORY RESULT_DIRECTORY

DIRECTORY holds PhysioNet's left and right fist runs as SUBJECT/*.edf. The mean score is printed.
"""

import os
import sys
from pathlib import Path

import mne
from moabb.datasets.base import BaseDataset
from moabb.evaluations import CrossSubjectEvaluation
from moabb.paradigms import LeftRightImagery
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline


class LocalImagery(BaseDataset):
    """The recordings in ``directory``, which MOABB would otherwise download."""

    def __init__(self, directory):
        self.directories = sorted(Path(directory).glob("S*"))
        subjects = list(range(1, len(self.directories) + 1))
        events = {"left_hand": 1, "right_hand": 2}
        super().__init__(subjects, 1, events, code="LocalImagery", interval=[0, 4], paradigm="imagery")

    def data_path(self, subject, path=None, force_update=False, update_path=None, verbose=None):
        """List the files of ``subject``."""
        return sorted(self.directories[subject - 1].glob("*.edf"))

    def _get_single_subject_data(self, subject):
        """Read the runs of ``subject``. Every MOABB dataset implements this abstract method."""
        runs = {}
        for index, path in enumerate(self.data_path(subject)):
            raw = mne.io.read_raw_edf(path, preload=True, verbose="error")
            raw.annotations.rename({"T1": "left_hand", "T2": "right_hand"})
            runs[str(index)] = raw
        return {"0": runs}


def main(data_directory, result_directory):
    """Evaluate with one fold per subject on all cores."""
    os.environ["MNE_DATA"] = result_directory
    mne.set_log_level("error")
    evaluation = CrossSubjectEvaluation(
        paradigm=LeftRightImagery(scorer="balanced_accuracy"),
        datasets=[LocalImagery(data_directory)],
        overwrite=True,
        hdf5_path=result_directory,
        n_jobs=-1,
    )
    pipeline = make_pipeline(Covariances("oas"), TangentSpace(), LogisticRegression(max_iter=1000))
    print(evaluation.process({"tangent space": pipeline})["score"].mean())


if __name__ == "__main__":
    main(*sys.argv[1:])
