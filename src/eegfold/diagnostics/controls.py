"""Controls that run the audited model on eye, removed and muscle activity alone, and without it.

Nothing is fitted if the headline is at chance (one-sided p > 0.1). A finding needs all of these:

- The artifact alone beats chance at p < 0.005, with at least 75% of the headline's gain over chance.
- The squared class effect at its strongest channel is at least 0.8 times that of every other channel, and
  3 times their median. A cortical effect that spreads to the periocular channels peaks elsewhere.
- For muscle, the effect covers three of the bands 20–28, 30–38, 38–47, 52–57 and 63–95 Hz, or all that the
  data has. A gamma rhythm does not. If it covers four, it need not exceed the median channel.

It is serious if at most 75% of the gain remains without the artifact, and info if 90% does. For an
artifact that the model was not given, the loss must also be significant (paired, p < 0.05).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.containers.findings import Finding, Severity
from eegfold.containers.windows import Windows
from eegfold.diagnostics.context import AuditContext, CheckResult
from eegfold.diagnostics.control_inputs import (
    filter_signals,
    find_features_at,
    get_feature_channels,
    join_channels,
    regress_out_features,
    regress_out_signals,
    select_features,
    select_sites,
)
from eegfold.diagnostics.control_scores import ControlEvaluator, ControlScore
from eegfold.diagnostics.effect_sizes import (
    compare_channel_effects,
    compute_feature_effects,
    compute_signal_effects,
    measure_high_frequency_power,
    measure_power,
    measure_waveform,
)
from eegfold.diagnostics.formatting import format_percent
from eegfold.preprocessing.control_signals import (
    MUSCLE_CHANNELS,
    MUSCLE_HIGHPASS,
    PERIOCULAR_CHANNELS,
    is_at_sites,
)
from eegfold.utils.text import format_list

_EYE_NAME, _REMOVED_NAME, _MUSCLE_NAME = (
    "Eye channels alone",
    "Removed artifacts alone",
    "Muscle activity alone",
)
# One-sided significance levels. A serious finding must pass several further criteria.
_HEADLINE_ALPHA = 0.1
_CONTROL_ALPHA = 0.005
_LOSS_ALPHA = 0.05
# A gain is a score minus chance. These thresholds are fractions of the gain on the unchanged windows.
_MIN_CONTROL_GAIN = 0.75
_MAX_EXPLAINED_GAIN = 0.75
_MIN_UNAFFECTED_GAIN = 0.9
# Ratios of the squared class effect at the strongest suspect channel to that at the other channels.
_MIN_PEAK_RATIO = 0.8
_MIN_MEDIAN_RATIO = 3.0
_MIN_BAND_EFFECT_RATIO = 0.1
"""A band counts as affected if its squared effect reaches this fraction of the strongest band's."""
_MIN_BROADBAND_BANDS = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class _Control:
    """An artifact, with the inputs on which the model is tested for it."""

    name: str
    code: str
    artifact: str
    description: str
    hint: str
    windows: Windows
    remove_artifact: Callable[[], Windows | None]
    """Returns the audited windows without the artifact, or None if nothing would remain."""
    has_artifact_pattern: Callable[[], bool]
    """Returns whether the class effect has the artifact's topography, and not that of a cortical source."""
    is_model_input: bool
    """Whether ``windows`` is a part of what the model was given."""


def check_controls(context: AuditContext) -> Iterator[CheckResult]:
    """Test whether eye movements, the removed artifacts or muscle activity explain the score.

    An artifact explains the score if the model beats chance on it alone, with most of the gain over chance,
    the class effect peaks where the artifact does, and the gain falls once the artifact is taken out.

    Parameters
    ----------
    context : AuditContext

    Yields
    ------
    CheckResult
        One for each of the three controls.
    """
    evaluator = ControlEvaluator(context)
    if not evaluator.full_score.is_above_chance(_HEADLINE_ALPHA):
        for name in (_EYE_NAME, _REMOVED_NAME, _MUSCLE_NAME):
            yield CheckResult.from_skip_reason(name, "the score is at chance, so there is nothing to explain")
        return
    controls = {
        name: replace(
            control, rows=context.windows.rows, signals=control.signals if evaluator.uses_signals else None
        )
        for name, control in context.windows.controls.items()
    }
    signals = context.windows.signals if evaluator.uses_signals else None
    windows = replace(context.windows, signals=signals, controls=controls)
    for make_control in (_make_eye_control, _make_removed_control, _make_muscle_control):
        control = make_control(context, windows)
        yield control if isinstance(control, CheckResult) else _run_control(context, evaluator, control)


def _run_control(context: AuditContext, evaluator: ControlEvaluator, control: _Control) -> CheckResult:
    """Score the artifact alone and, if it may explain the score, the windows without it."""
    full, alone = evaluator.full_score, evaluator.score_windows(control.windows)
    result = CheckResult(control.name, score=alone.value, chance=alone.chance, note=control.description)
    if alone.gain < _MIN_CONTROL_GAIN * full.gain or not alone.is_above_chance(_CONTROL_ALPHA):
        return result
    if not control.has_artifact_pattern():
        return replace(
            result, note=f"{control.description}; the class effect does not have the pattern of this artifact"
        )

    remaining_windows = control.remove_artifact()
    remaining = None if remaining_windows is None else evaluator.score_windows(remaining_windows)
    severity = _get_severity(full, remaining, control)
    without = "nothing remains" if remaining is None else f"the score is {format_percent(remaining.value)}"
    evidence = (
        f"{control.name} ({control.description}): {format_percent(alone.value)} balanced accuracy under "
        f"{context.splits_name}, against {format_percent(full.value)} for the model's whole input. Without "
        f"{control.artifact}, {without} ({evaluator.pipeline.trainer.model.name}, chance "
        f"{format_percent(full.chance)})."
    )
    details: dict[str, object] = {"control_score": alone.value}
    if remaining is not None:
        details["remaining_score"] = remaining.value
    if severity == "serious":
        summary = (
            f"The score can be explained by {control.artifact}: the model scores "
            f"{format_percent(alone.value)} on that alone, and without it {without} (chance "
            f"{format_percent(full.chance)})."
        )
        details |= {"blocks_conclusion": True, "summary": summary}
    hint = "The score does not depend on it." if severity == "info" else control.hint
    finding = Finding("confound", severity, f"{evidence} {hint}", code=control.code, details=details)
    return replace(result, finding=finding)


def _get_severity(full: ControlScore, remaining: ControlScore | None, control: _Control) -> Severity:
    """Get the severity from how much of the gain remains without the artifact."""
    if remaining is None:  # Nothing is left to compare with, so brain activity is as likely a cause.
        return "warning"
    if remaining.gain >= _MIN_UNAFFECTED_GAIN * full.gain:
        return "info"
    # An artifact that the model was not given matters only if the loss shows that some of it got through.
    is_loss_real = control.is_model_input or full.is_above(remaining, _LOSS_ALPHA)
    return "serious" if is_loss_real and remaining.gain <= _MAX_EXPLAINED_GAIN * full.gain else "warning"


def _make_eye_control(context: AuditContext, windows: Windows) -> _Control | CheckResult:
    """Select the periocular channels and the EOG, or skip the control."""
    eyes = select_sites(windows, PERIOCULAR_CHANNELS)
    # An EOG that cleaning has regressed out is tested with the removed artifacts.
    eog = None if context.study.cleaning.gaze == "eog" else windows.controls.get("eog")
    if eog is not None:
        eyes = join_channels(eyes, eog)
    if not _count_inputs(eyes):
        reason = f"no input is from {format_list(PERIOCULAR_CHANNELS[:7], 7)}"
        return CheckResult.from_skip_reason(_EYE_NAME, reason)
    hint = "Exclude these channels with features.channels, and record with a fixed gaze."
    if context.study.windows.kind is not None and context.study.cleaning.gaze not in ("eog", "eeg"):
        hint = "Remove eye movements with the default cleaning (cleaning.gaze), and compare the scores."
    return _Control(
        name=_EYE_NAME,
        code="eye_channels_predictive",
        artifact="periocular activity",
        description=_list_channels(eyes),
        hint=f"The model may be decoding gaze, blinks or facial muscles. {hint}",
        windows=eyes,
        remove_artifact=lambda: _regress_out(
            select_sites(windows, PERIOCULAR_CHANNELS, invert=True), eyes, within_classes=False
        ),
        has_artifact_pattern=partial(_has_ocular_pattern, windows, eyes),
        is_model_input=eog is None,
    )


def _make_removed_control(context: AuditContext, windows: Windows) -> _Control | CheckResult:
    """Select what ICA and the eye movement regression subtracted, or skip the control."""
    removed = windows.controls.get("removed")
    if removed is None or not np.ptp(removed.features, axis=0).any():
        return CheckResult.from_skip_reason(_REMOVED_NAME, "eegfold removed no component from this data")
    description = f"what cleaning subtracted from {_list_channels(removed)}"
    if context.study.cleaning.gaze == "eog":
        removed, description = join_channels(removed, windows.controls["eog"]), f"the EOG, and {description}"
    return _Control(
        name=_REMOVED_NAME,
        code="removed_artifacts_predictive",
        artifact="the residue of the removed artifacts",
        description=description,
        hint="These artifacts follow the class, and cleaning may have left some of them in the data.",
        windows=removed,
        remove_artifact=partial(_regress_out, windows, removed, within_classes=True),
        has_artifact_pattern=partial(_has_ocular_pattern, windows, removed),
        is_model_input=False,
    )


def _make_muscle_control(context: AuditContext, windows: Windows) -> _Control | CheckResult:
    """Select the high frequencies above the temporal and frontal muscles, or skip the control."""
    is_high = _find_high_frequency_features(context, windows)
    is_above_muscle = find_features_at(windows, MUSCLE_CHANNELS)
    muscle = windows.controls.get("muscle")
    if muscle is None and windows.signals is not None:
        muscle = select_sites(windows, MUSCLE_CHANNELS)
        muscle = filter_signals(muscle, MUSCLE_HIGHPASS, keep_high=True) if muscle.channels else muscle
    elif muscle is None:
        muscle = select_features(windows, is_high & is_above_muscle)
    if not _count_inputs(muscle):
        reason = f"no input is from above {MUSCLE_HIGHPASS:g} Hz at a temporal or frontal channel"
        return CheckResult.from_skip_reason(_MUSCLE_NAME, reason)

    def remove_artifact() -> Windows | None:
        others = select_sites(windows, MUSCLE_CHANNELS, invert=True)
        others = others if _count_inputs(others) else windows
        if others.signals is not None:
            return filter_signals(others, MUSCLE_HIGHPASS, keep_high=False)
        others = select_features(others, ~_find_high_frequency_features(context, others))
        return others if _count_inputs(others) else None

    def has_artifact_pattern() -> bool:
        if windows.signals is not None:
            effects = compute_signal_effects(windows, measure_high_frequency_power)
        else:
            effects = compute_feature_effects(select_features(windows, is_high) if is_high.any() else windows)
        bands = windows.controls.get("muscle") or select_features(windows, is_high & is_above_muscle)
        return bool(bands.features.size) and _has_muscle_pattern(effects, compute_feature_effects(bands))

    return _Control(
        name=_MUSCLE_NAME,
        code="muscle_predictive",
        artifact="muscle activity",
        description=f"{_list_channels(muscle)}, above {MUSCLE_HIGHPASS:g} Hz",
        hint=(
            "The effect is broadband and lies above the temporal or frontal muscles, as EMG does. Exclude "
            "those channels (features.channels) and the high frequencies (cleaning.lowpass, features.bands)."
        ),
        windows=muscle,
        remove_artifact=remove_artifact,
        has_artifact_pattern=has_artifact_pattern,
        is_model_input=windows.signals is not None or bool(is_high.any()),
    )


def _count_inputs(windows: Windows) -> int:
    """Count the signal channels or, without signals, the features."""
    return (windows.features if windows.signals is None else windows.signals).shape[1]


def _list_channels(windows: Windows) -> str:
    """List the channels that the model reads from ``windows``."""
    channels = get_feature_channels(windows).unique() if windows.signals is None else windows.channels
    return format_list(channels, 12)


def _regress_out(windows: Windows, artifacts: Windows, *, within_classes: bool) -> Windows | None:
    """Regress ``artifacts`` out of the model's input, or return None if ``windows`` has no input."""
    if not _count_inputs(windows):
        return None
    if windows.signals is None:
        return regress_out_features(windows, artifacts, within_classes=within_classes)
    return regress_out_signals(windows, artifacts)


def _has_ocular_pattern(windows: Windows, suspect: Windows) -> bool:
    """Return whether the class effect in ``suspect`` exceeds that in the channels away from the eyes."""
    others = select_sites(windows, PERIOCULAR_CHANNELS, invert=True)
    if not _count_inputs(others):
        return True
    if windows.signals is None:
        return _is_peak(compute_feature_effects(suspect), compute_feature_effects(others))
    # A measure in which the classes hardly differ has a random topography, so the more distinct one decides.
    effect_pairs = [
        (compute_signal_effects(suspect, measure), compute_signal_effects(others, measure))
        for measure in (measure_waveform, measure_power)
    ]
    return _is_peak(*max(effect_pairs, key=lambda pair: _compute_max_effect_size(pd.concat(pair))))


def _compute_max_effect_size(effects: pd.DataFrame) -> float:
    """Compute the largest ratio of effect to noise among the rows of ``effects``."""
    return float(np.nan_to_num((effects["effect"] / effects["noise"].where(effects["noise"] > 0)).max()))


def _is_peak(
    suspect: pd.DataFrame, others: pd.DataFrame, min_median_ratio: float = _MIN_MEDIAN_RATIO
) -> bool:
    """Return whether the effect at a suspect channel is about the largest, and far above the typical one."""
    peak_ratio, median_ratio = compare_channel_effects(suspect, others)
    return peak_ratio >= _MIN_PEAK_RATIO and median_ratio >= min_median_ratio


def _has_muscle_pattern(effects: pd.DataFrame, muscle_effects: pd.DataFrame) -> bool:
    """Return whether the effect peaks above a muscle and is broadband, unlike a gamma rhythm."""
    band_effects = muscle_effects.groupby("measure")["effect"].max()
    n_affected_bands = int((band_effects >= _MIN_BAND_EFFECT_RATIO * band_effects.max()).sum())
    if n_affected_bands < min(_MIN_BROADBAND_BANDS, len(band_effects)):
        return False
    is_above_muscle = (
        effects["channel"].map(lambda channel: is_at_sites(channel, MUSCLE_CHANNELS)).to_numpy(bool)
    )
    # An effect that reaches beyond the line frequency is EMG even if it covers the whole scalp.
    min_median_ratio = 0 if n_affected_bands > _MIN_BROADBAND_BANDS else _MIN_MEDIAN_RATIO
    return _is_peak(effects[is_above_muscle], effects[~is_above_muscle], min_median_ratio)


def _find_high_frequency_features(context: AuditContext, windows: Windows) -> NDArray[np.bool_]:
    """Mark the features whose band reaches above ``MUSCLE_HIGHPASS``, by its edges or else by its name."""
    bands, names = context.study.features.bands or {}, windows.columns["band"].astype(object).fillna("")

    def is_high_band(name: str) -> bool:
        if name in bands:
            return bands[name][1] > MUSCLE_HIGHPASS
        return "beta" in name.lower() or "gamma" in name.lower()

    return names.astype(str).map(is_high_band).to_numpy(bool)
