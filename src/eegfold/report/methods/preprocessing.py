"""The paragraph of the methods text on preprocessing, generated from the steps that each recording got."""

from collections import Counter
from collections.abc import Iterator

from eegfold.config.cleaning import CleaningSettings
from eegfold.containers.quality import RecordingQuality
from eegfold.containers.source import LOADED_WINDOWS
from eegfold.report.methods.phrases import join_phrases
from eegfold.results.results import Results
from eegfold.utils.text import format_count

_FILTER_PHRASES = {
    "highpass": "high-pass filtered{subset} at {cutoff_hz:g} Hz",
    "lowpass": "low-pass filtered{subset} at {cutoff_hz:g} Hz",
    "line_noise": "notch-filtered{subset} at {frequency_hz:g} Hz and its harmonics",
}
_BUTTERWORTH_ORDERS = {
    "highpass": "4 for the high-pass filter",
    "lowpass": "8 for the low-pass filter",
    "line_noise": "4 for each notch filter",
}
_ICLABEL_CLASSES = {
    "eye": "eye",
    "muscle": "muscle",
    "heart": "heart",
    "line": "line noise",
    "channel": "channel noise",
}


def describe_preprocessing(results: Results) -> Iterator[str]:
    """Yield the sentences on preprocessing, or none if the source had only features."""
    recordings, settings = results.quality, results.study.cleaning
    if not recordings:
        return
    if results.record.source == LOADED_WINDOWS:  # The study does not hold the settings of ``load``.
        yield "Preprocessing and epoching preceded this analysis, and are not described here."
        return
    sentences = [
        *_describe_filters(recordings, settings),
        *_describe_artifact_detection(recordings, settings),
        *_describe_ica(recordings, settings),
        *_describe_interpolation(recordings),
        *_describe_gaze_regression(recordings),
    ]
    if n_referenced := _count_recordings(recordings, "average_reference"):
        subset = _format_subset(n_referenced, recordings)
        sentences.append(f"The signals were re-referenced to the common average{subset}.")
    if n_excluded := _count_recordings(recordings, "marked_unusable"):
        sentences.append(
            f"We excluded {format_count(n_excluded, 'recording')} in which at least half of the channels "
            "were bad."
        )
    if not sentences:
        yield "No filtering, re-referencing or artifact correction was applied in this analysis."
        return
    scope = "causally (from past samples only)" if settings.causal else "as a whole (before splitting)"
    yield f"Each recording was preprocessed {scope} and without using the class labels."
    yield from sentences


def _count_recordings(recordings: list[RecordingQuality], code: str) -> int:
    """Count the recordings that have a preprocessing step with this ``code``."""
    return sum(any(step.code == code for step in quality.steps) for quality in recordings)


def _format_subset(count: int, recordings: list[RecordingQuality]) -> str:
    """Format `` (in 2 of 30 recordings)``, or an empty string if ``count`` is all of ``recordings``."""
    return f" (in {count:,} of {len(recordings):,} recordings)" if count < len(recordings) else ""


def _describe_filters(recordings: list[RecordingQuality], settings: CleaningSettings) -> Iterator[str]:
    """Yield the sentences on filtering and resampling."""
    step_counts = Counter(step for quality in recordings for step in quality.steps)
    filter_phrases = [
        template.format(subset=_format_subset(count, recordings), **step.parameters)
        for code, template in _FILTER_PHRASES.items()
        for step, count in step_counts.items()
        if step.code == code
    ]
    if filter_phrases:
        yield f"The signals were {join_phrases(filter_phrases)}."
        if settings.causal:
            codes = {step.code for step in step_counts}
            orders = join_phrases(order for code, order in _BUTTERWORTH_ORDERS.items() if code in codes)
            yield f"All filters were causal Butterworth filters, of order {orders}."
        else:
            yield (
                "All filters were zero-phase, Hamming-windowed finite impulse response filters, and the "
                "stated cutoff frequencies were passband edges."
            )
    resampling_phrases = [
        "from {from_hz:g} Hz to {to_hz:g} Hz".format(**step.parameters) + _format_subset(count, recordings)
        for step, count in step_counts.items()
        if step.code == "resample"
    ]
    if resampling_phrases:
        yield f"The signals were resampled {join_phrases(resampling_phrases)}."


def _describe_artifact_detection(
    recordings: list[RecordingQuality], settings: CleaningSettings
) -> Iterator[str]:
    """Yield the criteria of ``preprocessing`` for bad channels and bad segments, as far as they applied."""
    if (scope := _describe_detection_scope(settings.mend_channels, settings)) is not None:
        criteria = "if they were flat or contained spikes for more than 25% of the recording"
        # Comparing a channel with the others requires a minimum number of channels.
        n_compared = sum(
            all(step.code != "noisy_channels" for step in quality.skipped_steps) for quality in recordings
        )
        if n_compared:
            criteria += (
                f", or{_format_subset(n_compared, recordings)} if they were noisy for more than 25% of it "
                "(standard deviation above 12 times the median across channels, or above 3 times the median "
                "with |r| < 0.5 to every other channel)"
            )
        yield f"Channels{scope} were marked as bad {criteria}."
    if (scope := _describe_detection_scope(settings.bad_segments, settings)) is not None:
        yield (
            f"Segments{scope} were marked as bad if they contained a flat signal (at least 0.2 s), a spike "
            "(a step between samples above 500 µV and above 30 times the median step) or a gross artifact (a "
            "peak-to-peak amplitude within 1 s above 8 times the channel's median, and above 1,200 µV in one "
            "channel or 300 µV in more than 75% of the channels)."
        )
    overrides = settings.recordings.values()
    if n_overridden := sum(bool(entry.bad_channels or entry.good_channels) for entry in overrides):
        yield f"Channels were marked as bad or good manually in {format_count(n_overridden, 'recording')}."


def _describe_detection_scope(switch: str, settings: CleaningSettings) -> str | None:
    """Describe the recordings on which a detection step ran: None for none, and an empty string for all."""
    if settings.causal or switch == "off" or (switch == "auto" and settings.enabled is False):
        return None
    # In a resolved study, enabled is None only if some recordings were already preprocessed.
    if switch == "auto" and settings.enabled is None:
        return " of recordings that had not already been preprocessed"
    return ""


def _describe_ica(recordings: list[RecordingQuality], settings: CleaningSettings) -> Iterator[str]:
    """Yield the sentences on ICA and the removal of artifact components."""
    steps = [step for quality in recordings for step in quality.steps if step.code == "ica"]
    if not steps:
        return
    component_counts = sorted({int(step.parameters["n_components"]) for step in steps})
    n_components = str(component_counts[0])
    if len(component_counts) > 1:
        n_components += f"–{component_counts[-1]}"
    yield (
        f"Independent component analysis (ICA) was performed{_format_subset(len(steps), recordings)} with "
        f"the extended Infomax model, fitted by Picard (Ablin et al., 2018) to the first {n_components} "
        "principal components of an average-referenced copy of the good channels, filtered between 1 Hz and "
        "at most 100 Hz."
    )
    if settings.ica_remove:
        classes = join_phrases((_ICLABEL_CLASSES[label] for label in settings.ica_remove), "or")
        yield (
            f"Components that ICLabel (Pion-Tonachini et al., 2019) classified as {classes} artifacts with a "
            f"probability of at least {settings.ica_probability:g} were removed."
        )
    overrides = settings.recordings.values()
    if n_overridden := sum(bool(entry.remove_components or entry.keep_components) for entry in overrides):
        yield f"The selection of components was edited manually in {format_count(n_overridden, 'recording')}."
    mean_removed = sum(step.parameters["n_removed"] for step in steps) / len(steps)
    yield f"On average, {mean_removed:.1f} components were removed per recording."


def _describe_gaze_regression(recordings: list[RecordingQuality]) -> Iterator[str]:
    """Yield the sentence on the regression of eye movements."""
    steps = [step for quality in recordings for step in quality.steps if step.code == "gaze"]
    if not steps:
        return
    regressors = []
    if n_eog := int(max(step.parameters["n_eog"] for step in steps)):
        regressors.append(format_count(n_eog, "EOG channel"))
    if n_derivations := int(max(step.parameters["n_derivations"] for step in steps)):
        regressors.append(
            f"{format_count(n_derivations, 'derivation')} of the periocular EEG channels (a 0.2 s running "
            "median, plus the remainder low-pass filtered at 5 Hz)"
        )
    yield (
        f"Eye movements were removed{_format_subset(len(steps), recordings)} by robust linear regression of "
        f"each channel on {join_phrases(regressors)}."
    )


def _describe_interpolation(recordings: list[RecordingQuality]) -> Iterator[str]:
    """Yield the sentence on how bad channels were replaced."""
    action_counts = Counter(channel.action for quality in recordings for channel in quality.bad_channels)
    methods = []
    if n_interpolated := action_counts["interpolated"]:
        channels = format_count(n_interpolated, "bad channel")
        methods.append(f"{channels} by spherical-spline interpolation (Perrin et al., 1989)")
    if n_copied := action_counts["copied"]:
        methods.append(f"{format_count(n_copied, 'bad channel')} by a copy of the nearest good channel")
    if methods:
        yield f"Across all recordings, we replaced {join_phrases(methods)}."
