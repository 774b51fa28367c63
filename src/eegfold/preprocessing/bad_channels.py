"""Detection and interpolation of bad channels."""

import re
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.quality import BadChannel, BadChannelAction, BadChannelReason
from eegfold.containers.recording import Intervals, Signal
from eegfold.preprocessing.bad_segments import ChannelFaults
from eegfold.preprocessing.intervals import (
    convert_intervals_to_mask,
    extract_blocks,
    find_overlaps,
    make_blocks,
)
from eegfold.utils.channels import get_standard_positions, is_socket_montage

MIN_CHANNELS = 8
"""With fewer channels, neither the median amplitude nor the average reference is representative."""
_MIN_SPLINE_CHANNELS = 6
_MAX_BAD_BLOCK_FRACTION = 0.25
"""Up to this fraction of bad blocks, the channel is kept and the affected intervals are dropped."""
# Amplitudes relative to the median channel.
_FLAT_AMPLITUDE_RATIO = 0.02
_HIGH_AMPLITUDE_RATIO = 3.0
_EXTREME_AMPLITUDE_RATIO = 12.0
_MIN_NEIGHBOR_CORRELATION = 0.5
_MAX_REFERENCE_MICROVOLTS = 1.0
"""An integer format such as EDF stores 0 as the nearest level of its scale."""
_REFERENCE_NAME_PATTERN = re.compile(
    r"(Fp|AF|F|FC|C|CP|P|N)z|[AM][12]|TP(9|10)|E(33|65|129|257)|.*(ref|nose).*", re.IGNORECASE
)
"""The customary sites of the recording reference. EGI's nets number it after their last channel."""


def get_channel_positions(signal: Signal) -> NDArray[np.float64]:
    """Get the electrode positions from the file or from the template, whichever locates more channels.

    Parameters
    ----------
    signal : Signal

    Returns
    -------
    ndarray of shape (n_channels, 3)
        In metres; NaN where unknown.
    """
    template_positions = get_standard_positions(signal.channels)
    if is_socket_montage(signal.channels):
        template_positions = np.full_like(template_positions, np.nan)
    if signal.positions is None:
        return template_positions
    file_positions = np.where(signal.positions.any(axis=1, keepdims=True), signal.positions, np.nan)
    n_file_positions = len(np.unique(file_positions[np.isfinite(file_positions).all(axis=1)], axis=0))
    n_template_positions = np.isfinite(template_positions).all(axis=1).sum()
    return file_positions if n_file_positions >= n_template_positions else template_positions


def find_reference_channel(signal: Signal) -> int | None:
    """Find the recording reference, if it is stored as a channel of zeros.

    A disconnected electrode can be stored as zeros too, so only a customary reference site counts.

    Parameters
    ----------
    signal : Signal
        Unfiltered.

    Returns
    -------
    int or None
        The index of the only such channel, among at least `MIN_CHANNELS` channels.
    """
    indices = [
        index
        for index, name in enumerate(signal.channels)
        if _REFERENCE_NAME_PATTERN.fullmatch(name)
        and name not in signal.bad_channels
        and signal.data.size
        and np.ptp(signal.data[index]) == 0
        and abs(signal.data[index, 0]) <= _MAX_REFERENCE_MICROVOLTS
    ]
    return indices[0] if len(indices) == 1 and len(signal.channels) >= MIN_CHANNELS else None


def detect_faulty_channels(signal: Signal, faults: ChannelFaults) -> dict[int, BadChannelReason]:
    """Find the channels that have dropouts or jumps in more than a quarter of the 1 s blocks.

    Blocks in which most channels have a fault are not counted.

    Parameters
    ----------
    signal : Signal
    faults : ChannelFaults
        From ``detect_faults``.

    Returns
    -------
    dict of int to {"flat", "spikes"}
        The reason, by channel index.
    """
    blocks, n_samples = make_blocks(signal), signal.data.shape[1]

    def find_affected_blocks(intervals: Intervals) -> NDArray[np.bool_]:
        return find_overlaps(blocks, convert_intervals_to_mask(intervals, n_samples))

    has_dropout = np.array([find_affected_blocks(intervals) for intervals in faults.dropouts])
    has_fault = has_dropout | np.array([find_affected_blocks(intervals) for intervals in faults.jumps])
    is_counted = has_fault.mean(axis=0) <= 0.5
    n_dropout_blocks = has_dropout[:, is_counted].sum(axis=1)
    n_faulty_blocks = has_fault[:, is_counted].sum(axis=1)
    return {
        int(index): "flat" if 2 * n_dropout_blocks[index] >= n_faulty_blocks[index] else "spikes"
        for index in np.flatnonzero(n_faulty_blocks > _MAX_BAD_BLOCK_FRACTION * is_counted.sum())
    }


def detect_outlier_channels(
    broadband: Signal, channel_indices: list[int], *, detects_noise: bool
) -> dict[int, BadChannelReason]:
    """Find the channels whose amplitude is very low, or high and uncorrelated with every other channel.

    Amplitude alone would flag the channels that record blinks or alpha, but those correlate with a
    neighbour.

    Parameters
    ----------
    broadband : Signal
        High-pass filtered data.
    channel_indices : list of int
        The channels to compare.
    detects_noise : bool
        If False, only flat channels are detected.

    Returns
    -------
    dict of int to {"flat", "noisy"}
        The reason, by channel index.
    """
    blocks = extract_blocks(broadband.data, make_blocks(broadband, max_blocks=120))
    blocks = blocks[channel_indices].swapaxes(0, 1)
    blocks -= blocks.mean(axis=2, keepdims=True)
    inner_products = blocks @ blocks.swapaxes(1, 2)
    norms = np.sqrt(np.einsum("bcc->bc", inner_products)) + 1e-9
    median_norms = np.median(norms, axis=0)
    is_flat = median_norms < _FLAT_AMPLITUDE_RATIO * np.median(median_norms)
    reasons: dict[int, BadChannelReason] = {channel_indices[i]: "flat" for i in np.flatnonzero(is_flat)}
    if not detects_noise:
        return reasons

    correlations = np.abs(inner_products) / norms[:, :, None] / norms[:, None, :]
    max_correlations = (correlations - np.eye(len(channel_indices))).max(axis=2)
    amplitude_ratios = norms / np.median(norms, axis=1, keepdims=True)
    is_bad_block = (amplitude_ratios > _HIGH_AMPLITUDE_RATIO) & (max_correlations < _MIN_NEIGHBOR_CORRELATION)
    is_bad_block |= amplitude_ratios > _EXTREME_AMPLITUDE_RATIO
    for index in np.flatnonzero(is_bad_block.mean(axis=0) > _MAX_BAD_BLOCK_FRACTION):
        reasons[channel_indices[index]] = "noisy"
    return reasons


def make_interpolation_matrix(
    signal: Signal, bad_indices: Collection[int]
) -> tuple[NDArray[np.float64], dict[int, int]]:
    """Make the matrix that replaces bad channels by spherical spline interpolation of the good ones.

    A bad channel that cannot be interpolated becomes a copy of the nearest good channel. If it were left
    unchanged, a model could identify the recording by it; and the mean of the other channels would become
    zero under an average reference.

    Parameters
    ----------
    signal : Signal
        Only its channel names and positions are used.
    bad_indices : collection of int
        The bad channels.

    Returns
    -------
    matrix : ndarray of shape (n_channels, n_channels)
        To be multiplied with the data from the left.
    copy_sources : dict of int to int
        For each bad channel that is copied and not interpolated, the index of the source channel.
    """
    n_channels = len(signal.channels)
    matrix, positions = np.eye(n_channels), get_channel_positions(signal)
    is_good = np.array([index not in bad_indices for index in range(n_channels)])
    has_position = np.isfinite(positions.sum(axis=1))
    can_interpolate = (is_good & has_position).sum() >= _MIN_SPLINE_CHANNELS
    if can_interpolate and (has_position & ~is_good).any():
        spline_matrix = _make_spline_matrix(positions[has_position], ~is_good[has_position])
        matrix[np.ix_(has_position, has_position)] = spline_matrix

    good_indices = np.flatnonzero(is_good)
    copy_sources = {}
    for index in bad_indices:
        if can_interpolate and has_position[index]:
            continue
        distances = np.linalg.norm(positions[good_indices] - positions[index], axis=1)
        # Where distances are unknown or equal, the channel order decides.
        order = np.lexsort([np.abs(good_indices - index), np.nan_to_num(distances, nan=np.inf)])
        copy_sources[index] = int(good_indices[order[0]])
        matrix[index] = matrix[copy_sources[index]]
    return matrix, copy_sources


def list_bad_channels(
    signal: Signal,
    reasons: dict[int, BadChannelReason],
    replaced_indices: Collection[int],
    copy_sources: dict[int, int],
    reference_index: int | None,
) -> list[BadChannel]:
    """List the bad channels for the quality record. A constant one is listed even if it was not detected.

    Parameters
    ----------
    signal : Signal
        Unfiltered.
    reasons : dict of int to str
        Why each bad channel is bad.
    replaced_indices : collection of int
        Those that are interpolated or copied.
    copy_sources : dict of int to int
        From `make_interpolation_matrix`.
    reference_index : int or None
        From `find_reference_channel`.

    Returns
    -------
    list of BadChannel
    """
    channels = []
    for index, name in enumerate(signal.channels):
        if index in reasons or (index != reference_index and np.ptp(signal.data[index]) == 0):
            action: BadChannelAction = "interpolated" if index in replaced_indices else "unchanged"
            source_channel = None
            if index in copy_sources:
                action, source_channel = "copied", signal.channels[copy_sources[index]]
            reason = reasons.get(index, "flat")
            channels.append(
                BadChannel(name=name, reason=reason, action=action, source_channel=source_channel)
            )
    return channels


def _make_spline_matrix(positions: NDArray[np.float64], is_bad: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Obtain MNE's interpolation as a matrix, by applying it to the identity matrix."""
    import mne

    names = [str(index) for index in range(len(positions))]
    raw = mne.io.RawArray(np.eye(len(names)), mne.create_info(names, 1.0, "eeg"), verbose="error")
    montage = mne.channels.make_dig_montage(dict(zip(names, positions, strict=True)), coord_frame="head")
    raw.set_montage(montage, verbose="error")
    raw.info["bads"] = [names[index] for index in np.flatnonzero(is_bad)]
    return raw.interpolate_bads(origin="auto", verbose="error").get_data()
