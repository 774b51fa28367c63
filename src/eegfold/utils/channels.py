"""Electrode names and positions in the 10-05 system."""

import re
from collections.abc import Collection, Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

_MAX_CACHED_NAMES = 4096
"""The recordings of a study repeat the same channel names."""
_LEGACY_NAMES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}
_NON_EEG_PATTERN = re.compile(
    r"eog|ecg|ekg|emg|aux|gsr|ppg|spo2|sao2|pleth|accel|gyro|count|status|trig|marker|batt|photic|timestamp"
    r"|(?<![a-z])(resp|temp|pulse|heart|ergo|stim|event|annot|analog|digital|sample|packet|package|time"
    r"|index|misc|motion|quat|imped|interpolated|snore|airflow|thor|abdo|chest|chin|oxi|eye|audio|photo)"
    r"|(?<![a-z])(acc[xyz]?|mag[xyz]|eda|bvp|sti|dig|dc|erg|loc|roc|hr|ibi|cq|eq|hsi|plet|other)(?![a-z])"
    r"|^trg|^(l|r|left|right)[\s_-]?leg|^leg[\s_/-]?(l|r|left|right|\d)(?![a-z])"
    r"|^exg\d$"  # BioSemi's external electrodes; OpenBCI's "EXG Channel 1" is EEG
)
_EOG_PATTERN = re.compile(
    r"eog|(?<![a-z])([hv]eo[lrud]?|[lr]oc|[lis]o[12z])(?![a-z])"
    r"|^(l|r|left|right)[\s_-]?eye$|^eye[\s_-]?(l|r|left|right)$"
)
_REFERENCE_SUFFIX_PATTERN = re.compile(
    r"[\s_:/-]+\(?(v?ref\d?|le|re|lm|avg?|ar|car|cms|gnd|org|[am]12|[am][12]([+/]?[am][12])?)\)?$"
    r"|(?<=[\dz])([am][12]|\(ref\))$"
)
# MNE appends a running number to names that a file repeats.
_RUNNING_NUMBER_PATTERN = re.compile(r"-\d\d?$")
# Consecutive names that occur in a numbered series, but not in the 10-05 system.
_SOCKET_PAIRS = (("A3", "A4"), ("C7", "C8"), ("O3", "O4"), ("F13", "F14"), ("P13", "P14"), ("T13", "T14"))
# The 10-05 naming scheme covers more electrodes than the template, such as T1, FT11 and Neuroscan's CB1.
_ELECTRODE_PATTERN = re.compile(
    r"(n|fp|af[pf]?|f|ff[ct]|f[ct]|fcc|ftt|[ct]|ccp|ttp|[ct]pp?|p|ppo|poo?|oi?|i|cb)(z|([1-9]|1[0-2])h?)"
)


@cache
def _load_standard_positions() -> dict[str, NDArray[np.float64]]:
    """Load the position of each 10-05 site, in metres in MNE's head coordinate frame."""
    from mne.channels import compute_native_head_t, make_standard_montage

    montage = make_standard_montage("colin27_1005")
    montage.apply_trans(compute_native_head_t(montage))
    return dict(montage.get_positions()["ch_pos"])


@cache
def _index_sites_by_lowercase() -> dict[str, str]:
    return {name.lower(): name for name in _load_standard_positions()}


def _strip_affixes(name: str) -> str:
    """Convert ``name`` to lower case, and remove its type prefix, its running number and its padding."""
    return _RUNNING_NUMBER_PATTERN.sub("", re.sub(r"^eeg[\s._:-]*", "", name.strip().lower())).strip(". ")


def _look_up_site(lowercase_name: str) -> str | None:
    name = lowercase_name.strip(". ")
    return _index_sites_by_lowercase().get(_LEGACY_NAMES.get(name, name))


@lru_cache(maxsize=_MAX_CACHED_NAMES)
def find_standard_name(name: str) -> str | None:
    """Find the 10-05 site that a channel name denotes.

    Parameters
    ----------
    name : str
        A channel name as recorded, such as ``EEG T3-REF``.

    Returns
    -------
    str or None
        The site, such as ``T7``, or None if the name denotes none. A derivation such as ``F7-T7`` denotes
        none, but ``C3-M2`` denotes ``C3``, because an ear or mastoid is a reference.
    """
    return _look_up_site(_REFERENCE_SUFFIX_PATTERN.sub("", _strip_affixes(name)))


def split_reference(name: str) -> tuple[str, str] | None:
    """Split a name such as ``EEG Fp1-CPz`` into its site and a suffix that is not a usual reference.

    Parameters
    ----------
    name : str

    Returns
    -------
    tuple of (str, str) or None
        The 10-05 site, and the suffix in lower case. None if ``name`` has another form.
    """
    match = re.fullmatch(r"([a-z0-9.]+)\s*[-–:_/]\s*(?:eeg )?([a-z0-9]+)", _strip_affixes(name))
    if match is None or find_standard_name(name):
        return None
    site = _look_up_site(match[1])
    return (site, match[2]) if site else None


@lru_cache(maxsize=_MAX_CACHED_NAMES)
def find_electrode_pair(name: str) -> str | None:
    """Normalize a name that consists of two electrodes, such as ``T4-A2``. Any other name gives None."""
    parts = re.split(r"\s*[-–:_/]\s*(?:eeg )?", _strip_affixes(name))
    if len(parts) != 2 or not all(map(is_scalp_electrode, parts)):
        return None
    return "-".join(_look_up_site(part) or part.upper() for part in parts)


def is_derivation(name: str) -> bool:
    """Return whether ``name`` denotes the difference of two scalp electrodes, such as ``F7-T7``."""
    return find_standard_name(name) is None and find_electrode_pair(name) is not None


def is_bipolar_montage(channels: Sequence[str]) -> bool:
    """Return whether the normalized ``channels`` include derivations, and so have no common reference."""
    return any(map(is_derivation, channels))


def is_scalp_electrode(name: str) -> bool:
    """Return whether ``name`` is a 10-05 site, or follows that naming scheme without a template position."""
    stripped = _REFERENCE_SUFFIX_PATTERN.sub("", _strip_affixes(name))
    return bool(_look_up_site(stripped) or _ELECTRODE_PATTERN.fullmatch(stripped))


def is_ear_electrode(name: str) -> bool:
    """Return whether ``name`` denotes an earlobe or a mastoid."""
    return find_standard_name(name) in ("A1", "A2", "M1", "M2")


def is_socket_montage(channels: Collection[str]) -> bool:
    """Return whether the names number an amplifier's sockets, as in A1 to D32, so that C3 is not a site."""
    return any(first in channels and second in channels for first, second in _SOCKET_PAIRS)


@lru_cache(maxsize=_MAX_CACHED_NAMES)
def normalize_channel_name(name: str) -> str:
    """Return the site or derivation that ``name`` denotes, or else ``name`` without its reference suffix."""
    stripped = re.sub(r"-(ref|le|avg|car)$", "", name.strip(". "), flags=re.IGNORECASE)
    return find_standard_name(name) or find_electrode_pair(name) or stripped


def find_channel_index(name: str, channels: Sequence[str]) -> int | None:
    """Find a channel by its exact name, then ignoring case, then by its normalized name.

    Parameters
    ----------
    name : str
        The name as the user typed it.
    channels : sequence of str
        Normalized channel names.

    Returns
    -------
    int or None
        The index in ``channels``, or None if there is no match.
    """
    exact_indices = {channel: index for index, channel in enumerate(channels)}
    indices = {channel.lower(): index for channel, index in exact_indices.items()} | exact_indices
    index = indices.get(name, indices.get(name.lower()))
    return indices.get(normalize_channel_name(name)) if index is None else index


def is_non_eeg_channel(name: str) -> bool:
    """Return whether ``name`` denotes another sensor, such as EOG, ECG, AUX, a counter or motion."""
    is_other_sensor = bool(_NON_EEG_PATTERN.search(name.strip().lower())) or is_eog_channel(name)
    return is_other_sensor and find_standard_name(name) is None


def is_eog_channel(name: str) -> bool:
    """Return whether ``name`` denotes an ocular electrode, such as ``VEOG``, ``HEO``, ``LOC`` or ``IO1``."""
    return bool(_EOG_PATTERN.search(name.strip().lower()))


def is_aasm_eog_channel(name: str) -> bool:
    """Return whether ``name`` is E1 or E2 with any reference. Among 10-05 sites, these are sleep EOG."""
    return bool(re.fullmatch(r"e[12]([-_: ].*|[am][12])?", _strip_affixes(name)))


def get_standard_positions(channels: Sequence[str]) -> NDArray[np.float64]:
    """Look up the template position of each channel.

    Parameters
    ----------
    channels : sequence of str
        Normalized channel names.

    Returns
    -------
    ndarray of shape (n_channels, 3)
        In metres in MNE's head coordinate frame; NaN for a name that is not a 10-05 site.
    """
    positions = {} if is_socket_montage(channels) else _load_standard_positions()
    return np.array([positions.get(name, np.full(3, np.nan)) for name in channels]).reshape(-1, 3)
