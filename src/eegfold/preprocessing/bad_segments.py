"""Detection of intervals without usable EEG: jumps, dropouts and high-amplitude movement artifacts."""

from dataclasses import dataclass, replace

import numpy as np

from eegfold.containers.recording import Intervals, Signal
from eegfold.preprocessing.intervals import (
    convert_intervals_to_mask,
    convert_mask_to_intervals,
    extract_blocks,
    make_blocks,
)

# No physiological source changes a channel this much between two consecutive samples.
_MIN_JUMP_MICROVOLTS = 500.0
_MIN_JUMP_RATIO = 30.0
_JUMP_MARGIN_SECONDS = 0.03
_MIN_DROPOUT_SECONDS = 0.2
# These exceed the largest blinks, which must stay in the data so that ICA can model them.
_MIN_SINGLE_CHANNEL_MICROVOLTS = 1200.0
_MIN_PEAK_TO_PEAK_RATIO = 8.0
_MIN_WIDESPREAD_MICROVOLTS = 300.0
_MIN_WIDESPREAD_FRACTION = 0.75


@dataclass(frozen=True)
class ChannelFaults:
    """The hardware faults of each channel.

    Attributes
    ----------
    jumps : list of ndarray of shape (n_intervals, 2)
        Per channel, the intervals around spikes and steps.
    dropouts : list of ndarray of shape (n_intervals, 2)
        Per channel, the intervals in which the value is constant.
    """

    jumps: list[Intervals]
    dropouts: list[Intervals]

    def collect_intervals(self, channel_indices: list[int]) -> Intervals:
        """Concatenate the jumps and dropouts of the given channels."""
        jumps = [self.jumps[index] for index in channel_indices]
        dropouts = [self.dropouts[index] for index in channel_indices]
        return np.concatenate(jumps + dropouts)


def detect_faults(signal: Signal) -> ChannelFaults:
    """Detect the jumps and dropouts of each channel.

    Parameters
    ----------
    signal : Signal
        Unfiltered, because a filter would smear each fault over the neighbouring samples.

    Returns
    -------
    ChannelFaults
    """
    n_samples = signal.data.shape[1]
    # A difference across a segment boundary is neither a jump nor a dropout.
    difference_intervals = signal.segments - np.array([0, 1], dtype=np.int64)
    is_within_segment = convert_intervals_to_mask(difference_intervals, n_samples)[:-1]
    margin = int(np.ceil(_JUMP_MARGIN_SECONDS * signal.sfreq))
    jumps, dropouts = [], []
    for channel in signal.data:
        differences = np.abs(np.diff(channel))
        constant_runs = convert_mask_to_intervals((differences == 0) & is_within_segment)
        is_dropout = constant_runs[:, 1] - constant_runs[:, 0] >= _MIN_DROPOUT_SECONDS * signal.sfreq
        dropouts.append(constant_runs[is_dropout] + np.array([0, 1]))

        is_jump = (differences > _MIN_JUMP_MICROVOLTS) & is_within_segment
        if is_jump.any():
            is_jump &= differences > _MIN_JUMP_RATIO * np.median(differences)
        padded_jumps = convert_mask_to_intervals(is_jump) + np.array([-margin, margin + 1])
        jumps.append(np.clip(padded_jumps, 0, n_samples))
    return ChannelFaults(jumps, dropouts)


def remove_jumps(signal: Signal, faults: ChannelFaults) -> Signal:
    """Hold each channel constant during its jumps, so that they cause no filter ringing.

    Setting the first difference to zero removes both spikes and lasting steps.

    Parameters
    ----------
    signal : Signal
        It is not modified.
    faults : ChannelFaults
        From `detect_faults`.

    Returns
    -------
    Signal
    """
    if not any(len(jumps) for jumps in faults.jumps):
        return signal
    data = signal.data.copy()
    for channel, jumps in zip(data, faults.jumps, strict=True):
        if len(jumps):
            differences = np.diff(channel.astype(np.float64), prepend=0.0)
            differences[convert_intervals_to_mask(jumps, len(channel))] = 0
            corrected = differences.cumsum()
            channel[:] = corrected + np.median(channel - corrected)
    return replace(signal, data=data)


def detect_movement_artifacts(broadband: Signal, channel_indices: list[int]) -> Intervals:
    """Find the 1 s blocks with an extreme peak-to-peak amplitude in one channel, or a large one in most.

    Parameters
    ----------
    broadband : Signal
        High-pass filtered data.
    channel_indices : list of int
        The channels to test.

    Returns
    -------
    ndarray of shape (n_intervals, 2)
    """
    blocks = make_blocks(broadband)
    amplitudes = np.array(
        [np.ptp(extract_blocks(broadband.data[index], blocks), axis=1) for index in channel_indices]
    )
    is_outlier = amplitudes > _MIN_PEAK_TO_PEAK_RATIO * np.median(amplitudes, axis=1, keepdims=True)
    is_extreme = (is_outlier & (amplitudes > _MIN_SINGLE_CHANNEL_MICROVOLTS)).any(axis=0)
    affected_fraction = (is_outlier & (amplitudes > _MIN_WIDESPREAD_MICROVOLTS)).mean(axis=0)
    return blocks[is_extreme | (affected_fraction > _MIN_WIDESPREAD_FRACTION)]
