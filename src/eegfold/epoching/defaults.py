"""Defaults and validation of a study's trial limits and windows, from the recordings' metadata alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, inf
from typing import Self

import numpy as np

from eegfold.config.features import StudyKind, WindowSettings
from eegfold.containers.findings import Finding
from eegfold.containers.recording import Recording
from eegfold.epoching.grid import MIN_WINDOW_SAMPLES, FloatArray, seconds_to_samples
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

_MIN_LONG_TRIAL_SECONDS = 2.0
"""Shorter trials are treated as ERP epochs."""
_DEFAULT_ERP_EPOCH = (-0.1, 0.8)
_MAX_SEGMENT_SECONDS = 10.0
_DEFAULT_WINDOW_SECONDS = {"long": 1.0, "continuous": 2.0}
_MIN_CUE_INTERVAL_SECONDS = 3.0
"""Brief events that are at least this far apart are cues, each of which starts a long trial."""
_MAX_CUE_FRACTION = 0.2
"""An event that lasts a larger fraction of the onset interval is the trial itself, and not its cue."""
_CUED_TRIAL_FRACTION = 0.6
"""The fraction of the onset interval that a cued trial lasts. The rest is usually a pause and a fixation."""
_CUED_TRIAL_LIMITS_SECONDS = (4.0, 60.0)


@dataclass(frozen=True, eq=False)
class TrialTiming:
    """A summary of the trial times of all recordings, in seconds.

    Attributes
    ----------
    event_locked : bool
        Whether most trials start at an event.
    durations : ndarray of shape (n_declared,)
        The positive declared durations. Empty unless most trials declare one.
    onset_interval : float
        The median time between consecutive onsets; NaN if there is none.
    short_onset_interval : float
        The 5th percentile of those times; NaN if there is none.
    epoch : (float, float)
        The time range around the event that all epoched recordings contain; infinite if there are none.
    max_recording_duration : float
        The duration of the longest recording.
    """

    event_locked: bool
    durations: FloatArray
    onset_interval: float
    short_onset_interval: float
    epoch: tuple[float, float]
    max_recording_duration: float

    @classmethod
    def from_recordings(cls, recordings: Sequence[Recording]) -> Self:
        """Summarize the trials of ``recordings``. Raise ``InputError`` if there are none."""
        durations = np.concatenate([recording.trials["duration"].to_numpy(float) for recording in recordings])
        n_trials = len(durations)
        if not n_trials:
            raise InputError(
                f"The recordings contain no trials. Select events with {format_option('events')}, or give "
                f"{format_option('label')}."
            )
        declared_durations = durations[durations > 0]
        if len(declared_durations) <= n_trials / 2:
            declared_durations = np.empty(0)
        n_event_locked = sum(len(recording.trials) for recording in recordings if recording.event_locked)
        onsets = [
            recording.trials["onset"].to_numpy(float) for recording in recordings if not recording.epoch
        ]
        onset_intervals = np.concatenate([[], *(np.diff(np.unique(times)) for times in onsets)])
        short_interval, median_interval = np.percentile(
            onset_intervals if len(onset_intervals) else np.nan, [5, 50]
        ).tolist()
        epochs = [(-inf, inf), *(recording.epoch for recording in recordings if recording.epoch)]
        return cls(
            event_locked=n_event_locked > n_trials / 2,
            durations=declared_durations,
            onset_interval=median_interval,
            short_onset_interval=short_interval,
            epoch=(max(start for start, _ in epochs), min(stop for _, stop in epochs)),
            max_recording_duration=max(recording.duration for recording in recordings),
        )

    @property
    def typical_end(self) -> float:
        """The time after its event at which a typical trial ends; 0 if it is unknown."""
        median_duration = float(np.median(self.durations)) if len(self.durations) else inf
        end = min(median_duration, self.epoch[1])
        return 0.0 if end == inf else end

    @property
    def has_rapid_events(self) -> bool:
        """Whether the events are less than 1 s apart, as in a speller."""
        return self.onset_interval < _MIN_LONG_TRIAL_SECONDS / 2

    @property
    def cued_trial_seconds(self) -> float:
        """The length of every trial if brief events are seconds apart, and otherwise 0.

        It is a whole number of seconds, and ends before the next event in at least 95% of the trials.
        """
        interval = round(self.short_onset_interval, 1)
        max_cue_seconds = min(_MIN_LONG_TRIAL_SECONDS - 1e-9, _MAX_CUE_FRACTION * interval)
        if not (interval >= _MIN_CUE_INTERVAL_SECONDS and self.typical_end < max_cue_seconds):
            return 0.0
        seconds = np.clip(_CUED_TRIAL_FRACTION * interval, *_CUED_TRIAL_LIMITS_SECONDS)
        return float(floor(min(seconds, interval)))


def infer_study_kind(settings: WindowSettings, timing: TrialTiming, expects_erp: bool) -> StudyKind:
    """Decide whether a study has ERP epochs, long trials or continuous data.

    Parameters
    ----------
    settings : WindowSettings
        The user's settings. An explicit ``kind`` is returned unchanged.
    timing : TrialTiming
    expects_erp : bool
        Whether other settings ask for an ERP analysis. Brief events are then never cues of long trials.

    Returns
    -------
    {"brief", "long", "continuous"}
    """
    if settings.kind:
        return settings.kind
    if not timing.event_locked:
        return "continuous"
    if settings.tmax is not None:
        trial_seconds = settings.tmax - (settings.tmin or 0.0)
    elif timing.cued_trial_seconds and not expects_erp and (settings.tmin or 0.0) >= 0:
        return "long"
    elif timing.typical_end and not timing.has_rapid_events:
        trial_seconds = timing.typical_end - min(settings.tmin or 0.0, 0.0)
    else:
        trial_seconds = 0.0
    return "brief" if trial_seconds < _MIN_LONG_TRIAL_SECONDS - 1e-9 else "long"


def resolve_window_settings(
    settings: WindowSettings, kind: StudyKind, timing: TrialTiming, sfreq: float, prefer_whole_trials: bool
) -> tuple[WindowSettings, list[Finding]]:
    """Fill in the trial limits, the window length and the step, and validate them.

    Parameters
    ----------
    settings : WindowSettings
        The user's settings.
    kind : {"brief", "long", "continuous"}
        Selects the defaults.
    timing : TrialTiming
    sfreq : float
        The sampling rate after cleaning, in Hz.
    prefer_whole_trials : bool
        Use one window per trial, unless ``settings.length`` is given.

    Returns
    -------
    settings : WindowSettings
        Only ``tmax`` can still be None, which means that each trial lasts as long as its event.
    findings : list of Finding

    Raises
    ------
    InputError
        If the trials would be empty, or the windows do not fit.
    """
    uses_whole_trials = (prefer_whole_trials or kind == "brief") and settings.length is None
    findings = []
    if not timing.event_locked and (settings.tmin or 0) < 0:
        # The samples before a run of one label belong to another label.
        settings = settings.model_copy(update={"tmin": None, "tmax": None})
        message = (
            "The data has no events to cut epochs around, so tmin and tmax are ignored. "
            "Each run of samples with one label is a trial."
        )
        findings.append(Finding("trials", "info", message, code="epoch_limits_ignored"))
    tmin, tmax = _resolve_trial_limits(settings, kind, timing, uses_whole_trials)
    tmin, tmax, clipping_findings = _clip_to_epoch(tmin, tmax, settings, timing, sfreq)
    findings += clipping_findings

    trial_seconds = round((timing.typical_end if tmax is None else tmax) - tmin, 9)
    if trial_seconds <= 0:
        raise InputError(
            f"Trials would start at {tmin:g} s and end at {tmin + trial_seconds:g} s relative to their "
            f"event. Give a {format_option('tmin')} that is below {format_option('tmax')}."
        )
    if settings.length:
        length = settings.length
    else:
        length = trial_seconds if uses_whole_trials else min(_DEFAULT_WINDOW_SECONDS[kind], trial_seconds)
    step = settings.step or length
    if tmax is not None and seconds_to_samples(length, sfreq) > seconds_to_samples(trial_seconds, sfreq):
        raise InputError(
            f"A window of {length:g} s does not fit in trials of {trial_seconds:g} s "
            f"({tmin:g} to {tmax:g} s). Shorten the window with {format_option('window')}, or lengthen the "
            f"trials with {format_option('tmin')} and {format_option('tmax')}."
        )
    _check_window(length, step, timing.max_recording_duration, sfreq)
    if settings.tmax is None and tmax is not None:
        findings += _report_default_limits(kind, tmin, tmax, timing)
    segment = settings.segment
    if segment is None:
        segment = 0.0 if settings.length else compute_default_segment(trial_seconds, length, step, sfreq)
    return WindowSettings(
        kind=kind, tmin=tmin, tmax=tmax, length=length, step=step, segment=segment
    ), findings


def compute_default_segment(trial_seconds: float, length: float, step: float, sfreq: float) -> float:
    """Compute the seconds of the equal segments, of whole windows, into which a typical trial is divided.

    Parameters
    ----------
    trial_seconds, length, step : float
        The duration of a typical trial, the window length and the step, in seconds.
    sfreq : float
        In Hz.

    Returns
    -------
    float
        At least ``length``, and otherwise at most about 10 s.
    """
    n_trial, n_length, n_step = (seconds_to_samples(value, sfreq) for value in (trial_seconds, length, step))
    n_windows = max((n_trial - n_length) // n_step + 1, 1)
    n_segments = max(ceil(n_windows * n_step / sfreq / _MAX_SEGMENT_SECONDS - 1e-9), 1)
    return (n_length + (ceil(n_windows / n_segments) - 1) * n_step) / sfreq


def _resolve_trial_limits(
    settings: WindowSettings, kind: StudyKind, timing: TrialTiming, uses_whole_trials: bool
) -> tuple[float, float | None]:
    """Return ``tmin`` and ``tmax``, with defaults for those that ``settings`` leaves unset."""
    epoch_start, epoch_stop = timing.epoch
    default_tmin, default_tmax = _DEFAULT_ERP_EPOCH if kind == "brief" else (0.0, None)
    if kind == "long" and timing.cued_trial_seconds:
        default_tmax = max(timing.cued_trial_seconds, (settings.tmin or 0.0) + _DEFAULT_WINDOW_SECONDS[kind])
    elif kind == "brief" and timing.typical_end < _MIN_LONG_TRIAL_SECONDS and not timing.has_rapid_events:
        # A steady-state response lasts as long as its stimulus.
        default_tmax = max(_DEFAULT_ERP_EPOCH[1], round(timing.typical_end, 9))
    if epoch_start > 0 or epoch_stop <= 0:
        # The epochs do not contain their event, so the usual defaults do not apply.
        default_tmin, default_tmax = epoch_start, epoch_stop
    tmin = max(default_tmin, epoch_start) if settings.tmin is None else settings.tmin
    if settings.tmax is not None:
        return tmin, settings.tmax
    if default_tmax is not None:
        if settings.length:
            return tmin, max(default_tmax, round(tmin + settings.length, 9))
        return tmin, default_tmax
    if len(timing.durations):
        if not uses_whole_trials:
            return tmin, None
        # All trials need the same length, which a truncated trial must not determine.
        return tmin, float(timing.durations[timing.durations >= timing.typical_end / 2].min())
    if epoch_stop == inf:
        raise InputError(
            f"windows.kind is '{kind}', but the events have no duration. Give the end of a trial with "
            f"{format_option('tmax')}."
        )
    return tmin, epoch_stop


def _clip_to_epoch(
    tmin: float, tmax: float | None, settings: WindowSettings, timing: TrialTiming, sfreq: float
) -> tuple[float, float | None, list[Finding]]:
    """Limit ``tmin`` and ``tmax`` to the time range that already epoched data contains."""
    epoch_start, epoch_stop = timing.epoch
    description = f"The data is already epoched from {epoch_start:g} to {epoch_stop:g} s around each event"
    if tmin >= epoch_stop or (tmax is not None and tmax <= epoch_start):
        raise InputError(
            f"{description}. Keep {format_option('tmin')} and {format_option('tmax')} within that range."
        )
    clipped_tmin, clipped_tmax = max(tmin, epoch_start), tmax
    if tmax is not None and epoch_stop < inf:
        # Round down, because resampling can leave an epoch half a sample short.
        n_available_samples = floor((epoch_stop - clipped_tmin) * sfreq + 1e-6)
        if seconds_to_samples(tmax - clipped_tmin, sfreq) > n_available_samples:
            clipped_tmax = round(clipped_tmin + n_available_samples / sfreq, 9)

    findings = []
    starts_too_early = clipped_tmin - tmin > 1 / sfreq
    ends_too_late = settings.tmax is not None and settings.tmax - epoch_stop > 1 / sfreq
    if starts_too_early or ends_too_late:
        message = f"{description}, so trials are limited to that range."
        findings.append(Finding("trials", "warning", message, code="trials_limited_to_epoch"))
    return clipped_tmin, clipped_tmax, findings


def _report_default_limits(kind: StudyKind, tmin: float, tmax: float, timing: TrialTiming) -> list[Finding]:
    """Report a default ``tmax`` that may differ much from the end of the trials that the user intends."""
    if kind == "long" and timing.cued_trial_seconds:
        message = (
            f"The events are brief or have no duration, and are about {timing.onset_interval:.0f} s apart, "
            f"so each trial spans {tmin:g} to {tmax:g} s after its event. Give the true end with "
            f"{format_option('tmax')}, or {format_option('tmax', _DEFAULT_ERP_EPOCH[1])} for ERP epochs."
        )
        return [Finding("trials", "info", message, code="trial_length_inferred")]
    if kind != "brief":
        return []
    description = f"Each trial spans {tmin:g} to {tmax:g} s around its event, the default for ERP epochs"
    if timing.typical_end > 1.25 * tmax > 0:
        message = f"{description}. To use all {timing.typical_end:.3g} s, give {format_option('tmax')}."
        return [Finding("trials", "info", message, code="default_epoch_shorter_than_event")]
    if not timing.typical_end and timing.onset_interval >= 5 * _MIN_LONG_TRIAL_SECONDS:
        message = (
            f"{description}, because the events have no duration. They are about "
            f"{timing.onset_interval:.0f} s apart. If they start longer trials, give {format_option('tmax')}."
        )
        return [Finding("trials", "warning", message, code="events_without_duration")]
    return []


def _check_window(length: float, step: float, max_recording_duration: float, sfreq: float) -> None:
    """Raise ``InputError`` if the window is too long or too short, or the step is below one sample."""
    if length > max_recording_duration + 1 / sfreq:
        raise InputError(
            f"A window of {length:g} s is longer than every recording (the longest lasts "
            f"{max_recording_duration:g} s). Shorten it with {format_option('window')} or "
            f"{format_option('tmax')}; both are in seconds."
        )
    if seconds_to_samples(length, sfreq) < MIN_WINDOW_SAMPLES:
        raise InputError(
            f"A window of {length:g} s has fewer than {MIN_WINDOW_SAMPLES} samples at {sfreq:g} Hz. "
            f"Lengthen the window with {format_option('window')}, or the trials with {format_option('tmax')}."
        )
    if seconds_to_samples(step, sfreq) < 1:
        raise InputError(
            f"A step of {step:g} s is less than one sample at {sfreq:g} Hz. Increase {format_option('step')}."
        )
