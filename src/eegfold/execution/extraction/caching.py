"""Cache keys of a recording's cleaning and features, and the cached cleaning step.

Cache entries hold arrays and a coded quality record but no message text, so the command line and Python can
share them.
"""

from dataclasses import replace

from eegfold.config.study import Study
from eegfold.containers.quality import RecordingQuality
from eegfold.containers.recording import Recording, Signal
from eegfold.execution.cache import Cache
from eegfold.features.plan import FeaturePlan
from eegfold.features.registry import compute_plugin_digests
from eegfold.preprocessing.cleaning import clean_signal
from eegfold.utils.digests import compute_digest, compute_table_digest

_TRIAL_LEVEL_SETTINGS = {"reject", "baseline"}
"""The cleaning settings that apply after epoching, and so do not affect the cleaned signal."""


def compute_cleaning_key(raw_signal: Signal, recording: Recording, study: Study) -> str:
    """Hash everything that determines a recording's cleaned signal.

    The loaded samples are hashed and not the files, so the key is valid for every format, and reflects any
    change to a sidecar file.

    Parameters
    ----------
    raw_signal : Signal
        The study's channels, as loaded.
    recording : Recording
    study : Study
        A resolved study.

    Returns
    -------
    str
    """
    settings = study.cleaning.model_dump(exclude={*_TRIAL_LEVEL_SETTINGS, "recordings"})
    overrides = study.cleaning.recordings.get(recording.name)
    metadata = recording.name, recording.passband, recording.cleaned
    return compute_digest(*vars(raw_signal).values(), metadata, settings, overrides, study.evaluation.seed)


def compute_features_key(
    cleaning_key: str, recording: Recording, study: Study, control_plans: dict[str, FeaturePlan]
) -> str:
    """Hash everything that determines a recording's windows and features.

    Parameters
    ----------
    cleaning_key : str
        From `compute_cleaning_key`.
    recording : Recording
    study : Study
        A resolved study.
    control_plans : dict of str to FeaturePlan

    Returns
    -------
    str
    """
    trials_digest = compute_table_digest(recording.trials.filter(["onset", "duration", "clock", "label"]))
    settings = study.cleaning.model_dump(include=_TRIAL_LEVEL_SETTINGS), study.windows, study.features
    plugin_digests = compute_plugin_digests(study.features.sets)
    controls = [(name, plan.settings) for name, plan in control_plans.items()]
    return compute_digest(
        cleaning_key,
        trials_digest,
        recording.event_locked,
        recording.epoch,
        settings,
        controls,
        plugin_digests,
    )


def load_or_clean_signal(
    raw_signal: Signal, recording: Recording, study: Study, cache: Cache, key: str
) -> tuple[Signal, RecordingQuality]:
    """Load the cleaned signal from the cache, or else clean it and store it.

    Parameters
    ----------
    raw_signal : Signal
    recording : Recording
    study : Study
        A resolved study.
    cache : Cache
    key : str
        From `compute_cleaning_key`.

    Returns
    -------
    signal : Signal
    quality : RecordingQuality
    """
    if arrays := cache.load_arrays("cleaning", key):
        quality = RecordingQuality.model_validate_json(arrays.pop("quality").item())
        return replace(raw_signal, sfreq=float(arrays.pop("sfreq")), **arrays), quality
    signal, quality = clean_signal(raw_signal, recording, study.cleaning, study.evaluation.seed)
    if quality.steps:  # Otherwise the entry would be little more than a copy of the input.
        cache.save_arrays(
            "cleaning",
            key,
            data=signal.data,
            sfreq=signal.sfreq,
            segments=signal.segments,
            bad_intervals=signal.bad_intervals,
            quality=quality.model_dump_json().encode(),
            **{name: array for name in ("eog", "removed") if (array := getattr(signal, name)) is not None},
        )
    return signal, quality
