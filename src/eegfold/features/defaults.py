"""Defaults and validation of a study's cleaning, windows and features, before any samples are loaded."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from eegfold.config.features import StudyKind, WindowSettings
from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.recording import Recording
from eegfold.epoching.defaults import TrialTiming, infer_study_kind, resolve_window_settings
from eegfold.epoching.durations import has_unequal_durations
from eegfold.epoching.grid import MIN_WINDOW_SAMPLES, WindowGrid, seconds_to_samples
from eegfold.features.bands import FrequencyRange, check_bands, select_default_bands
from eegfold.features.computation import make_column_table
from eegfold.features.erp import DEFAULT_ERP_WINDOWS, make_time_mask
from eegfold.features.harmonization import check_sampling_rates, select_channels
from eegfold.features.plan import FeaturePlan
from eegfold.features.registry import get_requirements, normalize_set_names
from eegfold.preprocessing.defaults import compute_passband, resolve_cleaning_settings
from eegfold.preprocessing.study_steps import report_ica_decision
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

_ERP_BIN_UNIT_SECONDS = 0.05
"""The default ``erp_bin`` is the smallest multiple of this that gives at most ``_MAX_ERP_BINS`` bins."""
_MAX_ERP_BINS = 40
MAX_WHOLE_TRIAL_SECONDS = 10.0
"""A longer window would too often contain an artifact."""


def resolve_study_defaults(
    recordings: Sequence[Recording], study: Study, prefer_whole_trials: bool = False
) -> tuple[Study, list[Finding]]:
    """Fill in and validate the cleaning, window and feature settings of a study.

    Parameters
    ----------
    recordings : sequence of Recording
        No samples are loaded.
    study : Study
        An already resolved study is returned unchanged.
    prefer_whole_trials : bool
        Whether a model asks for one window per trial. Trials of more than 10 s are still cut into windows.

    Returns
    -------
    study : Study
        The resolved study.
    findings : list of Finding

    Raises
    ------
    InputError
        If the settings are impossible for these recordings.
    """
    if not recordings:
        raise InputError(
            f"There are no recordings to process. Check the source and {format_option('pattern')}."
        )
    set_names = normalize_set_names(study.features.sets or ())
    channels, findings = select_channels(recordings, study.features.channels)
    recordings = [replace(recording, channels=channels) for recording in recordings]

    timing = TrialTiming.from_recordings(recordings)
    expects_erp = (
        "epoch" in get_requirements(set_names)
        or "xdawn" in map(str.lower, study.models.names or ())
        or study.cleaning.baseline not in (None, "off")
    )
    kind = infer_study_kind(study.windows, timing, expects_erp)
    is_causal = (
        "causal" in study.transfer.calibration if study.cleaning.causal is None else study.cleaning.causal
    )
    cleaning = resolve_cleaning_settings(
        study.cleaning.model_copy(update={"causal": is_causal}), kind, recordings, timing.has_rapid_events
    )
    findings += report_ica_decision(study.cleaning, cleaning, recordings)
    if is_causal and study.cleaning.causal is None and cleaning.enabled is not False:
        message = "For causal calibration, the whole run is cleaned with causal filters and without ICA."
        findings.append(Finding("settings", "warning", message, code="causal_cleaning"))

    sfreq = cleaning.sfreq or recordings[0].sfreq
    prefer_whole_trials = "epoch" in get_requirements(set_names) or (
        prefer_whole_trials and _has_short_trials(study.windows, kind, timing)
    )
    windows, window_findings = resolve_window_settings(
        study.windows, kind, timing, sfreq, prefer_whole_trials
    )
    findings += check_sampling_rates(recordings, sfreq) + window_findings

    tmin, length = windows.tmin or 0.0, seconds_to_samples(windows.length or 0, sfreq)
    is_whole_trial = windows.tmax is not None and length == seconds_to_samples(windows.tmax - tmin, sfreq)
    if not set_names:
        set_names = ("erp",) if kind == "brief" and is_whole_trial else ("de",)
    if "epoch" in get_requirements(set_names) and study.cleaning.baseline is None and tmin < 0:
        cleaning = cleaning.model_copy(update={"baseline": "pre-event"})
    # Neither the step nor offset_removed affects the feature settings.
    plan = FeaturePlan(
        settings=study.features.model_copy(update={"sets": set_names, "channels": channels}),
        sfreq=sfreq,
        grid=WindowGrid(length, length),
        tmin=tmin,
        offset_removed=False,
    )
    plan, band_findings = resolve_feature_plan(plan, compute_passband(cleaning, recordings), is_whole_trial)
    if "filters" in get_requirements(set_names) and plan.settings.filter_scope is None:
        # Causal processing already treats each window as a trial.
        filters_windows = not cleaning.causal and has_unequal_durations(recordings, windows, sfreq)
        plan = plan.replace_settings(filter_scope="window" if filters_windows else "trial")
    resolved = study.model_copy(update={"cleaning": cleaning, "windows": windows, "features": plan.settings})
    return resolved, findings + band_findings


def resolve_feature_plan(
    plan: FeaturePlan, passband: FrequencyRange, is_whole_trial: bool
) -> tuple[FeaturePlan, list[Finding]]:
    """Fill in and validate the settings that the plan's feature sets use.

    Parameters
    ----------
    plan : FeaturePlan
        Its ``settings.sets`` and ``settings.channels`` must be set.
    passband : (float, float)
        The frequencies that the data contains, in Hz.
    is_whole_trial : bool
        Whether each trial is a single window.

    Returns
    -------
    plan : FeaturePlan
        With resolved settings.
    findings : list of Finding
        About the bands.

    Raises
    ------
    InputError
        If a setting is impossible, or two features would have the same name.
    """
    requirements = get_requirements(plan.settings.sets)
    findings: list[Finding] = []
    welch = None
    if "welch" in requirements:
        plan = plan.replace_settings(welch_segment=_resolve_welch_segment(plan))
        welch = plan.welch
    if requirements & {"filters", "welch"}:
        bands = plan.settings.bands
        if bands is None:
            bands, findings = select_default_bands(passband, welch)
        findings += check_bands(bands, plan.sfreq, passband, welch)
        plan = plan.replace_settings(bands=bands)
    if "epoch" in requirements:
        plan = plan.replace_settings(
            erp_windows=_resolve_erp_windows(plan, is_whole_trial), erp_bin=_resolve_erp_bin(plan)
        )
    names = make_column_table(plan)["name"]
    if names.duplicated().any():
        raise InputError(
            f"Two features would be named {names[names.duplicated()].iloc[0]}. Rename a channel or a band."
        )
    return plan, findings


def _has_short_trials(settings: WindowSettings, kind: StudyKind, timing: TrialTiming) -> bool:
    """Return whether one window can cover a trial. Runs of one label must be of about equal length."""
    if kind == "continuous" and (timing.durations > 1.25 * timing.typical_end).any():
        return False
    end = settings.tmax or timing.cued_trial_seconds or timing.typical_end
    return 0 < end - (settings.tmin or 0.0) <= MAX_WHOLE_TRIAL_SECONDS + 1e-9


def _resolve_welch_segment(plan: FeaturePlan) -> float:
    """Return the Welch segment length in seconds: by default 1 s, or the window if that is shorter."""
    window_seconds = plan.grid.length / plan.sfreq
    default_seconds = min(max(1.0, MIN_WINDOW_SAMPLES / plan.sfreq), window_seconds)
    seconds = plan.settings.welch_segment or default_seconds
    if not MIN_WINDOW_SAMPLES <= seconds_to_samples(seconds, plan.sfreq) <= plan.grid.length:
        raise InputError(
            f"features.welch_segment is {seconds:g} s, but must have at least {MIN_WINDOW_SAMPLES} samples "
            f"and fit in a window of {window_seconds:g} s. Change it (it is in seconds), or change "
            f"{format_option('window')}."
        )
    return seconds


def _resolve_erp_windows(plan: FeaturePlan, is_whole_trial: bool) -> dict[str, tuple[float, float]]:
    """Validate the user's ERP windows, or select the default windows that fit in the trial."""
    times, tolerance = plan.compute_times(plan.grid.length), 1.5 / plan.sfreq

    def is_within_trial(start: float, stop: float) -> bool:
        is_in_range = times[0] - tolerance <= start and stop <= times[-1] + tolerance
        return bool(is_in_range and make_time_mask(times, (start, stop)).any())

    requested_windows = plan.settings.erp_windows
    if requested_windows is None:
        if not is_whole_trial:
            return {}
        return {name: limits for name, limits in DEFAULT_ERP_WINDOWS.items() if is_within_trial(*limits)}
    if requested_windows and not is_whole_trial:
        raise InputError(
            "features.erp_windows are times relative to the event, so they need one window per trial. "
            f"Omit {format_option('window')}."
        )
    for name, (start, stop) in requested_windows.items():
        if not is_within_trial(start, stop):
            raise InputError(
                f"features.erp_windows: {name} ({start:g} to {stop:g} s) must lie within the trials "
                f"({times[0]:.3g} to {times[-1]:.3g} s) and contain a sample. Change it (it is in seconds), "
                f"or change {format_option('tmin')} and {format_option('tmax')}."
            )
    return dict(requested_windows)


def _resolve_erp_bin(plan: FeaturePlan) -> float:
    """Return the duration of a bin of the ERP time course, in seconds."""
    sample_seconds, bin_seconds = 1 / plan.sfreq, plan.settings.erp_bin
    if bin_seconds is None:
        min_seconds = max(plan.grid.length * sample_seconds / _MAX_ERP_BINS, sample_seconds)
        return round(_ERP_BIN_UNIT_SECONDS * ceil(min_seconds / _ERP_BIN_UNIT_SECONDS - 1e-9), 9)
    if bin_seconds < sample_seconds - 1e-9:
        raise InputError(
            f"features.erp_bin is {bin_seconds:g} s, which is less than one sample at {plan.sfreq:g} Hz. "
            f"Raise it to at least {sample_seconds:g}."
        )
    return bin_seconds
