"""The record of what preprocessing did to one recording.

Steps, reasons and actions are stored as codes with numeric parameters. The ``describe`` methods turn them
into text, so no stored record depends on the wording of a message.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict

StepCode = Literal[
    "line_noise", "ica", "gaze", "average_reference", "marked_unusable", "highpass", "lowpass", "resample"
]
SkippedStepCode = Literal[
    "line_noise", "artifact_detection", "noisy_channels", "ica", "gaze", "interpolation", "average_reference"
]
SkipReason = Literal[
    "above_nyquist",
    "causal",
    "too_few_channels",
    "too_few_good_channels",
    "too_few_positions",
    "too_few_good_positions",
    "sfreq_too_low",
    "too_little_data",
    "rank_too_low",
    "bipolar_montage",
    "no_eye_channels",
]
BadChannelReason = Literal["flat", "spikes", "noisy", "marked_in_file", "marked_by_user"]
BadChannelAction = Literal["interpolated", "copied", "unchanged"]

# The placeholders of each template are the keys of the record's ``parameters``.
_STEP_TEMPLATES: dict[StepCode, str] = {
    "line_noise": "notch filter at {frequency_hz:g} Hz and its harmonics",
    "ica": "ICA ({n_removed} of {n_components} components removed)",
    "gaze": "eye movement regression ({n_eog} EOG channels, {n_derivations} periocular derivations)",
    "average_reference": "average reference",
    "marked_unusable": "marked as unusable ({n_bad_channels} of {n_channels} channels are bad)",
    "highpass": "high-pass filter at {cutoff_hz:g} Hz",
    "lowpass": "low-pass filter at {cutoff_hz:g} Hz",
    "resample": "resampling from {from_hz:g} to {to_hz:g} Hz",
}
_SKIP_REASON_TEMPLATES: dict[SkipReason, str] = {
    "above_nyquist": "{frequency_hz:g} Hz is not below the Nyquist frequency",
    "causal": "they need the whole recording, but processing is causal",
    "too_few_channels": "{n_required} channels are required, but the recording has {n_available}",
    "too_few_good_channels": "{n_required} good channels are required, but the recording has {n_available}",
    "too_few_positions": "ICLabel requires {n_required} electrode positions, but the recording has "
    "{n_available}",
    "too_few_good_positions": "too few good channels or electrode positions",
    "sfreq_too_low": "ICLabel requires a sampling rate of {required_hz:g} Hz, but it is {actual_hz:g} Hz",
    "too_little_data": "{required_seconds} s of usable data are required, but the recording has "
    "{actual_seconds} s",
    "rank_too_low": "the data has rank {rank}, which is too low",
    "bipolar_montage": "the channels are bipolar derivations",
    "no_eye_channels": "there are no EOG channels and too few periocular channels",
}
_SKIPPED_STEP_NAMES: dict[SkippedStepCode, str] = {
    "line_noise": "notch filter",
    "artifact_detection": "bad channel detection, bad segment detection and ICA",
    "noisy_channels": "noisy channel detection",
    "ica": "ICA",
    "gaze": "eye movement regression",
    "interpolation": "interpolation",
    "average_reference": "average reference",
}
_BAD_CHANNEL_REASON_NAMES: dict[BadChannelReason, str] = {
    "flat": "flat",
    "spikes": "spikes",
    "noisy": "noisy",
    "marked_in_file": "marked bad in the file",
    "marked_by_user": "marked bad by the user",
}


class PreprocessingStep(BaseModel):
    """A step that was applied to a recording. Instances are immutable and hashable.

    Attributes
    ----------
    code : str
        Identifies the step.
    parameters : dict of str to int or float
        The keys depend on ``code``:

        - ``line_noise``: ``frequency_hz`` (its harmonics are removed too)
        - ``ica``: ``n_removed``, ``n_components``
        - ``gaze``: ``n_eog``, ``n_derivations``
        - ``average_reference``: none
        - ``marked_unusable``: ``n_bad_channels``, ``n_channels``
        - ``highpass``, ``lowpass``: ``cutoff_hz``
        - ``resample``: ``from_hz``, ``to_hz``
    """

    model_config = ConfigDict(frozen=True)

    code: StepCode
    parameters: dict[str, int | float] = {}

    def __hash__(self) -> int:
        return hash((self.code, frozenset(self.parameters.items())))

    def describe(self) -> str:
        """Describe the step as a phrase, such as "high-pass filter at 1 Hz"."""
        return _STEP_TEMPLATES[self.code].format(**self.parameters)


class SkippedStep(BaseModel):
    """A step that was enabled but not possible for a recording. Instances are immutable and hashable.

    Attributes
    ----------
    code : str
        Identifies the step. ``artifact_detection`` stands for bad channels, bad segments and ICA together.
    reason : str
        Identifies the cause.
    parameters : dict of str to int or float
        The keys depend on ``reason``:

        - ``above_nyquist``: ``frequency_hz``
        - ``too_few_channels``, ``too_few_good_channels``, ``too_few_positions``: ``n_required``,
          ``n_available``
        - ``sfreq_too_low``: ``required_hz``, ``actual_hz``
        - ``too_little_data``: ``required_seconds``, ``actual_seconds``
        - ``rank_too_low``: ``rank``
        - ``causal``, ``too_few_good_positions``, ``bipolar_montage``, ``no_eye_channels``: none
    """

    model_config = ConfigDict(frozen=True)

    code: SkippedStepCode
    reason: SkipReason
    parameters: dict[str, int | float] = {}

    def __hash__(self) -> int:
        return hash((self.code, self.reason, frozenset(self.parameters.items())))

    def describe(self) -> str:
        """Describe the step and the reason, separated by a colon."""
        return f"{self.describe_step()}: {self.describe_reason()}"

    def describe_step(self) -> str:
        """Return the name of the step, such as "ICA"."""
        return _SKIPPED_STEP_NAMES[self.code]

    def describe_reason(self) -> str:
        """Describe why the step was skipped."""
        return _SKIP_REASON_TEMPLATES[self.reason].format(**self.parameters)


class BadChannel(BaseModel):
    """A channel that was detected or declared as bad.

    Attributes
    ----------
    name : str
        The channel name.
    reason : {"flat", "spikes", "noisy", "marked_in_file", "marked_by_user"}
        Why the channel is bad.
    action : {"interpolated", "copied", "unchanged"}
        How its samples were replaced.
    source_channel : str or None
        The channel that was copied, if ``action`` is ``"copied"``.
    """

    name: str
    reason: BadChannelReason
    action: BadChannelAction
    source_channel: str | None = None

    def describe_reason(self) -> str:
        """Describe why the channel is bad."""
        return _BAD_CHANNEL_REASON_NAMES[self.reason]

    def describe_action(self) -> str:
        """Describe how the channel's samples were replaced."""
        if self.action == "copied":
            return f"copied from {self.source_channel}"
        return "interpolated" if self.action == "interpolated" else "not interpolated"


class ICAComponent(BaseModel):
    """An independent component and its ICLabel classification.

    Attributes
    ----------
    index : int
        From 0, in order of decreasing variance. The overrides in ``cleaning.recordings`` use this index.
    label : {"brain", "muscle", "eye", "heart", "line", "channel", "other"}
        The most probable class.
    probability : float
        The probability of ``label``.
    weights : list of float
        The scalp map over ``RecordingQuality.map_channels``, within ±1. Empty unless the component was
        removed.
    """

    index: int
    label: str
    probability: float
    weights: list[float] = []


class RecordingQuality(BaseModel):
    """What preprocessing and rejection did to one recording. It is stored in ``quality.json``.

    Attributes
    ----------
    recording : str
        The recording's name.
    trial_counts, dropped_trial_counts : dict of str to int
        Per class, the number of trials in the recording, and of those that yielded no window.
    n_windows, n_rejected_windows : int
        The number of windows before rejection, and of those that were rejected.
    duration, bad_duration : float
        In seconds, the whole recording, and the part that the source or the preprocessing marked as bad.
    steps : list of PreprocessingStep
        The steps that were applied, in order.
    skipped_steps : list of SkippedStep
        The steps that were enabled but not possible.
    bad_channels : list of BadChannel
        In channel order.
    components_removed, components_kept : list of ICAComponent
        Both are empty if ICA was not fitted.
    map_channels : list of str
        The channels of the scalp maps of the removed components.
    map_positions : list of (float, float, float)
        Their positions in metres, in MNE's head coordinate frame. Empty if template positions were used.
    spectrum_before, spectrum_after : list of float
        The median power spectral density over channels in dB re 1 µV²/Hz, at 1, 2, 3, … Hz, up to the
        Nyquist frequency or 100 Hz.
    """

    recording: str
    trial_counts: dict[str, int] = {}
    dropped_trial_counts: dict[str, int] = {}
    n_windows: int = 0
    n_rejected_windows: int = 0
    duration: float = 0.0
    bad_duration: float = 0.0
    steps: list[PreprocessingStep] = []
    skipped_steps: list[SkippedStep] = []
    bad_channels: list[BadChannel] = []
    components_removed: list[ICAComponent] = []
    components_kept: list[ICAComponent] = []
    map_channels: list[str] = []
    map_positions: list[tuple[float, float, float]] = []
    spectrum_before: list[float] = []
    spectrum_after: list[float] = []
