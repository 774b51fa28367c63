"""Checks that a pipeline can run online, and that a recording or stream provides the input it needs."""

from eegfold.containers.findings import Finding
from eegfold.containers.recording import Recording
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.preprocessing.defaults import compute_passband
from eegfold.utils.channels import find_channel_index
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_count, format_list

_DEFAULT_MAX_FREQUENCY = 30.0
"""The highest frequency, in Hz, that a model without frequency bands is assumed to use."""
_MAX_HARMLESS_HIGHPASS = 1.0
"""A recording that was high-pass filtered up to this frequency, in Hz, gives no warning."""


def find_live_incompatibility(pipeline: DecodingPipeline) -> str | None:
    """Explain why a pipeline cannot score each window as it arrives.

    Parameters
    ----------
    pipeline : DecodingPipeline
        A fitted or unfitted pipeline.

    Returns
    -------
    str or None
        The cause and the fix, without a final full stop; None if the pipeline can run online.
    """
    study, trainer = pipeline.study, pipeline.trainer
    live_option = format_option("live", True)
    causal_options = f"{live_option} and {format_option('calibration', 'causal')}"
    if study.windows.length is None:
        return f"the model takes precomputed features, not samples. Train from recordings, with {live_option}"
    if trainer.model.uses_metadata:
        return (
            f"{trainer.model.name} requires whole trials at once. Choose another model with "
            f"{format_option('models')}, and train with {live_option}"
        )
    if trainer.calibration == "unlabelled":
        return f"unsupervised alignment (`unlabelled`) needs the whole session. Train with {causal_options}"
    if not study.cleaning.causal:
        return f"the model's preprocessing is not causal. Train it again with {live_option}"
    if not pipeline.is_causal:
        return (
            f"the model smooths or pools over the whole trial, so it is not causal. Train with "
            f"{causal_options}, or with {format_setting('transfer.pooling', 'causal')} and "
            f"{format_setting('transfer.smoothing', 'none')}"
        )
    return None


def requires_markers(pipeline: DecodingPipeline) -> bool:
    """Return whether the scores of ``pipeline`` depend on the trial onsets."""
    return pipeline.is_time_locked or pipeline.uses_trial_context or pipeline.study.cleaning.baseline != "off"


def check_recording(pipeline: DecodingPipeline, recording: Recording) -> list[Finding]:
    """Check that a recording has the channels and frequencies that a pipeline uses.

    Parameters
    ----------
    pipeline : DecodingPipeline
        A pipeline that was trained on recordings.
    recording : Recording
        The new recording or stream. Its samples are not loaded.

    Returns
    -------
    list of Finding
        A warning if the recording was filtered to a narrower band than the pipeline uses.

    Raises
    ------
    InputError
        If a channel is missing, or the sampling rate is too low.
    """
    _check_channels(pipeline, recording)
    study = pipeline.study
    min_frequency, lowpass = compute_passband(study.cleaning, [])
    bands = (study.features.bands or {}).values() if pipeline.trainer.model.input_type == "features" else ()
    max_frequency = min(max((upper_edge for _, upper_edge in bands), default=_DEFAULT_MAX_FREQUENCY), lowpass)
    if recording.sfreq / 2 < max_frequency:
        raise InputError(
            f"{recording.name} is sampled at {recording.sfreq:g} Hz, which is too low for the model's "
            f"frequencies of up to {max_frequency:g} Hz. Train it with "
            f"{format_setting('cleaning.sfreq', f'{recording.sfreq:g}')}."
        )
    recording_highpass, recording_lowpass = recording.passband or (0.0, lowpass)
    if recording_lowpass < max_frequency or recording_highpass > max(min_frequency, _MAX_HARMLESS_HIGHPASS):
        message = (
            f"{recording.name} was filtered to {recording_highpass:g}–{recording_lowpass:g} Hz, but the "
            f"model uses {min_frequency:g}–{max_frequency:g} Hz. Its predictions are valid only if the "
            "training data was filtered in the same way."
        )
        return [Finding("band", "warning", message, code="passband_narrower_than_model")]
    return []


def _check_channels(pipeline: DecodingPipeline, recording: Recording) -> None:
    """Raise an ``InputError`` if ``recording`` lacks one of the pipeline's channels."""
    required = pipeline.study.features.channels or ()
    missing = [name for name in required if find_channel_index(name, recording.channels) is None]
    if missing:
        raise InputError(
            f"{recording.name} lacks {format_count(len(missing), 'channel')} that the model needs: "
            f"{format_list(missing, 20)}. It has {format_list(recording.channels, 32)}. If only the names "
            f"differ, use {format_setting('source.rename', f'OLD={missing[0]}')}. Otherwise train on the "
            f"common channels, with {format_setting('features.channels', 'NAME,NAME')}."
        )
