"""Detection of near-duplicate windows with locality-sensitive hashing."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.windows import Windows
from eegfold.diagnostics.exact_duplicates import find_first_equal_rows, find_flat_signal_values
from eegfold.model_selection.groups import GroupIndex
from eegfold.utils.grouping import combine_codes, find_first_indices
from eegfold.utils.matrices import center_groups, make_row_chunks, standardize_groups

_MIN_FEATURES = 8
_MIN_DISTINCT_VALUES = 20
_MIN_WINDOWS = 32
_N_PROJECTED_DIMENSIONS = 32
_BUCKET_SIZE = 64
_MAX_BATCH_BUCKETS = 100
_N_HASH_ROUNDS = 3
_INNER_RANK, _OUTER_RANK = 8, 16
"""The ranks of the neighbours whose distances give the local scale. A window may have up to 7 duplicates."""
_MAX_DISTANCE_RATIO = 0.25
_MAX_CHANCE_PAIRS = 0.01
_MAX_ISOLATED_FRACTION = 0.02
"""If more of the windows than this have a match, isolated matches are reported too."""
_MIN_MATCHED_WINDOWS = 4


def find_search_incompatibility(features: NDArray[np.float32]) -> str | None:
    """Find the reason why a small distance would not indicate a near-duplicate.

    Parameters
    ----------
    features : ndarray of shape (n_windows, n_features)

    Returns
    -------
    str or None
        The reason, or None if :func:`find_near_duplicates` is applicable.
    """
    if features.shape[1] < _MIN_FEATURES or len(features) < _MIN_WINDOWS:
        return f"the search needs {_MIN_FEATURES} features and {_MIN_WINDOWS} windows"
    sample = np.sort(features[:: len(features) // 1000 + 1], axis=0)
    if np.median((np.diff(sample, axis=0) > 0).sum(axis=0)) < _MIN_DISTINCT_VALUES:
        return "the features have too few distinct values"
    return None


def find_near_duplicates(windows: Windows, groups: GroupIndex) -> NDArray[np.int64]:
    """Find pairs of windows that are much closer to each other than to their neighbours, up to a gain.

    Exact duplicates, flat signals, and pairs within one trial or with overlapping times are excluded.

    Parameters
    ----------
    windows : Windows
    groups : GroupIndex
        The identities of ``windows``.

    Returns
    -------
    ndarray of shape (n_pairs, 2)
        The index of the later window and of the earlier window of each pair.
    """
    features = np.asarray(windows.features)
    indices = np.arange(len(features))
    is_searched = find_first_equal_rows(features) == indices
    column_minima = features.min(axis=0)
    for chunk in make_row_chunks(*features.shape):
        is_searched[chunk] &= find_flat_signal_values(features[chunk], column_minima).mean(axis=1) < 0.5
    # Overlapping windows would shrink the local scale, so only the first window of a segment is searched.
    segment_codes = _encode_segments(groups)
    is_searched &= find_first_indices(segment_codes)[segment_codes] == indices

    rng = np.random.default_rng(0)
    pair_arrays = [np.empty((0, 2), dtype=np.int64)]
    for remove_gain in (_remove_window_gain, _remove_recording_gain):
        points, is_valid = remove_gain(windows, groups)
        search_indices = np.flatnonzero(is_searched & is_valid)
        if len(search_indices) >= _MIN_WINDOWS:
            projection = np.linalg.qr(rng.normal(size=(points.shape[1], _N_PROJECTED_DIMENSIONS)))[0]
            points = points @ projection.astype(np.float32)  # Rebinding frees the full-size copy.
            pair_arrays.append(_find_close_pairs(points, search_indices, groups, rng))

    pairs = np.unique(np.sort(np.concatenate(pair_arrays), axis=1)[:, ::-1], axis=0)
    if not len(pairs):
        return pairs
    if len(np.unique(pairs)) <= _MAX_ISOLATED_FRACTION * is_searched.sum():
        pairs = pairs[_find_sustained_matches(pairs, groups[groups.finest_identity], is_searched)]
    return _expand_to_segments(pairs, segment_codes)


def _encode_segments(groups: GroupIndex) -> NDArray[np.int64]:
    """Divide each trial into segments of one window length, and encode where each window starts."""
    trial_codes, timeline = groups[groups.finest_identity], groups.get_timeline()
    durations = timeline.stop - timeline.start
    if not durations.all() or not timeline.has_overlap:
        return groups["window"]
    trial_starts = pd.Series(timeline.start).groupby(trial_codes).transform("min").to_numpy()
    segment_indices = ((timeline.start - trial_starts) / durations + 1e-3).astype(np.int64)
    return combine_codes([trial_codes, segment_indices])


def _expand_to_segments(pairs: NDArray[np.int64], segment_codes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Extend each pair of first windows to all windows at equal offsets in their two segments."""
    members = pd.DataFrame({"segment": segment_codes, "window": np.arange(len(segment_codes))})
    members["offset"] = members.groupby("segment").cumcount()
    later = pd.DataFrame(segment_codes[pairs], columns=["segment", "earlier_segment"]).merge(members)
    matched = later.merge(
        members,
        left_on=["earlier_segment", "offset"],
        right_on=["segment", "offset"],
        suffixes=("_later", "_earlier"),
    )
    return matched[["window_later", "window_earlier"]].to_numpy()


def _find_sustained_matches(
    pairs: NDArray[np.int64], trial_codes: NDArray[np.int64], is_searched: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Mark the pairs whose two trials match in half of their windows, or in several windows.

    A single match is not sufficient, because two artifacts of one electrode are also similar.
    """
    trial_pairs = trial_codes[pairs]
    n_matched = pd.DataFrame(pairs).groupby(combine_codes(trial_pairs.T)).transform("nunique").min(axis=1)
    n_searched = np.bincount(trial_codes, is_searched)[trial_pairs].min(axis=1)
    return n_matched.to_numpy() >= np.minimum(n_searched / 2, _MIN_MATCHED_WINDOWS)


def _remove_window_gain(
    windows: Windows, groups: GroupIndex
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Center and normalize each window, since a gain shifts log features and scales linear ones.

    Returns the standardized points, and a mask of the valid (non-constant) ones.
    """
    # Latencies do not depend on the gain, so they are excluded unless they are at least half of the features.
    is_latency = windows.columns["band"].astype("str").str.endswith("latency", na=False).to_numpy()
    points = np.compress(~is_latency | (is_latency.mean() >= 0.5), windows.features, axis=1)
    points -= points.mean(axis=1, keepdims=True)
    norms = np.sqrt(np.einsum("ij,ij->i", points, points))
    points /= np.where(norms > 0, norms, 1)[:, None]
    return standardize_groups(points), norms > 0


def _remove_recording_gain(
    windows: Windows, groups: GroupIndex
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Standardize each feature within each recording, which removes a gain that differs between features.

    Returns the points, and a mask of those whose recording has enough windows.
    """
    recording_codes = groups["recording"]
    points = standardize_groups(np.array(windows.features), recording_codes)
    return points, np.bincount(recording_codes)[recording_codes] >= _INNER_RANK


def _find_candidate_pairs(
    points: NDArray[np.float32], indices: NDArray[np.int64], rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]]:
    """Hash the points at ``indices`` into buckets with random hyperplanes, and search each bucket in full.

    Returns the candidate pairs, and every point's squared distances to its neighbours of rank
    ``_INNER_RANK`` and ``_OUTER_RANK``.
    """
    bucket_size = min(_BUCKET_SIZE, len(indices))
    n_buckets = -(-len(indices) // bucket_size)
    n_batches = -(-n_buckets // _MAX_BATCH_BUCKETS)
    # The last bucket overlaps the previous one, so that all buckets have the same size.
    bucket_starts = np.minimum(np.arange(n_buckets) * bucket_size, len(indices) - bucket_size)
    bucket_offsets = bucket_starts[:, None] + np.arange(bucket_size)
    bit_values = 2 ** np.arange(n_buckets.bit_length() + 2)
    inner_distances, outer_distances = np.full((2, len(points)), np.inf)
    pair_arrays = []
    for _ in range(_N_HASH_ROUNDS if n_buckets > 1 else 1):
        hash_bits = points @ rng.standard_normal((points.shape[1], len(bit_values)), dtype=np.float32) > 0
        buckets = indices[np.argsort(hash_bits[indices] @ bit_values, kind="stable")][bucket_offsets]
        for members in np.array_split(buckets, n_batches):
            distances = _compute_squared_distances(points[members])
            sorted_distances = np.sort(distances, axis=2)
            inner_distances[members] = np.minimum(
                inner_distances[members], sorted_distances[..., _INNER_RANK]
            )
            outer_distances[members] = np.minimum(
                outer_distances[members], sorted_distances[..., _OUTER_RANK]
            )
            thresholds = _MAX_DISTANCE_RATIO**2 * sorted_distances[..., _OUTER_RANK, None]
            bucket, first, second = np.nonzero(distances < thresholds)
            pairs = np.column_stack([members[bucket, first], members[bucket, second]])
            pair_arrays.append(pairs[first < second])
    return np.concatenate(pair_arrays), inner_distances, outer_distances


def _compute_squared_distances(buckets: NDArray[np.float32]) -> NDArray[np.float32]:
    """Compute the pairwise squared distances in each of (n_buckets, n_points, n_dimensions) buckets."""
    squared_norms = np.einsum("bik,bik->bi", buckets, buckets)
    distances = (-2 * buckets) @ buckets.swapaxes(1, 2)
    distances += squared_norms[:, :, None]
    distances += squared_norms[:, None, :]
    return distances


def _find_close_pairs(
    points: NDArray[np.float32], indices: NDArray[np.int64], groups: GroupIndex, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Find the candidate pairs that are too close for chance, and differ in trial and in time."""
    pairs, inner_distances, outer_distances = _find_candidate_pairs(points, indices, rng)
    first, second = pairs.T

    # In d dimensions, a ball with r times the radius contains r**d times the points. The two neighbour
    # distances estimate d, and d gives the ratio r at which _MAX_CHANCE_PAIRS pairs are expected.
    squared_ratios = np.maximum(outer_distances[indices], 1e-12) / np.maximum(inner_distances[indices], 1e-12)
    log_radius_ratio = np.median(np.log(squared_ratios)) / 2
    intrinsic_dimension = np.log(_OUTER_RANK / _INNER_RANK) / max(log_radius_ratio, 1e-6)
    chance_ratio = (_MAX_CHANCE_PAIRS / (_OUTER_RANK * len(indices))) ** (1 / intrinsic_dimension)
    max_ratio = min(_MAX_DISTANCE_RATIO, chance_ratio)
    local_scales = np.minimum(outer_distances, _compute_within_group_distances(points, groups["recording"]))
    distances = np.sum((points[first] - points[second]) ** 2, axis=1)
    is_close = distances < max_ratio**2 * local_scales[pairs].min(axis=1)

    trial_codes, timeline = groups[groups.finest_identity], groups.get_timeline()
    is_disjoint = (timeline.start[first] >= timeline.stop[second]) | (
        timeline.start[second] >= timeline.stop[first]
    )
    return pairs[is_close & is_disjoint & (trial_codes[first] != trial_codes[second])]


def _compute_within_group_distances(
    points: NDArray[np.float32], group_codes: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Compute the mean squared pairwise distance in each point's group; infinity for a group of one."""
    group_sizes = np.bincount(group_codes)
    centered = points.copy()
    center_groups(centered, group_codes)
    squared_deviations = np.bincount(group_codes, np.einsum("ij,ij->i", centered, centered))
    mean_distances = 2 * squared_deviations / np.maximum(group_sizes - 1, 1)
    return np.where(group_sizes > 1, mean_distances, np.inf)[group_codes]
