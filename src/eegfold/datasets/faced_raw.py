"""Parsing of FACED's raw recordings: ``data.bdf`` contains the signal and ``evt.bdf`` the triggers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eegfold.datasets.arrays import translate_parse_errors
from eegfold.datasets.clips import Clips
from eegfold.utils.channels import find_standard_name
from eegfold.utils.errors import InputError
from eegfold.utils.text import format_list

CHANNELS = (
    "Fp1", "Fp2", "Fz", "F3", "F4", "F7", "F8", "FC1", "FC2", "FC5", "FC6", "Cz", "C3", "C4", "T7", "T8",
    "CP1", "CP2", "CP5", "CP6", "Pz", "P3", "P4", "P7", "P8", "PO3", "PO4", "Oz", "O1", "O2", "A2", "A1",
)  # fmt: skip
N_CLIPS = 28
CLIP_SECONDS = 30
"""FACED's authors keep this many seconds from the end of each clip."""

_MASTOID_ALIASES = {"HEOR": "A2", "HEOL": "A1"}
_CLIP_END_TRIGGER = "102"


def is_faced_raw_file(file: Path) -> bool:
    """Return whether a ``data.bdf`` file is from FACED.

    The file names are not sufficient, because other laboratories' amplifiers write the same ones.

    Parameters
    ----------
    file : Path
        A ``data.bdf`` file.

    Returns
    -------
    bool
        True if FACED's ratings file or subject list is present, or the triggers mark all 28 clips.

    Raises
    ------
    InputError
        If there is no ratings file and the recording cannot be read as FACED.
    """
    if file.with_name("After_remarks.mat").is_file():
        return True
    has_subject_list = (file.parents[2] / "Recording_info.csv").is_file()
    _, start_by_clip = locate_clips(file)
    return len(start_by_clip) == N_CLIPS or has_subject_list


def convert_to_microvolts(clips: Clips) -> Clips:
    """Convert one subject's clips to µV.

    Some subjects are stored in V and others in µV. As in the code of FACED's authors, the amplitude decides.

    Parameters
    ----------
    clips : sequence of ndarray of shape (n_channels, n_samples)
        In V or µV.

    Returns
    -------
    sequence of ndarray of shape (n_channels, n_samples)
        In µV.
    """
    is_in_volts = np.median([np.abs(clip[:, ::10]).mean() for clip in clips]) < 1
    return [clip * np.float32(1e6) for clip in clips] if is_in_volts else clips


def locate_clips(file: Path) -> tuple[float, dict[int, int]]:
    """Locate the last ``CLIP_SECONDS`` of each clip from the triggers.

    Parameters
    ----------
    file : Path
        A ``data.bdf`` file, with ``evt.bdf`` in the same directory.

    Returns
    -------
    sfreq : float
        The sampling rate in Hz.
    start_by_clip : dict of int to int
        The index of the first sample to keep, by clip number, in presentation order.

    Raises
    ------
    InputError
        If a file is missing or damaged, or a clip extends beyond the recording.
    """
    raw, _ = _open_raw(file)
    sfreq = float(raw.info["sfreq"])
    start_by_clip = {}
    for clip_number, end_time in _read_clip_end_times(file.with_name("evt.bdf")).items():
        stop = round(end_time * sfreq)
        start = stop - round(CLIP_SECONDS * sfreq)
        if start < 0 or stop > raw.n_times:
            raise InputError(
                f"{file} lasts {raw.n_times / sfreq:.0f} s and lacks the last {CLIP_SECONDS} s of clip "
                f"{clip_number}, which ends at {end_time:.0f} s. If the file is truncated, download it again."
            )
        start_by_clip[clip_number] = start
    return sfreq, start_by_clip


def read_raw_clips(file: Path, starts: Sequence[int]) -> Clips:
    """Read clips of ``CLIP_SECONDS`` from a raw recording.

    Parameters
    ----------
    file : Path
        A ``data.bdf`` file.
    starts : sequence of int
        The index of each clip's first sample.

    Returns
    -------
    sequence of ndarray of shape (n_channels, n_samples), float32
        In µV, with the channels in the order of ``CHANNELS``.

    Raises
    ------
    InputError
        If the file is damaged or lacks a channel.
    """
    raw, picks = _open_raw(file)
    n_samples = round(CLIP_SECONDS * raw.info["sfreq"])
    with translate_parse_errors(file):
        clips = [
            raw.get_data(picks, start, start + n_samples, verbose="error").astype(np.float32)
            for start in starts
        ]
    return convert_to_microvolts(clips)


def _open_raw(file: Path) -> tuple[Any, list[int]]:
    """Open a recording and find the index of each of ``CHANNELS``, whose names and order vary by cohort."""
    from mne.io import read_raw_bdf

    with translate_parse_errors(file):
        raw = read_raw_bdf(file, verbose="error")
    names = [_MASTOID_ALIASES.get(name) or find_standard_name(name) for name in raw.ch_names]
    if missing_channels := [name for name in CHANNELS if name not in names]:
        raise InputError(f"{file} lacks FACED's channels {format_list(missing_channels)}. Download it again.")
    return raw, [names.index(name) for name in CHANNELS]


def _read_clip_end_times(file: Path) -> dict[int, float]:
    """Read each clip's end time in seconds, in presentation order. A repeated clip keeps its last time."""
    from mne import read_annotations

    if not file.is_file():
        raise InputError(
            f"{file} is missing. It contains the triggers of data.bdf and must be in the same directory."
        )
    with translate_parse_errors(file):
        triggers = read_annotations(file)
    end_times = {}
    current_clip = None
    for onset, trigger in zip(triggers.onset, triggers.description, strict=True):
        if trigger.isdecimal() and 1 <= int(trigger) <= N_CLIPS:
            current_clip = int(trigger)
        elif trigger == _CLIP_END_TRIGGER and current_clip is not None:
            end_times[current_clip] = float(onset)
            current_clip = None
    if not end_times:
        raise InputError(
            f"{file} has no clip trigger (1 to {N_CLIPS}) followed by {_CLIP_END_TRIGGER}. Download it again."
        )
    return dict(sorted(end_times.items(), key=lambda item: item[1]))
