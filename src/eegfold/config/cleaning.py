"""Settings of the preprocessing steps."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    ValidationError,
    WrapValidator,
    model_validator,
)

from eegfold.config.section import Names, Section

_STORED_KEYS = {"causal", "sfreq", "highpass", "lowpass", "baseline", "line_noise", "ica", "ica_probability"}
"""Keys that every result directory and model file has, and a handwritten study file hardly ever all has."""


def _make_choice_validator(allowed_values: str, enabled_value: str = "on") -> WrapValidator:
    """Create a validator that reads true and "on" as ``enabled_value``, and false as "off".

    It reports one error that names ``allowed_values``, where pydantic would report one per union member.
    """
    synonyms = {"true": enabled_value, "on": enabled_value, "false": "off"}

    def validate_choice(value: Any, handler: Callable[[Any], Any]) -> Any:
        if isinstance(value, str | bool):
            keyword = str(value).strip().lower()
            value = synonyms.get(keyword, keyword)
        try:
            return handler(value)
        except ValidationError as error:
            raise ValueError(f"give {allowed_values}") from error

    return WrapValidator(validate_choice)


def _convert_to_list(value: object) -> object:
    """Split a string at commas and spaces, and wrap a single integer in a list."""
    if isinstance(value, str):
        return value.replace(",", " ").lower().split()
    return [value] if isinstance(value, int) else value


Switch = Annotated[Literal["auto", "on", "off"], _make_choice_validator("auto, on or off")]
Cutoff = Annotated[NonNegativeFloat, BeforeValidator(lambda value: 0 if value == "off" else value)]
ComponentIndices = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_convert_to_list)]
ArtifactKind = Literal["eye", "muscle", "heart", "line", "channel"]
_LineFrequency = Annotated[float, Field(ge=10)]
LineNoise = Annotated[
    Literal["auto", "off"]
    | _LineFrequency
    | Annotated[tuple[_LineFrequency, ...], Field(min_length=1), BeforeValidator(_convert_to_list)],
    _make_choice_validator("auto, off or the mains frequency in Hz", enabled_value="auto"),
]
GazeSource = Annotated[
    Literal["auto", "eog", "eeg", "off"],
    _make_choice_validator("auto, eog, eeg or off", enabled_value="auto"),
]
Reference = Annotated[
    Literal["auto", "average", "off"],
    _make_choice_validator("auto, average or off", enabled_value="average"),
]
RejectionThreshold = Annotated[
    Literal["auto", "on", "off"] | PositiveFloat,
    _make_choice_validator("auto, on, off or a limit in microvolts"),
]
BaselineInterval = Annotated[
    Literal["pre-event", "off"] | Annotated[tuple[float, float], BeforeValidator(_convert_to_list)],
    _make_choice_validator(
        "pre-event, off or two times in seconds, such as -0.2,0", enabled_value="pre-event"
    ),
]


class RecordingOverrides(Section):
    """Manual overrides of the automatic preprocessing decisions for one recording.

    Name the recording and number the components as the report does; an unknown recording, channel or
    component is an error. Component numbers change with the seed and the bad channels, so decide on the
    channels first.
    """

    bad_channels: Names = ()
    """Channels to interpolate, regardless of the automatic detection."""
    good_channels: Names = ()
    """Channels that are never interpolated."""
    remove_components: ComponentIndices = ()
    """ICA components to remove, by their index in the report."""
    keep_components: ComponentIndices = ()
    """ICA components to keep."""


class CleaningSettings(Section):
    """Label-free preprocessing of each recording. A step set to `auto` runs if `enabled` and applicable."""

    enabled: bool | None = None
    """By default, all data is preprocessed except data sets that were released preprocessed.

    If it is false, recordings are only resampled to a common rate, but steps that you set yourself still
    run. True cleans released data again. Where a study mixes both kinds, all recordings get the same
    filters, reference and gaze regression.
    """
    rules_version: Annotated[int, Field(ge=1, le=2)] = 2
    """2 decides `auto` steps once per study. 1, as in eegfold 0.2, decides per recording and keeps gaze.

    Under 1, line noise is detected and ICA is decided per recording, and a stored reference is
    interpolated. The presets use it, as do the results and models that eegfold 0.2 stored.
    """
    causal: bool | None = None
    """Use past samples only: causal filters and no ICA. By default, only with `causal` calibration.

    No later sample then changes an earlier window. Butterworth filters run forwards, both mains
    frequencies are notched, and each window's features come from its own samples. A window is rejected
    beyond ±500 µV or `reject`, or if every channel is flat. The gaze regression and the search for bad
    channels and segments are skipped too. For precomputed features, the guarantee covers only the steps
    that eegfold applies.
    """
    sfreq: Annotated[float, Field(ge=10, le=20_000)] | None = None
    """Common sampling rate in Hz. By default the lowest rate, reduced to about 250 when preprocessing.

    The reduction applies from 500 Hz up. If the rates differ, all recordings get the same anti-aliasing
    filter.
    """
    highpass: Cutoff | None = None
    """High-pass cutoff in Hz; 0 disables the filter. By default 1, or 0.5 for ERP epochs.

    Both filters are zero-phase FIR, with full gain at the cutoff. The defaults are narrowed to the most
    narrowly filtered source. A filter is skipped if the source is already filtered as narrowly.
    """
    lowpass: Cutoff | None = None
    """Low-pass cutoff in Hz; 0 disables the filter. By default 50, or 30 for ERP epochs under 1 s apart.

    It is skipped unless it is below the Nyquist frequency.
    """
    line_noise: LineNoise = "auto"
    """Mains frequencies to remove in Hz, or `off`. `auto` removes both 50 and 60 Hz.

    Their harmonics are removed too, below the study's Nyquist frequency.
    """
    detection_sfreq: Annotated[float, Field(ge=10, le=20_000)] | None = None
    """Sampling rate in Hz at which artifacts are detected. By default the lowest, if the rates differ."""
    fit_seconds: Annotated[float, Field(ge=10)] | None = None
    """Seconds of data per fit of ICA and of the gaze regression. By default the shortest recording's.

    The default applies if durations differ by more than a factor of 1.25, and is at least 20 s. The gaze
    regression is then fitted in blocks of that length.
    """
    mend_channels: Switch = "auto"
    """Detect flat and noisy channels and interpolate them: `auto`, `on` or `off`.

    A channel is bad if the file marks it; if it has dropouts or spikes in over a quarter of its seconds;
    or if it has under 2% of the median channel's amplitude. Among 8 or more channels, it is also bad if in
    over a quarter of its seconds it has 12 times that amplitude, or 3 times and a correlation below 0.5
    with every other channel. Interpolation uses spherical splines. Without a position, or 6 good channels
    with one, the nearest good channel is copied. A recording with half of its channels bad is unusable.
    """
    reference: Reference = "auto"
    """`average`, or `off` to keep the recorded reference. `auto` is `average` with 8 or more channels.

    A channel of zeros at a customary reference site, such as Cz, FCz, a mastoid or `VREF`, is the
    recording reference, and enters the average unchanged. If it is a disconnected electrode, list it in
    `bad_channels`.
    """
    bad_segments: Switch = "auto"
    """Mark spikes, dropouts and large movement artifacts as bad segments: `auto`, `on` or `off`.

    Windows that overlap one are rejected. A spike is a jump between two samples of over 500 µV and 30
    times the channel's median difference; it is removed before filtering, so that it causes no ringing. A
    dropout is a channel that is constant for 0.2 s. A movement artifact is a second whose peak-to-peak
    amplitude exceeds 8 times the channel's median, and 1,200 µV in one channel or 300 µV in over three
    quarters of them.
    """
    ica: Switch = "auto"
    """Remove artifact components found by ICA and classified by ICLabel: `auto`, `on` or `off`.

    `auto` is `on` if every recording has 10 channels with positions, 64 Hz and 30 s, and either all last
    120 s or the longest is at most 1.25 times the shortest. Otherwise no recording gets it, and the
    finding `ica_disabled` says why.

    The fit is extended infomax by Picard, on a 1–100 Hz copy under the average reference and without bad
    channels and segments, as ICLabel expects. It finds at most 20 components, from 12,000 samples drawn
    with the seed. ICLabel (Pion-Tonachini et al. 2019) runs through mne-icalabel, in ONNX Runtime with
    telemetry disabled.
    """
    ica_remove: Annotated[tuple[ArtifactKind, ...], BeforeValidator(_convert_to_list)] = (
        "eye",
        "muscle",
        "heart",
    )
    """The ICLabel classes to remove, from `eye`, `muscle`, `heart`, `line` and `channel`."""
    ica_probability: Annotated[float, Field(gt=0, le=1)] = 0.8
    """The minimum ICLabel probability at which a component is removed."""
    gaze: GazeSource = "auto"
    """Regress out eye movements, as measured by `eog` or periocular `eeg` channels; or `auto` or `off`.

    `auto` is `eog` if every recording has the same number of EOG channels, and otherwise `eeg`. Each
    channel keeps its residual. The fit is repeated without the samples that have large residuals, so that
    movement artifacts do not determine it. A high-pass at 5 Hz or above skips the step.

    `eog` uses the EOG channels, filtered like the EEG, and adds the derivations of `eeg` if there are
    fewer than two. The horizontal derivation needs 4 channels: F7, AF7 and F9 minus their right homologues
    (or Fp1 − Fp2), less a third of the same difference at F3 and T7. The vertical one needs 8: the mean of
    Fp1 and Fp2, less half of that of F3 and F4. Both are taken before ICA, and only their part below 5 Hz
    and the steps of saccades are used.
    """
    reject: RejectionThreshold = "auto"
    """Reject windows that exceed ± this many µV, or `off`. `auto` and `on` estimate the thresholds.

    A channel's estimated threshold is 5 times its median peak in a second, clipped to 75–500 µV. Alpha
    (7.5–13 Hz) is filtered out for this test, so that eyes-closed alpha is kept. Single windows of long
    trials are dropped, and whole ERP epochs. A fixed threshold drops whole long trials too.
    """
    baseline: BaselineInterval | None = None
    """Baseline correction of each trial: `pre-event` (default for ERP epochs), two times, or `off`.

    It also applies if `enabled` is false, and is skipped if the trial starts at its event.
    """
    recordings: dict[str, RecordingOverrides] = {}
    """Channel and component overrides by recording, such as `{"s1.edf" = {bad_channels = ["T7"]}}`."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_resolved_settings(cls, values: Any) -> Any:
        """Keep the rules of a study that was resolved and stored before ``rules_version`` existed."""
        if isinstance(values, dict) and values.keys() >= _STORED_KEYS and "gaze" not in values:
            return {"rules_version": 1, **values}
        return values
