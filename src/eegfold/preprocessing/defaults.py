"""Defaults and validation of a study's cleaning settings, from the recordings' metadata alone."""

from collections.abc import Iterable, Sequence
from math import inf

from eegfold.config.cleaning import CleaningSettings
from eegfold.config.features import StudyKind
from eegfold.containers.recording import Recording
from eegfold.preprocessing.filters import ANTI_ALIASING_RATIO
from eegfold.preprocessing.study_steps import decide_steps, have_same_eog
from eegfold.utils.channels import find_channel_index
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_setting
from eegfold.utils.text import format_list

BROADBAND = (1.0, 100.0)
"""The passband in Hz of the copy on which artifacts are detected."""
_DEFAULT_PASSBAND = (1.0, 50.0)
_DEFAULT_ERP_PASSBAND = (0.5, 50.0)
"""Short epochs may hold a steady-state response, whose harmonics lie above 30 Hz."""
_RAPID_ERP_LOWPASS = 30.0
_MIN_DECIMATED_SFREQ = 250
_MAX_RATE_RATIO = 1.01
"""Rates within this ratio are one nominal rate, as estimated from timestamps."""
_MIN_HIGHPASS = 0.01
"""In Hz. The length of the filter is inversely proportional to the cutoff, and is 330 s at this value."""


def resolve_cleaning_settings(
    settings: CleaningSettings,
    kind: StudyKind,
    recordings: Sequence[Recording],
    has_rapid_events: bool = False,
) -> CleaningSettings:
    """Fill in the defaults that apply to the whole study, and validate the result.

    ``enabled`` stays None only if the study mixes raw and already cleaned recordings; all then get the same
    filters, reference and eye movement regression.

    Parameters
    ----------
    settings : CleaningSettings
        The user's settings.
    kind : {"brief", "long", "continuous"}
        Selects the default passband and baseline.
    recordings : sequence of Recording
        No samples are loaded.
    has_rapid_events : bool, default=False
        Whether the events are too close for a steady-state response, so that ERP epochs need only 30 Hz.

    Returns
    -------
    CleaningSettings
        With ``sfreq``, ``highpass``, ``lowpass`` and ``baseline`` set, and the steps of ``decide_steps``.

    Raises
    ------
    InputError
        If a cutoff is impossible, or an override names an unknown recording or channel.
    """
    enabled = settings.enabled
    if enabled is None and len({recording.cleaned for recording in recordings}) == 1:
        enabled = not recordings[0].cleaned
    uses_defaults = enabled is not False
    default_highpass, default_lowpass = 0.0, 0.0
    if uses_defaults:
        default_highpass, default_lowpass = _DEFAULT_ERP_PASSBAND if kind == "brief" else _DEFAULT_PASSBAND
        if kind == "brief" and (has_rapid_events or settings.rules_version == 1):
            default_lowpass = _RAPID_ERP_LOWPASS
    is_uniform = settings.rules_version > 1
    source_passbands = {recording.passband or (0.0, inf) for recording in recordings}
    if is_uniform and uses_defaults and len(source_passbands) > 1:
        # Every recording is filtered as narrowly as the most narrowly filtered source.
        source_highpass = max(low for low, _ in source_passbands)
        source_lowpass = min(high for _, high in source_passbands)
        narrowed = max(default_highpass, source_highpass), min(default_lowpass, source_lowpass)
        if (settings.highpass or narrowed[0]) < (settings.lowpass or narrowed[1]):
            default_highpass, default_lowpass = narrowed
    highpass = default_highpass if settings.highpass is None else settings.highpass
    lowpass = default_lowpass if settings.lowpass is None else settings.lowpass

    min_sfreq = min(recording.sfreq for recording in recordings)
    default_sfreq = compute_decimated_sfreq(min_sfreq, lowpass) if uses_defaults and lowpass else min_sfreq
    sfreq = settings.sfreq or default_sfreq
    nyquist = min(sfreq, min_sfreq) / 2
    if settings.lowpass is None and lowpass >= nyquist:
        lowpass = 0.0
    detection_sfreq = settings.detection_sfreq
    if is_uniform and max(recording.sfreq for recording in recordings) > _MAX_RATE_RATIO * min_sfreq:
        # Otherwise only the faster recordings would get the anti-aliasing filter.
        if not lowpass and settings.lowpass is None:
            lowpass = ANTI_ALIASING_RATIO * nyquist
        detection_sfreq = detection_sfreq or compute_decimated_sfreq(min_sfreq, BROADBAND[1])
    baseline = settings.baseline or ("pre-event" if uses_defaults and kind == "brief" else "off")

    _check_cutoffs(highpass, lowpass, nyquist)
    _check_overrides(settings, recordings)
    if settings.gaze == "eog" and not have_same_eog(recordings):
        raise InputError(
            "cleaning.gaze is 'eog', but not every recording has EOG channels, or their number differs. Use "
            f"the periocular EEG channels with {format_setting('cleaning.gaze', 'eeg')}."
        )
    resolved = settings.model_copy(
        update={
            "enabled": enabled,
            "sfreq": float(sfreq),
            "highpass": highpass,
            "lowpass": lowpass,
            "detection_sfreq": detection_sfreq,
            "baseline": baseline,
        }
    )
    return decide_steps(resolved, recordings)


def compute_passband(settings: CleaningSettings, recordings: Sequence[Recording]) -> tuple[float, float]:
    """Compute the frequency range that every recording contains after cleaning.

    Parameters
    ----------
    settings : CleaningSettings
        Resolved settings.
    recordings : sequence of Recording
        If it is empty, the result is the passband of ``settings`` alone.

    Returns
    -------
    low, high : float
        In Hz.
    """
    source_passbands = [recording.passband for recording in recordings if recording.passband]
    sfreqs = [recording.sfreq for recording in recordings]
    if settings.sfreq:
        sfreqs.append(settings.sfreq)
    min_sfreq = min(sfreqs)
    low = max([settings.highpass or 0.0, *(band[0] for band in source_passbands)])
    high = min([settings.lowpass or min_sfreq, min_sfreq / 2, *(band[1] for band in source_passbands)])
    return low, high


def compute_decimated_sfreq(sfreq: float, lowpass: float) -> float:
    """Divide a sampling rate by the largest integer that leaves at least 250 Hz and 2.5 times ``lowpass``.

    Parameters
    ----------
    sfreq, lowpass : float
        In Hz.

    Returns
    -------
    float
        In Hz; never above ``sfreq``.
    """
    return sfreq / max(sfreq // max(_MIN_DECIMATED_SFREQ, 2.5 * lowpass), 1)


def find_override_channels(names: Iterable[str], channels: Sequence[str], recording_name: str) -> list[int]:
    """Find the channels that an entry of ``cleaning.recordings`` names, in any spelling.

    Parameters
    ----------
    names : iterable of str
        The names that the user gave.
    channels : sequence of str
        The channels of the recording.
    recording_name : str
        For the error message.

    Returns
    -------
    list of int
        Indices into ``channels``.

    Raises
    ------
    InputError
        If a name matches no channel.
    """
    indices = []
    for name in names:
        index = find_channel_index(name, channels)
        if index is None:
            raise InputError(
                f"{recording_name}: cleaning.recordings names the channel '{name}', which is not one of the "
                f"channels in use. Choose from: {format_list(channels, 70)}."
            )
        indices.append(index)
    return indices


def _check_cutoffs(highpass: float, lowpass: float, nyquist: float) -> None:
    """Raise ``InputError`` unless the cutoffs define a passband that can be realized."""
    if lowpass >= nyquist:
        raise InputError(
            f"cleaning.lowpass is {lowpass:g} Hz, but must be below the Nyquist frequency of {nyquist:g} Hz. "
            f"Lower it, or disable it with {format_setting('cleaning.lowpass', 0)}."
        )
    if highpass >= (lowpass or nyquist):
        raise InputError(
            f"cleaning.highpass is {highpass:g} Hz, but must be below the upper edge of the passband "
            f"({lowpass or nyquist:g} Hz). Lower it with {format_setting('cleaning.highpass')}, or raise "
            "cleaning.lowpass."
        )
    if 0 < highpass < _MIN_HIGHPASS:
        raise InputError(
            f"cleaning.highpass is {highpass:g} Hz, but must be at least {_MIN_HIGHPASS} Hz. "
            f"Raise it, or disable it with {format_setting('cleaning.highpass', 0)}."
        )


def _check_overrides(settings: CleaningSettings, recordings: Sequence[Recording]) -> None:
    """Raise ``InputError`` if an entry of ``cleaning.recordings`` is unknown or contradictory."""
    channels_by_recording = {recording.name: recording.channels for recording in recordings}
    for name, overrides in settings.recordings.items():
        if name not in channels_by_recording:
            raise InputError(
                f"cleaning.recordings names '{name}', which is not a recording of this source. "
                f"Use a name from the report: {format_list(channels_by_recording)}."
            )
        bad_indices = find_override_channels(overrides.bad_channels, channels_by_recording[name], name)
        good_indices = find_override_channels(overrides.good_channels, channels_by_recording[name], name)
        conflicting_channels = set(bad_indices) & set(good_indices)
        conflicting_components = set(overrides.remove_components) & set(overrides.keep_components)
        if conflicting_channels or conflicting_components:
            raise InputError(
                f"{name}: cleaning.recordings both keeps and removes the same channel or component. "
                "List it only once."
            )
