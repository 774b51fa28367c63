"""The reader for ``.cnt`` files, a suffix that ANT Neuro and Neuroscan use for unrelated formats."""

import logging
import mmap
from pathlib import Path

import numpy as np

from eegfold.config.source import SourceSettings
from eegfold.io.formats.opened_file import OpenedFile
from eegfold.io.units import VOLTS_PER_MICROVOLT
from eegfold.utils.errors import InputError

logger = logging.getLogger(__name__)

_ANT_SIGNATURES = (b"RIFF", b"RF64")
_HEADER_BYTES = 900
_CHANNEL_HEADER_BYTES = 75
_CHANNEL_COUNT_OFFSET = 370
_N_PROBED_WORDS = 500_000
_MIN_WORD_RATIO = 32
"""The low 16 bits of a 24-bit sample exceed its high 16 bits by at least this factor."""


def open_cnt(path: Path, settings: SourceSettings) -> OpenedFile:
    """Open an ANT Neuro or a Neuroscan file, whichever its signature indicates."""
    from mne.io import read_raw_ant, read_raw_cnt

    with path.open("rb") as file:
        is_ant = file.read(4) in _ANT_SIGNATURES
    if is_ant:
        _check_recording_info(path)
        # The .evt or .trg file holds the events.
        files = [path, path.with_suffix(".evt"), path.with_suffix(".trg")]
        return OpenedFile(read_raw_ant(path), files, gain=VOLTS_PER_MICROVOLT)
    try:
        raw = read_raw_cnt(path)
    except RuntimeError:
        # MNE derives the sample width from the header's sample count, which is often 0 or wrong.
        logger.debug("The header of %s does not give the sample width", path, exc_info=True)
        raw = read_raw_cnt(path, data_format=_infer_sample_format(path), recompute_n_samples=True)
    return OpenedFile(raw, [path], gain=VOLTS_PER_MICROVOLT)


def _check_recording_info(path: Path) -> None:
    """Raise ``InputError`` if an ANT file lacks the ``info`` chunk, without which antio 0.7 segfaults."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        if contents.rfind(b"[StartDate]") < 0:
            raise InputError(
                f"{path.name} has no recording information, so antio cannot read it. If it is truncated, "
                "copy it again; otherwise export it as BrainVision or EDF."
            )


def _infer_sample_format(path: Path) -> str:
    """Return ``int32`` if every second 16-bit word of the samples is a high word, or else ``int16``."""
    (n_channels,) = np.fromfile(path, "<u2", 1, offset=_CHANNEL_COUNT_OFFSET).tolist()
    offset = _HEADER_BYTES + _CHANNEL_HEADER_BYTES * n_channels
    words = np.fromfile(path, "<i2", _N_PROBED_WORDS, offset=offset)
    magnitudes = np.where(words < 0, ~words, words)  # The high word of a small negative sample is -1.
    low_magnitude, high_magnitude = np.median(magnitudes[::2]), np.median(magnitudes[1::2])
    return "int32" if _MIN_WORD_RATIO * high_magnitude < low_magnitude else "int16"
