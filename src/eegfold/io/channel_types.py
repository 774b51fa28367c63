"""The decision which stored channels are EEG and which are EOG, for every format.

Channels are matched by name, never by position. Type prefixes, reference suffixes, dots and letter case
are ignored, so ``EEG Fp1-REF``, ``fp1-le`` and ``Fp1.`` are all Fp1. T3, T4, T5 and T6 are T7, T8, P7 and
P8. A finding names the channels that are not read as EEG.

- EOG is known by its type, or by a name such as ``VEOG``, ``HEO``, ``LOC``, ``LO1`` and, among 10-05
  sites, ``E1-M2``. Cleaning uses it, and features never do.
- ECG, EMG, AUX, counters, motion sensors and triggers are not EEG.
- Nor, with a warning, is an unknown name such as ``X1`` or ``Flow`` among 10-05 sites or channels named
  ``EEG``, or a name without a number in a numbered cap.
- A montage with its own names, such as ``E1`` to ``E128`` or ``A1`` to ``D32``, is EEG, also if some EGI
  electrodes have 10-05 names. BioSemi's socket ``C3`` is not taken for the site.
- ``C3-M2``, ``C3-A2``, and ``C3-CPz`` if all sites have that reference, are the site ``C3``. Two channels
  of one site, such as ``Fp1-A1`` and ``Fp1-A2``, are a validation issue.
- Derivations such as ``FP1-F7`` or ``F7-T7`` are a bipolar montage. They keep their names, and a repeated
  one is read once. They are filtered and checked for bad segments, but get no average reference, ICA,
  noisy channel detection or interpolation, and gaze is only removed with EOG.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eegfold.config.source import SourceSettings
from eegfold.io.channels import make_channel_key, normalize_channel_names
from eegfold.utils.channels import (
    is_aasm_eog_channel,
    is_derivation,
    is_ear_electrode,
    is_eog_channel,
    is_non_eeg_channel,
    is_scalp_electrode,
    is_socket_montage,
)

_REFERENCE_CHANNEL_PATTERN = re.compile(r"v?ref|vertex.*", re.IGNORECASE)
_UNNAMED_EEG_PATTERN = re.compile(r"eeg(-\d+| ?\d| ?\(sec\))?", re.IGNORECASE)
"""EEG without a site. MNE appends ``-0`` to repeated names. Clinical ``EEG 26`` is a spare input."""
_MIN_SERIES_LENGTH = 3
_MIN_CAP_CHANNELS = 16
"""From this many numbered channels, they are a whole cap, so a channel without a number is another sensor."""


@dataclass(frozen=True)
class ChannelSelection:
    """The EEG and EOG channels among the stored ones.

    Attributes
    ----------
    eeg_indices, eog_indices : list of int
        Increasing indices into the stored channels.
    eeg_names : tuple of str
        Normalized, but not yet renamed.
    eog_names : tuple of str
    excluded_types : dict of str to str
        The type of every channel that is not EEG, by its stored name: ``eog``, ``stim``, ``misc`` (another
        sensor), ``duplicate`` (a repeated derivation) or ``unknown`` (a name that does not fit the montage).
    """

    eeg_indices: list[int]
    eog_indices: list[int]
    eeg_names: tuple[str, ...]
    eog_names: tuple[str, ...]
    excluded_types: dict[str, str]


def select_channels(
    names: Sequence[str], settings: SourceSettings, declared_types: Sequence[str] | None = None
) -> ChannelSelection:
    """Determine the type of each channel from the settings, or else from its declared type and its name.

    Parameters
    ----------
    names : sequence of str
        The stored names of all channels of one recording.
    settings : SourceSettings
        ``channel_types``, ``rename`` and ``channels`` override the file.
    declared_types : sequence of str, optional
        MNE channel types. Many formats declare every channel as ``eeg``, so that type needs a fitting name.

    Returns
    -------
    ChannelSelection
    """
    normalized_names = normalize_channel_names(names)
    types = _infer_types(normalized_names, declared_types or ["eeg"] * len(names))
    requested_types = _collect_requested_types(settings)
    keys = [make_channel_key(name) for name in names]
    for index, (key, normalized_name) in enumerate(zip(keys, normalized_names, strict=True)):
        requested_type = requested_types.get(key) or requested_types.get(make_channel_key(normalized_name))
        types[index] = requested_type or types[index]
    # Clinical montages may list one derivation in two chains.
    derivation_keys = set()
    for index, key in enumerate(keys):
        if types[index] == "eeg" and is_derivation(key):
            if key in derivation_keys:
                types[index] = "duplicate"
            derivation_keys.add(key)

    eeg_indices = [index for index, channel_type in enumerate(types) if channel_type == "eeg"]
    eog_indices = [index for index, channel_type in enumerate(types) if channel_type == "eog"]
    eeg_names = [names[index] for index in eeg_indices]
    # If the settings spell a channel with its reference, the suffix stays until they have been applied.
    setting_keys = _make_keys([*settings.rename, *(settings.channels or ())])
    has_requested_suffix = any(
        keys[index] in setting_keys and keys[index] != make_channel_key(normalized_names[index])
        for index in eeg_indices
    )
    return ChannelSelection(
        eeg_indices=eeg_indices,
        eog_indices=eog_indices,
        eeg_names=normalize_channel_names(eeg_names, montage=() if has_requested_suffix else names),
        eog_names=tuple(names[index] for index in eog_indices),
        excluded_types={name: kind for name, kind in zip(names, types, strict=True) if kind != "eeg"},
    )


def _make_keys(names: Iterable[str]) -> set[str]:
    return set(map(make_channel_key, names))


def _collect_requested_types(settings: SourceSettings) -> dict[str, str]:
    """Map the key of each channel that ``settings`` name to its type. Later settings take priority."""
    types: dict[str, str] = {make_channel_key(name): kind for name, kind in settings.channel_types.items()}
    selected_keys = _make_keys(settings.channels or ())
    types |= dict.fromkeys(selected_keys, "eeg")
    declared_types = dict(types)
    for old_name, new_name in settings.rename.items():
        old_key, new_key = make_channel_key(old_name), make_channel_key(new_name)
        types[old_key] = declared_types.get(new_key) or declared_types.get(old_key) or _infer_type(new_name)
    if marker_name := settings.columns.get("marker"):
        types[make_channel_key(marker_name)] = "stim"
    return types


def _infer_type(name: str) -> str:
    """Infer ``eog``, ``misc`` or ``eeg`` from one name."""
    if is_eog_channel(name):
        return "eog"
    return "misc" if is_non_eeg_channel(name) else "eeg"


def _infer_types(names: Sequence[str], declared_types: Sequence[str]) -> list[str]:
    """Infer the type of each channel from its normalized name, its declared type and the other names."""
    # mne.create_info gives every channel the type "misc" by default.
    is_untyped = "eeg" not in declared_types
    types = []
    for name, declared_type in zip(names, declared_types, strict=True):
        has_eeg_name = is_scalp_electrode(name) or is_derivation(name)
        if declared_type in ("eog", "stim"):
            types.append(declared_type)
        elif declared_type == "eeg" or (declared_type == "misc" and is_untyped and has_eeg_name):
            types.append(_infer_type(name))
        else:
            types.append("eog" if is_eog_channel(name) else "misc")
    candidates = [name for name, channel_type in zip(names, types, strict=True) if channel_type == "eeg"]
    outlier_types = _find_montage_outliers(candidates)
    return [
        outlier_types.get(name, channel_type) if channel_type == "eeg" else channel_type
        for name, channel_type in zip(names, types, strict=True)
    ]


def _find_montage_outliers(names: Sequence[str]) -> dict[str, str]:
    """Return the type of each of ``names`` that does not follow the naming scheme of the montage."""
    derivations = set(filter(is_derivation, names))
    electrodes = set(filter(is_scalp_electrode, names))
    other_names = [name for name in names if name not in derivations and name not in electrodes]
    # Ear electrodes also accompany caps with their own names, so they do not indicate the 10-05 system.
    n_sites = sum(not is_ear_electrode(name) for name in electrodes)
    series_lengths = Counter(re.sub(r"\d+", "0", name) for name in other_names if re.search(r"\d", name))
    n_numbered = sum(length for length in series_lengths.values() if length >= _MIN_SERIES_LENGTH)
    n_standard = 0 if is_socket_montage(names) else n_sites + len(derivations)

    if not n_standard or n_numbered > 2 * n_standard:
        if n_numbered < _MIN_CAP_CHANNELS:
            # Beside channels such as EEG and EEG(sec), a name without that type is another sensor.
            has_typed_names = any(map(_UNNAMED_EEG_PATTERN.fullmatch, other_names))
            return {name: "unknown" for name in other_names if has_typed_names and "eeg" not in name.lower()}
        return {
            name: "unknown"
            for name in other_names
            if not re.search(r"\d", name) and not _REFERENCE_CHANNEL_PATTERN.fullmatch(name)
        }
    other_names = [name for name in other_names if not _UNNAMED_EEG_PATTERN.fullmatch(name)]
    if any(re.fullmatch(r"E\d\d+", name) for name in other_names):
        # In an EGI net, the electrodes without a 10-05 equivalent keep their numbers.
        other_names = [name for name in other_names if not re.fullmatch(r"E\d+|VREF", name)]
    ocular_names = list(filter(is_aasm_eog_channel, other_names))
    # Beside a referential montage, a few derivations are auxiliary leads, such as F9-F10 for the eyes.
    unknown_names = [*other_names, *(derivations if n_sites > 4 * len(derivations) else ())]
    return dict.fromkeys(unknown_names, "unknown") | dict.fromkeys(ocular_names, "eog")
