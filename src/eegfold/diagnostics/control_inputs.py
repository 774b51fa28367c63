"""Variants of the windows for the controls: some channels alone, or all without an artifact."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.windows import Windows, encode_groups
from eegfold.preprocessing.control_signals import is_at_sites
from eegfold.preprocessing.gaze import GAZE_LOWPASS
from eegfold.utils.grouping import combine_codes
from eegfold.utils.matrices import make_row_chunks


def get_feature_channels(windows: Windows) -> pd.Series:
    """Get the channel of each feature, which is an empty string if it has none."""
    return windows.columns["channel"].astype(object).fillna("")


def get_measure_names(windows: Windows) -> pd.Series:
    """Name what each feature measures. Features that differ only in their channel get the same name."""
    kinds, bands = (windows.columns[name].astype(object).fillna("").astype(str) for name in ("kind", "band"))
    return kinds + "/" + bands


def find_features_at(windows: Windows, sites: Sequence[str]) -> NDArray[np.bool_]:
    """Mark the features whose channel, or pair of channels, is among ``sites``."""
    return get_feature_channels(windows).map(lambda channel: is_at_sites(channel, sites)).to_numpy(bool)


def select_features(windows: Windows, mask: NDArray[np.bool_]) -> Windows:
    """Keep the features in ``mask``, and drop the signals."""
    features = np.compress(mask, windows.features, axis=1)
    return replace(
        windows, features=features, columns=windows.columns[mask].reset_index(drop=True), signals=None
    )


def select_sites(windows: Windows, sites: Sequence[str], *, invert: bool = False) -> Windows:
    """Keep the features and the signals of the channels at ``sites`` or, with ``invert``, of the others."""
    selected = select_features(windows, find_features_at(windows, sites) != invert)
    indices = [index for index, name in enumerate(windows.channels) if is_at_sites(name, sites) != invert]
    signals = None if windows.signals is None else windows.signals[:, indices]
    return replace(selected, signals=signals, channels=tuple(windows.channels[index] for index in indices))


def join_channels(first: Windows, second: Windows) -> Windows:
    """Concatenate the channels of two sets of the same windows."""
    signals = None
    if first.signals is not None and second.signals is not None:
        signals = np.concatenate([first.signals, second.signals], axis=1)
    return replace(
        first,
        features=np.hstack([first.features, second.features]),
        columns=pd.concat([first.columns, second.columns], ignore_index=True),
        signals=signals,
        channels=first.channels + second.channels,
    )


def encode_comparison_groups(metadata: pd.DataFrame) -> NDArray[np.int64]:
    """Encode the groups within which classes are compared: subjects if most have several, else all rows."""
    subjects = encode_groups(metadata, "subject")
    n_cells = combine_codes([subjects, metadata["label"].cat.codes.to_numpy()]).max() + 1
    return subjects if n_cells > 1.5 * (subjects.max() + 1) else np.zeros_like(subjects)


def regress_out_features(windows: Windows, artifacts: Windows, *, within_classes: bool) -> Windows:
    """Subtract from each feature its least-squares fit by the artifact features of the same measure.

    Parameters
    ----------
    windows, artifacts : Windows
        The same rows.
    within_classes : bool
        Whether to estimate the slopes within each class. Otherwise an artifact that follows the class closely
        also takes out any class effect that does not come from it.

    Returns
    -------
    Windows
        Without signals.
    """
    groups = encode_comparison_groups(windows.rows)
    measures, artifact_measures = (
        get_measure_names(windows).to_numpy(),
        get_measure_names(artifacts).to_numpy(),
    )
    cells = combine_codes([groups, windows.rows["label"].cat.codes.to_numpy()]) if within_classes else groups
    features = np.array(windows.features)
    for measure in set(measures) & set(artifact_measures):
        regressors = pd.DataFrame(artifacts.features[:, artifact_measures == measure], dtype=float)
        deviations = (regressors - regressors.groupby(cells).transform("mean")).to_numpy()
        mask = measures == measure
        slopes = np.linalg.lstsq(deviations.T @ deviations, deviations.T @ features[:, mask], rcond=1e-8)[0]
        features[:, mask] -= (regressors - regressors.groupby(groups).transform("mean")).to_numpy() @ slopes
    return replace(windows, features=features, signals=None)


def regress_out_signals(windows: Windows, artifacts: Windows) -> Windows:
    """Subtract from each channel its least-squares fit by the artifact signals, in each recording.

    Their slow and fast parts get separate coefficients, so that broadband noise does not dilute the fit of
    eye movements.

    Parameters
    ----------
    windows, artifacts : Windows
        The same rows, with signals.

    Returns
    -------
    Windows
    """
    assert windows.signals is not None
    slow, fast = (filter_signals(artifacts, GAZE_LOWPASS, keep_high=keep_high) for keep_high in (False, True))
    artifacts = join_channels(slow, fast)
    assert artifacts.signals is not None
    signals = np.empty(windows.signals.shape, dtype=np.float32)
    recordings = encode_groups(windows.rows, "recording")
    for indices in pd.Series(recordings).groupby(recordings).indices.values():
        chunks = [indices[chunk] for chunk in make_row_chunks(len(indices), signals[0].size)]
        mean = artifacts.signals[indices].mean(axis=(0, 2), dtype=float)[:, None]
        n_regressors = len(mean)
        gram, products = np.zeros((n_regressors, n_regressors)), np.zeros((n_regressors, len(signals[0])))
        for chunk in chunks:
            # Each window is centred for the fit, as the drift of unfiltered data would dominate it.
            centered = artifacts.signals[chunk].astype(float)
            centered -= centered.mean(axis=2, keepdims=True)
            gram += (centered @ centered.swapaxes(1, 2)).sum(axis=0)
            products += (centered @ windows.signals[chunk].swapaxes(1, 2)).sum(axis=0)
        coefficients = np.linalg.lstsq(gram, products, rcond=1e-8)[0].T
        for chunk in chunks:
            signals[chunk] = windows.signals[chunk] - coefficients @ (artifacts.signals[chunk] - mean)
    return replace(windows, signals=signals)


def filter_signals(windows: Windows, cutoff: float, *, keep_high: bool) -> Windows:
    """Keep only the frequencies above, or only those below, ``cutoff`` Hz in the signal of each window."""
    from scipy.fft import dct, idct

    assert windows.signals is not None
    assert windows.sfreq is not None
    signals = np.empty(windows.signals.shape, dtype=np.float32)
    n_samples = windows.signals.shape[-1]
    is_kept = (np.arange(n_samples) * windows.sfreq / (2 * n_samples) > cutoff) == keep_high
    for chunk in make_row_chunks(len(signals), signals[0].size):
        signals[chunk] = idct(dct(windows.signals[chunk]) * is_kept)
    return replace(windows, signals=signals)
