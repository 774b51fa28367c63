"""The decision, once per study and from metadata alone, of the steps that every recording gets.

A step that some recordings get and others do not, or that works better on some, leaves a trace by which a
model can recognise them. If the length, rate or montage of the files follows the class, so does that trace.
"""

from collections.abc import Sequence

import numpy as np

from eegfold.config.cleaning import CleaningSettings
from eegfold.containers.findings import Finding
from eegfold.containers.recording import Recording
from eegfold.preprocessing.gaze import GAZE_LOWPASS, make_gaze_derivations
from eegfold.preprocessing.ica import MIN_ICA_CHANNELS, MIN_ICA_SECONDS, MIN_ICA_SFREQ
from eegfold.preprocessing.spectra import LINE_FREQUENCIES
from eegfold.utils.channels import get_standard_positions, is_bipolar_montage, is_socket_montage
from eegfold.utils.options import format_setting

_MAX_DURATION_RATIO = 1.25
_MIN_FIT_SECONDS = 20
_MIN_STABLE_ICA_SECONDS = 120
"""From this duration on, ICA gets its full number of samples at any rate from 100 Hz."""


def decide_steps(settings: CleaningSettings, recordings: Sequence[Recording]) -> CleaningSettings:
    """Replace ``"auto"`` in ``line_noise``, ``ica`` and ``gaze`` by one decision for all recordings.

    If their durations differ, ``fit_seconds`` gives the fits of every recording the same amount of data.

    Parameters
    ----------
    settings : CleaningSettings
        With ``enabled``, ``sfreq`` and ``highpass`` resolved.
    recordings : sequence of Recording
        With the study's channels.

    Returns
    -------
    CleaningSettings
        ``ica`` stays ``"auto"`` if the montage rules it out, and if it is only for the raw recordings of a
        study that also has cleaned ones.
    """
    if settings.rules_version == 1 or settings.enabled is False:
        return settings
    updates: dict[str, object] = {}
    if settings.line_noise == "auto":
        nyquist = min(settings.sfreq or np.inf, *(recording.sfreq for recording in recordings)) / 2
        updates["line_noise"] = tuple(hz for hz in LINE_FREQUENCIES if hz < nyquist) or "off"
    # A manual selection of components must not be ignored, so it leaves ICA enabled.
    has_overrides = any(entry.remove_components for entry in settings.recordings.values())
    if settings.ica == "auto" and _has_ica_montage(recordings[0].channels):
        if settings.causal or (_find_ica_obstacle(settings, recordings) and not has_overrides):
            updates["ica"] = "off"
        elif settings.enabled:
            updates["ica"] = "on"
    if settings.gaze == "auto":
        updates["gaze"] = _select_gaze_source(settings, recordings)
    durations = [recording.duration for recording in _select_used_recordings(recordings)]
    fit_seconds = max(min(durations), _MIN_FIT_SECONDS)
    if settings.fit_seconds is None and max(durations) > _MAX_DURATION_RATIO * fit_seconds:
        updates["fit_seconds"] = float(int(fit_seconds))
    return settings.model_copy(update=updates)


def report_ica_decision(
    requested: CleaningSettings, resolved: CleaningSettings, recordings: Sequence[Recording]
) -> list[Finding]:
    """Report if ICA was disabled for the study, or was requested although the recordings differ.

    Parameters
    ----------
    requested, resolved : CleaningSettings
        Before and after ``resolve_cleaning_settings``.
    recordings : sequence of Recording
        With the study's channels.

    Returns
    -------
    list of Finding
    """
    if resolved.causal or resolved.rules_version == 1 or not _has_ica_montage(recordings[0].channels):
        return []
    obstacle = _find_ica_obstacle(resolved, recordings)
    if obstacle and requested.ica == "auto" and resolved.ica == "off":
        message = (
            f"ICA is applied to no recording, because {obstacle}. To apply it nevertheless, use "
            f"{format_setting('cleaning.ica', 'on')}."
        )
        return [Finding("settings", "info", message, code="ica_disabled")]
    if obstacle and resolved.ica == "on":
        message = (
            f"cleaning.ica is on, although {obstacle}. If that follows the class, the cleaning can create a "
            f"class effect. Compare the scores with {format_setting('cleaning.ica', 'off')}."
        )
        return [Finding("settings", "warning", message, code="ica_unequal")]
    return []


def have_same_eog(recordings: Sequence[Recording]) -> bool:
    """Return whether all ``recordings`` have EOG, and the same number of channels of it."""
    counts = {len(recording.eog_channels) for recording in recordings}
    return len(counts) == 1 and counts != {0}


def _select_used_recordings(recordings: Sequence[Recording]) -> Sequence[Recording]:
    """Select the recordings that have trials, or all if none has."""
    return [recording for recording in recordings if len(recording.trials)] or recordings


def _has_ica_montage(channels: Sequence[str]) -> bool:
    """Return whether there are enough ``channels`` for ICLabel, with a common reference."""
    return len(channels) >= MIN_ICA_CHANNELS and not is_bipolar_montage(channels)


def _find_ica_obstacle(settings: CleaningSettings, recordings: Sequence[Recording]) -> str | None:
    """Describe why ICA would not work alike on all recordings, or return None if it would."""
    if settings.enabled is None:
        recordings = [recording for recording in recordings if not recording.cleaned]
    recordings = _select_used_recordings(recordings)
    n_template_positions = int(np.isfinite(get_standard_positions(recordings[0].channels)[:, 0]).sum())
    if is_socket_montage(recordings[0].channels):
        n_template_positions = 0
    for recording in recordings:
        if max(n_template_positions, recording.n_positions) < MIN_ICA_CHANNELS:
            return f"{recording.name} has fewer than the {MIN_ICA_CHANNELS} electrode positions of ICLabel"
        if recording.sfreq < MIN_ICA_SFREQ:
            return f"{recording.name} is sampled below the {MIN_ICA_SFREQ:g} Hz that ICLabel requires"
    shortest = min(recordings, key=lambda recording: recording.duration)
    longest = max(recordings, key=lambda recording: recording.duration)
    if shortest.duration < MIN_ICA_SECONDS:
        return f"{shortest.name} lasts {shortest.duration:.3g} s, and ICA needs {MIN_ICA_SECONDS} s"
    if shortest.duration < min(_MIN_STABLE_ICA_SECONDS, longest.duration / _MAX_DURATION_RATIO):
        return (
            f"it would separate the sources of {shortest.name} ({shortest.duration:.0f} s) less well than "
            f"those of {longest.name} ({longest.duration:.0f} s)"
        )
    return None


def _select_gaze_source(settings: CleaningSettings, recordings: Sequence[Recording]) -> str:
    """Select ``"eog"`` or ``"eeg"`` if every recording allows it, and otherwise ``"off"``."""
    if settings.causal or (settings.highpass or 0) >= GAZE_LOWPASS:
        return "off"
    if have_same_eog(recordings):
        return "eog"
    has_named_sites = len(make_gaze_derivations(recordings[0].channels)) > 0
    has_positions = all(recording.n_positions >= MIN_ICA_CHANNELS for recording in recordings)
    return "eeg" if has_named_sites or has_positions else "off"
