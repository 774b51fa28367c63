"""The baseline of whole_run.py: cleaning and the standard pipeline, on MNE, pyRiemann and scikit-learn.

    python benchmarks/plain_script.py DIRECTORY motor|rest PROTOCOLS [EVENTS]

The layout is SUBJECT/FILE with EVENTS, and LABEL/SUBJECT.EXTENSION without. The window-wise protocols use
windows of 1 s. The others use whole trials of at most 10 s, which is faster and more accurate.
"""

import json
import sys
from pathlib import Path

import mne
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from mne_icalabel.iclabel import iclabel_label_components
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace
from scipy.signal import butter, sosfiltfilt
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

BANDS = {"motor": [(8, 32)], "rest": [(1, 4), (4, 8), (8, 13), (13, 30), (30, 45)]}
MAX_SEGMENT_SECONDS = 10


def load_clean_raw(path):
    """Load a recording, filter it, and remove the ICA components that ICLabel classifies as artifacts."""
    raw = mne.io.read_raw(path, preload=True).rename_channels(lambda name: name.strip("."))
    raw.set_montage("colin27_1005", match_case=False).set_eeg_reference()
    broadband_raw = raw.copy().filter(1, 100 if raw.info["sfreq"] > 200 else None)
    # Picard with few components and decim=2 is much faster than the usual extended infomax.
    ica = mne.preprocessing.ICA(
        min(20, len(raw.ch_names) - 1),
        method="picard",
        fit_params={"ortho": False, "extended": True, "tol": 1e-3},
        random_state=0,
    ).fit(broadband_raw, decim=2)
    probabilities = iclabel_label_components(broadband_raw, ica, backend="onnx")
    is_artifact = probabilities[:, 1:4].max(axis=1) > 0.8  # Muscle, eye or heart.
    return ica.apply(raw.filter(1, 50), exclude=np.flatnonzero(is_artifact))


def compute_covariances(path, paradigm, event_names):
    """Return the metadata and the covariances of a recording's windows, and those of its segments."""
    mne.set_log_level("error")
    raw = load_clean_raw(path)
    sfreq, data = int(raw.info["sfreq"]), raw.get_data(units="uV")
    bands = np.array(
        [sosfiltfilt(butter(4, band, "bandpass", fs=sfreq, output="sos"), data) for band in BANDS[paradigm]]
    )
    subject, trials = path.stem, [(0, raw.n_times // sfreq, path.parent.name)]
    if event_names:
        events = [annotation for annotation in raw.annotations if annotation["description"] in event_names]
        duration = int(min(event["duration"] for event in events))
        subject = path.parent.name
        trials = [(round(event["onset"] * sfreq), duration, event["description"]) for event in events]
    outputs = []
    for seconds in (1, min(trials[0][1], MAX_SEGMENT_SECONDS)):
        rows, epochs = [], []
        for onset, duration, label in trials:
            for start in range(onset, onset + (duration - seconds) * sfreq + 1, seconds * sfreq):
                rows.append({"subject": subject, "trial": f"{path}{onset}", "label": label})
                epochs.append(bands[..., start : start + seconds * sfreq])
        covariances = [Covariances("oas").transform(band) for band in np.stack(epochs, axis=1)]
        outputs.append((pd.DataFrame(rows), np.stack(covariances, axis=1)))
    return outputs


def make_splits(rows, protocol):
    """Yield the training and test indices of five stratified folds, per subject for ``within-*``."""
    group = protocol.removeprefix("within-")
    subsets = rows.groupby("subject").indices.values() if group != protocol else [np.arange(len(rows))]
    for indices in subsets:
        groups = None if group == "shuffled" else rows[group].iloc[indices]
        if groups is None:
            splitter = StratifiedKFold(5, shuffle=True, random_state=0)
        else:
            splitter = StratifiedGroupKFold(min(5, groups.nunique()), shuffle=True, random_state=0)
        for train, test in splitter.split(indices, rows["label"].iloc[indices], groups):
            yield indices[train], indices[test]


def fit_and_predict(X, y, train, test):
    """Fit one tangent space per band and a logistic regression, and predict the test rows."""
    indices = np.concatenate([train, test])
    vectors = np.hstack(
        [TangentSpace().fit(band[train]).transform(band[indices]) for band in X.swapaxes(0, 1)]
    )
    classifier = LogisticRegression(class_weight="balanced", max_iter=1000)
    return classifier.fit(vectors[: len(train)], y[train]).predict(vectors[len(train) :])


def main(data_directory, paradigm, protocols, events=""):
    """Print each protocol's balanced accuracy as JSON."""
    parallel = Parallel(n_jobs=-1)
    paths, event_names = sorted(Path(data_directory).glob("*/*")), events.split(",") if events else []
    outputs = parallel(delayed(compute_covariances)(path, paradigm, event_names) for path in paths)
    scores = {}
    for protocol in protocols.split(","):
        tables, arrays = zip(*(output[0 if "shuffled" in protocol else 1] for output in outputs), strict=True)
        rows, X = pd.concat(tables, ignore_index=True), np.concatenate(arrays)
        y, splits = rows["label"].to_numpy(str), list(make_splits(rows, protocol))
        predictions = parallel(delayed(fit_and_predict)(X, y, train, test) for train, test in splits)
        y_true = np.concatenate([y[test] for _, test in splits])
        scores[protocol] = balanced_accuracy_score(y_true, np.concatenate(predictions))
    print(json.dumps(scores))


if __name__ == "__main__":
    main(*sys.argv[1:])
