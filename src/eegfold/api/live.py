"""``live``: apply a saved model to a stream, or to a replayed recording, as the samples arrive."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from eegfold.api.prediction_labels import convert_to_classes, match_training_events
from eegfold.api.prediction_source import apply_setting_overrides, group_recordings, read_prediction_source
from eegfold.api.request import Request
from eegfold.config.source import SourceSettings
from eegfold.io.events import match_events
from eegfold.persistence.model_file import SavedModel, load_model
from eegfold.probability.records import ProbabilityCalibration, break_ties
from eegfold.streaming.compatibility import check_recording, find_live_incompatibility, requires_markers
from eegfold.streaming.decoder import StreamDecoder
from eegfold.streaming.prediction import Prediction
from eegfold.streaming.replay import replay_recording
from eegfold.streaming.synchronizer import StreamSynchronizer
from eegfold.utils.errors import InputError, require_extra
from eegfold.utils.options import format_option

if TYPE_CHECKING:
    from eegfold.streaming.lsl import StreamReceiver

_MAX_CACHED_MARKERS = 256


def live(
    model: SavedModel | str | Path,
    stream: str | None = None,
    *,
    replay: Any = None,
    markers: str | None = None,
    channels: Sequence[str] | str | None = None,
    publish: str | None = None,
    seconds: float | None = None,
    speed: float = 1.0,
    continuous: bool = False,
    on_status: Callable[[str], None] = lambda message: None,
    **options: Any,
) -> Iterator[Prediction]:
    """Predict each window of a Lab Streaming Layer (LSL) stream, or of a replayed recording.

    Specify exactly one of ``stream`` and ``replay``. Reading from or publishing to LSL needs the extra
    ``live``.

    Parameters
    ----------
    model : SavedModel, str or Path
        A model that was trained with ``live=True``, or the path of its ``.eegfold`` file.
    stream : str, optional
        The name or source ID of the LSL stream of EEG.
    replay : str, Path or MNE object, optional
        One recording to feed to the decoder in place of a stream. Its events act as markers.
    markers : str, optional
        The name of an LSL stream of events that start trials. Without it, windows slide continuously.
    channels : sequence of str or str, optional
        Names for all the channels of ``stream``, in order, as a sequence or separated by commas. By
        default, the names that the stream declares.
    publish : str, optional
        The name of an LSL stream to which the scores are published, where anyone on the network can read
        them. By default, or with ``"off"``, nothing is published.
    seconds : float, optional
        Stop after this many seconds of wall-clock time for a stream, or of the recording for a replay.
    speed : float, default=1.0
        The speed of a replay as a multiple of real time; 0 does not wait.
    continuous : bool, default=False
        Whether a replay ignores the recording's events, and slides the windows over all of it.
    on_status : callable, optional
        Called with a message for each warning, gap, stall and reconnection.
    **options
        The source options of ``predict``, such as ``events``, ``unit`` and ``sfreq``. Of the pipeline's
        settings, only ``step`` and ``cleaning.reject`` may differ from training.

    Returns
    -------
    iterator of Prediction
        Yields each window's ``start``, ``stop``, ``predicted`` class, ``scores`` and ``label`` as soon as
        the window is complete. The connection is made at the first iteration.

    Raises
    ------
    InputError
        If the arguments conflict, or the model is not causal or needs ``markers``. During iteration, if a
        stream is not found, lacks the model's channels or has an implausible amplitude.

    See Also
    --------
    train : Fit and save a model.
    predict : Apply a model to whole recordings or tables.

    Examples
    --------
    >>> for window in eegfold.live("motor.eegfold", stream="MyAmplifier", seconds=60):  # doctest: +SKIP
    ...     print(window.stop, window.predicted)
    """
    if (stream is None) == (replay is None):
        raise InputError(
            f"Specify either {format_option('stream', 'NAME')} or {format_option('replay', 'FILE')}."
        )
    if seconds is not None and not seconds > 0:
        raise InputError(f"{format_option('seconds', seconds)} is invalid. It must be greater than 0.")
    if not 0 <= speed < inf:
        raise InputError(f"{format_option('speed', speed)} is invalid. It must be finite and at least 0.")
    if replay is not None and (markers or channels):
        raise InputError(
            f"{format_option('markers')} and {format_option('channels')} apply only to "
            f"{format_option('stream')}. A replayed recording has its own events and channel names."
        )
    saved_model = model if isinstance(model, SavedModel) else load_model(model)
    if reason := find_live_incompatibility(saved_model.pipeline):
        model_name = "This model" if isinstance(model, SavedModel) else model
        raise InputError(f"{model_name} cannot run live: {reason}.")
    request = Request.from_arguments(replay, options)
    saved_model = apply_setting_overrides(saved_model, request)
    # liblsl binds an outlet to every interface, whatever its configuration, so none is opened by default.
    outlet_name = publish or "off"
    if stream is not None or outlet_name != "off":
        require_extra("mne_lsl", "live", "Lab Streaming Layer")

    max_seconds = seconds or inf
    if stream is None:
        synchronizer = None
        predictions = _start_replay(
            saved_model,
            request,
            continuous=continuous,
            speed=speed,
            max_seconds=max_seconds,
            on_status=on_status,
        )
    else:
        receiver = _make_receiver(
            saved_model,
            request.study.source,
            stream=stream,
            markers=markers,
            channels=channels,
            on_status=on_status,
        )
        synchronizer = receiver.synchronizer
        predictions = receiver.generate_predictions(max_seconds)
    if calibration := saved_model.card.probability_calibration:
        predictions = _calibrate_predictions(predictions, calibration)
    if outlet_name == "off":
        return predictions
    from eegfold.streaming.lsl import publish_predictions

    return publish_predictions(predictions, outlet_name, saved_model.output_names, synchronizer)


def _calibrate_predictions(
    predictions: Iterator[Prediction], calibration: ProbabilityCalibration
) -> Iterator[Prediction]:
    """Replace the scores of each accepted window with probabilities. The scores break their ties."""
    for prediction in predictions:
        if prediction.predicted is None:
            yield prediction
            continue
        class_names, scores = list(prediction.scores), np.array([list(prediction.scores.values())])
        probabilities = calibration.predict_windows(scores)
        yield replace(
            prediction,
            predicted=class_names[break_ties(probabilities, scores).argmax()],
            scores=dict(zip(class_names, probabilities[0].tolist(), strict=True)),
        )


def _start_replay(
    saved_model: SavedModel,
    request: Request,
    *,
    continuous: bool,
    speed: float,
    max_seconds: float,
    on_status: Callable[[str], None],
) -> Iterator[Prediction]:
    """Read and check the recording of ``request``, report its findings, and return its predictions."""
    source = read_prediction_source(saved_model, request)
    if len(source.recordings) != 1:
        content = f"{len(source.recordings)} recordings" if source.recordings else "features, not samples"
        source_name = request.study.source.path or "the source"
        raise InputError(
            f"{format_option('replay')} takes one recording, but {source_name} contains {content}."
        )
    recording_findings = check_recording(saved_model.pipeline, source.recordings[0])
    (group,), grouping_findings = group_recordings(saved_model, source.recordings, continuous=continuous)
    for finding in (*source.findings, *recording_findings, *grouping_findings):
        on_status(finding.message)
    decoder = StreamDecoder(replace(saved_model.pipeline, study=group.study))
    return replay_recording(decoder, group.recordings[0], speed, max_seconds)


def _make_receiver(
    saved_model: SavedModel,
    source_settings: SourceSettings,
    *,
    stream: str,
    markers: str | None,
    channels: Sequence[str] | str | None,
    on_status: Callable[[str], None],
) -> StreamReceiver:
    """Create the receiver for an LSL stream, without connecting to it."""
    from eegfold.streaming.lsl import StreamReceiver

    pipeline = saved_model.pipeline
    renames = pipeline.study.source.rename | source_settings.rename
    get_trial_labels = partial(_get_trial_labels, saved_model, source_settings.events)
    return StreamReceiver(
        synchronizer=StreamSynchronizer(StreamDecoder(pipeline), _get_trial_seconds(saved_model, markers)),
        stream_name=stream,
        marker_stream_name=markers,
        get_trial_labels=lru_cache(_MAX_CACHED_MARKERS)(get_trial_labels),
        settings=source_settings.model_copy(update={"rename": renames}),
        channel_names=[name.strip() for name in channels.split(",")]
        if isinstance(channels, str)
        else channels,
        on_status=on_status,
    )


def _get_trial_seconds(saved_model: SavedModel, markers: str | None) -> float | None:
    """Return the time from a marker to the end of its trial, or None for continuous decoding."""
    if markers:
        tmax = saved_model.pipeline.study.windows.tmax
        return saved_model.card.trial_seconds if tmax is None else tmax
    if requires_markers(saved_model.pipeline):
        raise InputError(
            "This model needs the trial onsets. Specify the LSL stream of events with "
            f"{format_option('markers')}."
        )
    return None


def _get_trial_labels(
    saved_model: SavedModel, events: dict[str, str] | None, marker: str
) -> list[str | None]:
    """Return a list with the class (or None) of the trial that ``marker`` starts; empty if it starts none."""
    if events:
        labels = [events[event] for event, matches in match_events(events, [marker]).items() if matches]
    else:
        labels = list(match_training_events(saved_model, [marker]).values())
    classes = convert_to_classes(
        pd.DataFrame({"label": labels[:1]}, dtype="str"), saved_model, is_renamed=True
    )
    return [None if pd.isna(name) else name for name in classes]
