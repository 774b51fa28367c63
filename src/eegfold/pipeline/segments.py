"""The steps of a model that decodes segments of trials (``ModelSpec.uses_segments``)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from eegfold.config.study import Study
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows, encode_groups, has_complete_column
from eegfold.features.views.segments import compute_signal_segments, compute_table_segments
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.inner_folds import make_protocol_inner_folds
from eegfold.model_selection.protocols import Protocol
from eegfold.transfer.normalization import normalize_features
from eegfold.transfer.signals import align_signals
from eegfold.transfer.state import ALIGNING_CALIBRATIONS, StreamingState
from eegfold.utils.grouping import find_first_indices

if TYPE_CHECKING:
    from eegfold.estimators.multiview.stacking import TrainingDesign

_MAX_SCORE_VALUES = 2_000_000
_MAX_SHUFFLED_ROWS = 100


def add_signal_segments(
    windows: Windows, study: Study, calibration: str, state: StreamingState | None
) -> Windows:
    """Replace the signals and features by the views of segments.

    Under unsupervised alignment, each session's signals are whitened and its views standardised. The
    parameters are those of ``align_signals``.
    """
    segments = compute_signal_segments(align_signals(windows, study, calibration, state), study)
    if calibration in ALIGNING_CALIBRATIONS:
        rows = windows.rows.iloc[find_first_indices(segments.indices)]
        segments = replace(segments, values=normalize_features(segments.values, rows, calibration, state))
    return replace(windows, features=windows.features[:, :0], signals=None, segments=segments)


def add_table_segments(windows: Windows, study: Study) -> Windows:
    """Replace the features by the views of segments."""
    return replace(windows, features=windows.features[:, :0], segments=compute_table_segments(windows, study))


def limit_segments(study: Study, groups: GroupIndex, splits: Sequence[Split], calibration: str) -> Study:
    """Set ``windows.segment`` to 0 if scores must be causal, or if a split divides a trial."""
    is_causal = study.cleaning.causal or "causal" in (calibration, study.transfer.pooling)
    if is_causal or any(groups.find_shared_rows(groups.finest_identity, split).any() for split in splits):
        return study.model_copy(update={"windows": study.windows.model_copy(update={"segment": 0.0})})
    return study


def expand_to_windows(batches: Iterator[NDArray], rows: NDArray[np.intp]) -> Iterator[NDArray]:
    """Convert scores of shape (n_scores, n_segments, batch_size) to those of windows, in small batches."""
    for scores in batches:
        step = max(_MAX_SCORE_VALUES // (len(scores) * len(rows)), 8)
        for start in range(0, scores.shape[2], step):
            batch = scores[..., start : start + step]
            yield batch.take(rows, axis=1)


def make_training_design(windows: Windows, protocol: Protocol, seed: int) -> TrainingDesign:
    """Select the segments that lie wholly within the training windows, and make their inner folds.

    A segment that also holds a purged or test window would leak it.

    Parameters
    ----------
    windows : Windows
        The training windows, with ``segments``.
    protocol : Protocol
    seed : int

    Returns
    -------
    TrainingDesign
    """
    from eegfold.estimators.multiview.stacking import TrainingDesign

    segments = windows.segments
    assert segments is not None
    indices, window_indices, counts = np.unique(segments.indices, return_index=True, return_counts=True)
    is_complete = counts >= segments.sizes[indices]  # Few-shot calibration repeats windows.
    if is_complete.sum() < 2:
        raise ValueError(
            "fewer than two segments remain after purging; shorten windows.segment or the purge gap"
        )
    window_indices = window_indices[is_complete]
    rows = windows.rows.iloc[window_indices]
    trial_codes = encode_groups(rows, "trial") if has_complete_column(rows, "trial") else np.arange(len(rows))
    splits = make_protocol_inner_folds(rows, protocol, seed)
    if not protocol.held_out and len(rows) > max(int(trial_codes.max()) + 1, _MAX_SHUFFLED_ROWS):
        splits = splits[:1]  # One fold is enough to tune a score that only demonstrates leakage.
    return TrainingDesign(segments.views, counts[is_complete], trial_codes, splits, window_indices)
