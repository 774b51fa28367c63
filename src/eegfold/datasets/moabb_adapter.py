"""Reader for the datasets of MOABB, the Mother of All BCI Benchmarks.

``moabb:NAME``, such as ``moabb:BNCI2014_001``, takes any class of ``moabb.datasets`` in any letter case,
and needs the extra ``moabb``. On first use, also by ``inspect``, MOABB downloads the whole data set into
``MNE_DATA``, by default ``~/mne_data``.

Each run is one recording, with its subject and session. Trials are the data set's events over its own
interval, from whose start ``windows.tmin`` and ``windows.tmax`` count. If the interval spans the event, as
in many ERP data sets, they count from the event.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import Any

import numpy as np

from eegfold.config.source import SourceSettings
from eegfold.containers.source import Source
from eegfold.io.events import is_technical_event
from eegfold.io.formats.mne_objects import convert_mne_to_recordings, silence_mne
from eegfold.io.triggers import is_marker_name
from eegfold.utils.digests import compute_digest
from eegfold.utils.errors import InputError, require_extra

MOABB_PREFIX = "moabb:"


def read_moabb_dataset(name: str, settings: SourceSettings) -> Source:
    """Read a MOABB dataset. MOABB downloads the files that are not yet in its data directory.

    Parameters
    ----------
    name : str
        The name of a class in ``moabb.datasets``, in any letter case.
    settings : SourceSettings
        The settings with which each run is converted.

    Returns
    -------
    Source
        One recording per run, named ``subject/session/run``.

    Raises
    ------
    InputError
        If MOABB is not installed, has no such dataset, or fails to download or parse it.
    """
    require_extra("moabb", "moabb", f"The source {MOABB_PREFIX}{name}")
    with _translate_moabb_errors(name):
        class_name = _resolve_class_name(name)
        subjects = _make_dataset(class_name).subject_list
    recordings = []
    hashes = {}
    for subject in subjects:
        for (session, run), raw in _load_subject_runs(class_name, subject).items():
            recording_name = f"{subject}/{session}/{run}"
            opener = partial(_load_run, class_name, subject, session, run)
            with silence_mne():
                (recording,) = convert_mne_to_recordings(raw, opener, recording_name, settings)
            identity = {"dataset": class_name, "subject": str(subject), "session": str(session)}
            recordings.append(replace(recording, identity=identity))
            # MOABB does not report which files a run came from, so the samples are hashed.
            hashes[recording_name] = compute_digest(raw.get_data())
    _load_subject_runs.cache_clear()
    return Source(f"MOABB dataset {class_name}", recordings=recordings, hashes=hashes)


def _resolve_class_name(name: str) -> str:
    """Find the dataset class whose name equals ``name``, ignoring letter case."""
    from moabb.datasets import dataset_dict

    class_names: dict[str, str] = {class_name.lower(): class_name for class_name in dataset_dict}
    if name.lower() in class_names:
        return class_names[name.lower()]
    close_names = [class_names[match] for match in get_close_matches(name.lower(), class_names, n=3)]
    suggestion = f" Did you mean {' or '.join(map(repr, close_names))}?" if close_names else ""
    raise InputError(f"MOABB has no dataset '{name}'.{suggestion} Use the name of a class in moabb.datasets.")


def _make_dataset(class_name: str) -> Any:
    """Instantiate a MOABB dataset class."""
    from moabb.datasets import dataset_dict

    return dataset_dict[class_name]()


@lru_cache(maxsize=1)
def _load_subject_runs(class_name: str, subject: Any) -> dict[tuple[str, str], Any]:
    """Load a subject's ``Raw`` objects by session and run, cached because MOABB loads all at once."""
    runs = {}
    with _translate_moabb_errors(class_name):
        dataset = _make_dataset(class_name)
        start, stop = dataset.interval
        if start < 0 < stop:
            # MOABB moves each onset to the start of the interval, which would shift every ERP latency.
            dataset.interval = [0, stop]
        for session, raw_by_run in dataset.get_data([subject])[subject].items():
            for run, raw in raw_by_run.items():
                _normalize_run(raw, dataset)
                runs[session, run] = raw
    return runs


def _load_run(class_name: str, subject: Any, session: str, run: str) -> Any:
    """Load the ``Raw`` object of one run."""
    return _load_subject_runs(class_name, subject)[session, run]


def _normalize_run(raw: Any, dataset: Any) -> None:
    """Drop stim channels and unrelated annotations from ``raw`` in place, and scale its EEG to volts.

    MOABB has already converted the dataset's events to annotations that span the dataset's interval.
    """
    channels = zip(raw.ch_names, raw.get_channel_types(), strict=True)
    raw.pick(
        [index for index, (name, kind) in enumerate(channels) if kind != "stim" and not is_marker_name(name)]
    )
    if dataset.unit_factor != 1e6:
        raw.load_data().apply_function(partial(np.multiply, dataset.unit_factor / 1e6), picks="eeg")
    unrelated_indices = [
        index
        for index, description in enumerate(raw.annotations.description)
        if description not in dataset.event_id and not is_technical_event(description)
    ]
    raw.annotations.delete(unrelated_indices)


@contextmanager
def _translate_moabb_errors(name: str) -> Iterator[None]:
    """Silence MOABB and MNE in the block, and convert any exception to an ``InputError``."""
    moabb_logger = logging.getLogger("moabb")
    previous_level = moabb_logger.level
    moabb_logger.setLevel(logging.CRITICAL)
    try:
        with silence_mne():
            yield
    except InputError:
        raise
    except Exception as error:  # Each dataset has its own download and parsing code.
        raise InputError(
            f"MOABB could not load {name}: {error}\nIt downloads a dataset on first use, so check the "
            "network connection and the free space in its data directory (MNE_DATA, by default ~/mne_data)."
        ) from error
    finally:
        moabb_logger.setLevel(previous_level)
