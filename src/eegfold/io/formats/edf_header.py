"""The fields of EDF, BDF and GDF headers that MNE reads but does not expose."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

_BLOCK_SIZE = 256
"""The size in bytes of the fixed header, and of each signal's header, in all three formats."""
_SAMPLE_COUNT_OFFSET = 216
"""The bytes per signal that precede the field with the number of samples per data record."""

# These tables must agree with MNE, which reads every other unit as volts. "\x83\xca" is µ in Shift JIS.
_EDF_VOLTS_PER_UNIT = {"uV": 1e-6, "\xb5V": 1e-6, "\x83\xcaV": 1e-6, "mV": 1e-3}
_GDF_VOLTS_PER_UNIT_CODE = {4275: 1e-6, 4274: 1e-3}


@dataclass(frozen=True)
class SignalHeader:
    """The header of one signal.

    Attributes
    ----------
    n_samples_per_record : int
    gain : float
        The factor by which MNE multiplies the physical values to give volts.
    is_annotation : bool
        True for an EDF+ or BDF+ annotation signal, which is not a channel in MNE.
    """

    n_samples_per_record: int
    gain: float
    is_annotation: bool = False


@dataclass(frozen=True)
class EdfHeader:
    """The layout of an EDF or BDF file.

    Attributes
    ----------
    signals : list of SignalHeader
        In the order of a data record.
    signal_offsets : list of int
        The byte offset of each signal in a data record, followed by the record's size.
    data_offset : int
        The byte offset of the first data record.
    n_declared_records, n_stored_records : int
        The number of data records according to the header, and according to the file size.
    is_discontinuous : bool
        True for EDF+D and BDF+D, whose data records may have gaps between them.
    """

    signals: list[SignalHeader]
    signal_offsets: list[int]
    data_offset: int
    n_declared_records: int
    n_stored_records: int
    is_discontinuous: bool


def read_edf_header(path: Path) -> EdfHeader:
    """Read the header of an EDF or BDF file, without its samples.

    Parameters
    ----------
    path : Path

    Returns
    -------
    EdfHeader
    """
    with path.open("rb") as file:
        fixed_header = file.read(_BLOCK_SIZE)
        n_signals = int(_trim_field(fixed_header[252:256]))
        signals = _parse_edf_signal_headers(file.read(_BLOCK_SIZE * n_signals), n_signals)
    bytes_per_sample = 3 if path.suffix.lower() == ".bdf" else 2
    signal_offsets = [0]
    for signal in signals:
        signal_offsets.append(signal_offsets[-1] + signal.n_samples_per_record * bytes_per_sample)
    data_offset = _BLOCK_SIZE * (n_signals + 1)
    return EdfHeader(
        signals=signals,
        signal_offsets=signal_offsets,
        data_offset=data_offset,
        n_declared_records=int(_trim_field(fixed_header[236:244])),
        n_stored_records=(path.stat().st_size - data_offset) // signal_offsets[-1],
        is_discontinuous=fixed_header[192:197] in (b"EDF+D", b"BDF+D"),
    )


def read_gdf_signal_headers(path: Path) -> list[SignalHeader]:
    """Read the signal headers of a GDF 1 or GDF 2 file.

    Parameters
    ----------
    path : Path

    Returns
    -------
    list of SignalHeader

    Raises
    ------
    ValueError
        If the version is invalid, or the file is too short for its declared number of channels.
    """
    with path.open("rb") as file:
        fixed_header = file.read(_BLOCK_SIZE)
        is_version_1 = float(fixed_header[4:8]) < 1.9  # Versions from 1.9 have the layout of GDF 2.
        n_signals = int.from_bytes(fixed_header[252:256] if is_version_1 else fixed_header[252:254], "little")
        if _BLOCK_SIZE * n_signals > path.stat().st_size:
            raise ValueError(f"it is too short for {n_signals:,} channels")
        # Each field is stored for all signals before the next field starts.
        fields = file.read(_BLOCK_SIZE * n_signals)
    if is_version_1:
        units = np.frombuffer(fields, "S8", n_signals, offset=96 * n_signals)
        gains = [1e-6 if unit.strip().startswith(b"uV") else 1.0 for unit in units]
    else:
        unit_codes = np.frombuffer(fields, "<u2", n_signals, offset=102 * n_signals)
        gains = [_GDF_VOLTS_PER_UNIT_CODE.get(int(code), 1.0) for code in unit_codes]
    sample_counts = np.frombuffer(fields, "<i4", n_signals, offset=_SAMPLE_COUNT_OFFSET * n_signals)
    return [SignalHeader(int(n_samples), gain) for n_samples, gain in zip(sample_counts, gains, strict=True)]


def has_mixed_sampling_rates(path: Path) -> bool:
    """Return whether ``path`` is an EDF, BDF or GDF file whose channels differ in sampling rate."""
    suffix = path.suffix.lower()
    if suffix not in (".edf", ".bdf", ".gdf"):
        return False
    signals = read_gdf_signal_headers(path) if suffix == ".gdf" else read_edf_header(path).signals
    return len({signal.n_samples_per_record for signal in signals if not signal.is_annotation}) > 1


def _parse_edf_signal_headers(fields: bytes, n_signals: int) -> list[SignalHeader]:
    """Parse EDF or BDF signal headers with edfio, as those of a file without data records.

    Given the real file, edfio would load all BDF samples, and reject malformed numbers that MNE accepts.
    """
    import edfio

    header = bytearray(b" " * 184)
    # The header size, a reserved field, the number of records, their duration and the number of signals.
    header += f"{_BLOCK_SIZE * (n_signals + 1):<8}{'':<44}{0:<8}{1:<8}{n_signals:<4}".encode()
    # edfio hides the signals labelled "EDF Annotations", but their offsets in a data record are needed.
    header += fields.replace(b"EDF Annotations", b"BDF Annotations")
    sample_counts_start = _BLOCK_SIZE + _SAMPLE_COUNT_OFFSET * n_signals
    for start in range(sample_counts_start, sample_counts_start + 8 * n_signals, 8):
        header[start : start + 8] = _trim_field(bytes(header[start : start + 8])).ljust(8)
    return [
        SignalHeader(
            n_samples_per_record=signal.samples_per_data_record,
            gain=_EDF_VOLTS_PER_UNIT.get(signal.physical_dimension.strip(), 1.0),
            is_annotation=signal.label.strip() == "BDF Annotations",
        )
        for signal in edfio.read_edf(bytes(header), header_encoding="latin-1").signals
    ]


def _trim_field(field: bytes) -> bytes:
    """Cut a header field at its first NUL byte, which some writers use instead of space padding."""
    return field.partition(b"\0")[0]
