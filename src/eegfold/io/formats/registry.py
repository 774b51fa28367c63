"""The registry of recording formats.

EEGLAB files may be continuous, epoched or v7.3, and FIF files raw, epoched or split. Events come from the
format's own annotations, markers or event table, from a trigger channel, from ANT's ``.evt`` or ``.trg``,
and from the metadata of epochs. EDF annotations are read as UTF-8; any other byte shows as its escaped
code, which is also how to select that event. Any other file that is named directly or matched by
``source.pattern`` is passed to MNE.

EGI, Neuroscan, ANT Neuro (without events), Curry, array files and EEGLAB v7.3 are tested on simulated
files only. ``.nedf``, ``.lay`` and ``.nxe`` files are passed to MNE, whose packages for them are
installed, and are untested.

- Boundaries are GDF's 32766 (missing samples before it are a bad segment), EEGLAB's ``boundary`` and -99,
  and BrainVision's ``New Segment``. Its ``Bad Interval`` is a bad segment.
- An EEGLAB epoch is named by its event at latency 0. Simultaneous events give ``a/b``, unless
  ``source.events`` selects one.
- An impossible header value, a missing ``.eeg`` or ``.fdt``, or a file that decompresses beyond the free
  memory is an error that names the file.
- NaN or infinite samples are an error that names the channel and time, except NaN under a ``BAD``
  annotation or in a channel that is marked bad.
- Of files with the same samples, byte for byte, only the first is used. The ``duplicate`` finding is
  serious if their subjects or labels differ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from eegfold.config.source import SourceSettings
from eegfold.io.formats.cnt import open_cnt
from eegfold.io.formats.edf import open_edf, open_gdf
from eegfold.io.formats.eeglab import open_eeglab
from eegfold.io.formats.fif import open_fif
from eegfold.io.formats.mff import open_mff
from eegfold.io.formats.opened_file import OpenedFile
from eegfold.io.formats.vendors import open_brainvision, open_curry, open_generic
from eegfold.io.formats.xdf import open_xdf
from eegfold.io.tables.loader import TABLE_SUFFIXES


@dataclass(frozen=True)
class FileFormat:
    """A recording format.

    Attributes
    ----------
    name : str
    suffixes : tuple of str
        The lowercase suffixes of the file to open.
    open_file : callable
        Takes the file's absolute path and the ``SourceSettings``, and returns an ``OpenedFile``. It may
        raise any exception for a damaged file.
    companion_suffixes : tuple of str
        The suffixes of the other files of a recording, starting with the one that holds the samples.
    package : str or None
        The package that MNE imports to read the format. ``pyproject.toml`` must list it.
    is_array : bool
        Whether ``io.arrays`` reads the format instead of ``open_file``. Such files often hold other data.
    """

    name: str
    suffixes: tuple[str, ...]
    open_file: Callable[[Path, SourceSettings], OpenedFile] = open_generic
    companion_suffixes: tuple[str, ...] = ()
    package: str | None = None
    is_array: bool = False


FORMATS = (
    FileFormat("EDF", (".edf",), open_edf),
    FileFormat("BDF", (".bdf",), open_edf),
    FileFormat("GDF", (".gdf",), open_gdf),
    FileFormat(
        "BrainVision", (".vhdr", ".ahdr"), open_brainvision, companion_suffixes=(".eeg", ".dat", ".vmrk")
    ),
    FileFormat("EEGLAB", (".set",), open_eeglab, companion_suffixes=(".fdt",)),
    FileFormat("FIF", (".fif", ".fif.gz"), open_fif),
    FileFormat("XDF", (".xdf", ".xdfz"), open_xdf),
    FileFormat("Neuroscan or ANT", (".cnt",), open_cnt, package="antio"),
    FileFormat("EGI", (".mff",), open_mff, package="mffpy"),
    FileFormat(
        "Curry", (".cdt", ".dap"), open_curry, companion_suffixes=(".dat", ".rs3"), package="curryreader"
    ),
    FileFormat("Neuroelectrics", (".nedf",), package="defusedxml"),
    FileFormat("Persyst", (".lay",)),
    FileFormat("eXimia", (".nxe",)),
    FileFormat("NumPy archive", (".npz",), is_array=True),
    FileFormat("NumPy array", (".npy",), is_array=True),
    FileFormat("MATLAB", (".mat",), is_array=True),
)
FALLBACK_FORMAT = FileFormat("other", ())
"""Any other format of ``mne.io.read_raw``. Their suffixes are too common to search a directory for."""


def find_format(path: Path) -> FileFormat | None:
    """Return the registered format that has the suffix of ``path``, or None."""
    name = path.name.lower()
    return next((file_format for file_format in FORMATS if name.endswith(file_format.suffixes)), None)


def find_header_file(path: Path) -> Path:
    """Return the header of a companion file, such as the ``.vhdr`` of an ``.eeg``, or else ``path``."""
    for file_format in FORMATS:
        if path.suffix.lower() in file_format.companion_suffixes:
            for header in map(path.with_suffix, file_format.suffixes):
                if header.is_file():
                    return header
    return path


def format_supported_suffixes() -> str:
    """List the main suffix of every recording and table format, for a message."""
    return ", ".join([*(file_format.suffixes[0] for file_format in FORMATS), *TABLE_SUFFIXES])
