"""A fuzzer that damages simulated files of every format and reads them under memory and time limits.

Run ``python -m helpers.damaged_files DIRECTORY N_BIT_FLIPS [FILE_NAME ...]`` from the tests directory. Each
damaged file is read in a child process, so that a crash is detected. One JSON line is printed per case: the
file name, the damage, the outcome and the message.
"""

import io
import json
import os
import pickle
import re
import resource
import signal
import struct
import sys
import tempfile
import warnings
import zipfile
from functools import partial
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import psutil
from helpers import recordings
from scipy.io import savemat

from eegfold.utils.errors import InputError

MAX_EXTRA_BYTES = 1_500_000_000
MAX_CPU_SECONDS = 10
HUGE_UINT32 = struct.pack("<I", 2**31 - 9)


def make_sample_table():
    frame = pd.DataFrame(recordings.make_noise(n_seconds=3).T.round(2), columns=recordings.CHANNELS)
    return frame.assign(time=frame.index / 100, label=frame.index // 100)


def write_epochs(path):
    epochs = mne.make_fixed_length_epochs(recordings.make_raw(), 1, preload=True, verbose="error")
    epochs.save(path, verbose="error")


def write_deap(path):
    arrays = {"data": recordings.make_noise(n_channels=40, n_seconds=4)[None], "labels": np.ones((1, 4))}
    path.parent.mkdir()
    if path.suffix == ".mat":
        savemat(path, arrays)
    else:
        path.write_bytes(pickle.dumps(arrays, protocol=2))


WRITERS = {
    **recordings.WRITERS,
    "a_raw.fif.gz": recordings.write_fif,
    "a-epo.fif": write_epochs,
    "a.csv": lambda path: make_sample_table().to_csv(path, index=False),
    "a.xlsx": lambda path: make_sample_table().to_excel(path, index=False),
    "a.parquet": lambda path: make_sample_table().to_parquet(path),
    "data_preprocessed_matlab/s01.mat": write_deap,
    "data_preprocessed_python/s01.dat": write_deap,
}


def overwrite_bytes(content, offset, replacement):
    return content[:offset] + replacement + content[offset + len(replacement) :]


def rewrite_worksheet(content, transform):
    """Replace the XML of a workbook's first sheet by the byte chunks that ``transform`` returns for it."""
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as original,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as modified,
    ):
        for name in original.namelist():
            with modified.open(name, "w") as member:
                xml = original.read(name)
                member.writelines(transform(xml) if "sheet1" in name else [xml])
    return buffer.getvalue()


def add_last_cell(xml):
    """Add a value in the last row and column that Excel allows."""
    row = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
    return [xml.replace(b"</sheetData>", row)]


def pad_worksheet(xml):
    """Insert 1.1 GB of spaces before the closing tag."""
    return [xml[:-12], *[b" " * 2**24] * 66, xml[-12:]]


def make_oversized_parquet(_content):
    """Create a Parquet file of a few kilobytes that holds a billion cells."""
    import pyarrow.parquet

    buffer = io.BytesIO()
    row_group = pyarrow.table({name: np.zeros(2_000_000, bool) for name in "abcde"})
    with pyarrow.parquet.ParquetWriter(buffer, row_group.schema, compression="zstd") as writer:
        for _ in range(100):
            writer.write_table(row_group, row_group_size=len(row_group))
    return buffer.getvalue()


EDF_CORRUPTIONS = {
    "record count": lambda content: overwrite_bytes(content, 236, b"99999999"),
    "long records": lambda content: overwrite_bytes(content, 244, b"99999999"),
    "short records": lambda content: overwrite_bytes(content, 244, b"0.000001"),
    "channel count": lambda content: overwrite_bytes(content, 252, b"9999"),
    "sample count": lambda content: overwrite_bytes(content, 256 + 216 * 4, b"99999999"),
}
CORRUPTIONS = {
    "a.edf": EDF_CORRUPTIONS,
    "a.bdf": EDF_CORRUPTIONS,
    "a.gdf": {
        "record count": lambda content: overwrite_bytes(content, 236, HUGE_UINT32),
        "channel count": lambda content: overwrite_bytes(content, 252, HUGE_UINT32),
    },
    "a.vhdr": {
        "channel count": lambda content: content.replace(
            b"NumberOfChannels=3", b"NumberOfChannels=2000000000"
        ),
        "sampling rate": lambda content: re.sub(
            rb"SamplingInterval=.*", b"SamplingInterval=0.000001", content
        ),
    },
    "a_raw.fif": {
        "tag size": lambda content: overwrite_bytes(content, 44, HUGE_UINT32[::-1]),
        "tag cycle": lambda content: overwrite_bytes(content, 68, b"\0\0\0\x24"),
    },
    "a.xdf": {
        "sample count": lambda content: content.replace(
            b"\x04" + struct.pack("<I", 1000), b"\x04" + HUGE_UINT32
        ),
        "channel count": lambda content: content.replace(
            b"3</channel_count><nominal_srate>100", b"999</channel_count><nominal_srate>1"
        ),
    },
    "a.csv": {
        "one wide row": lambda content: b"1," * 50_000 + b"\n" + b"1\n" * 5_000_000,
        "column count": lambda content: b"1," * 2_000_000,
        "NUL bytes": lambda content: overwrite_bytes(content, len(content) - 1000, bytes(512)),
    },
    "a.xlsx": {
        "last cell": partial(rewrite_worksheet, transform=add_last_cell),
        "decompressed size": partial(rewrite_worksheet, transform=pad_worksheet),
    },
    "a.parquet": {"decompressed size": make_oversized_parquet},
    "data_preprocessed_matlab/s01.mat": {
        "element size": lambda content: overwrite_bytes(content, 132, HUGE_UINT32),
        "array shape": lambda content: overwrite_bytes(content, 168, HUGE_UINT32),
    },
    "data_preprocessed_python/s01.dat": {
        "memo index": lambda content: content[:3] + b"r" + HUGE_UINT32 + content[3:],
    },
}
"""For each file name, the format-specific corruptions, which a reader must always report."""


def generate_damaged_contents(name, content, n_bit_flips):
    """Yield a description and the bytes of each truncation, bit flip and corruption of one file."""
    rng = np.random.default_rng(0)
    for fraction in (0.003, 0.1, 0.97):
        yield f"truncated to {fraction}", content[: int(fraction * len(content))]
    for _ in range(n_bit_flips):
        # Most flips are in the first bytes, where the headers are.
        max_offset = min(rng.choice([300, 1500, len(content)]), len(content))
        offset = int(rng.integers(max_offset))
        bit = int(rng.integers(8))
        yield (
            f"bit {bit} of byte {offset}",
            overwrite_bytes(content, offset, bytes([content[offset] ^ 1 << bit])),
        )
    for description, corrupt in CORRUPTIONS.get(name, {}).items():
        yield description, corrupt(content)


def read_outcome(path):
    """Read ``path`` with all of its samples, and return the outcome and its message."""
    try:
        source = recordings.read_data(path)
        if source.validation_issues:
            return "validation_issue", source.validation_issues[0].message
        for recording in source.recordings:
            assert np.isfinite(recording.load().data).all()
    except InputError as error:
        return "input_error", str(error)
    except BaseException as error:
        return "traceback", repr(error)
    return "success", ""


def limit_resources():
    """Limit the memory, CPU time and wall time of this process, and disable core dumps."""
    max_bytes = psutil.Process().memory_info().vms + MAX_EXTRA_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(30 * MAX_CPU_SECONDS)


def read_in_child_process(path):
    """Run ``read_outcome`` under resource limits. Any output, including a warning, gives "printed"."""
    with tempfile.TemporaryFile("w+") as result_file, tempfile.TemporaryFile("w+") as output_file:
        child_pid = os.fork()
        if child_pid == 0:
            limit_resources()
            os.dup2(output_file.fileno(), 1)
            os.dup2(output_file.fileno(), 2)
            print(json.dumps(read_outcome(path)), file=result_file, flush=True)
            os._exit(0)
        _, status = os.waitpid(child_pid, 0)
        result_file.seek(0)
        output_file.seek(0)
        output = output_file.read()
        if status:
            return "killed", f"{signal.strsignal(os.WTERMSIG(status))} {output}"
        return ("printed", output) if output else json.load(result_file)


def main(root, n_bit_flips, *names):
    warnings.simplefilter("always")
    for index, name in enumerate(names or WRITERS):
        directory = Path(root, str(index))
        directory.mkdir(parents=True)
        WRITERS[name](directory / name)
        # Reading the intact file also imports its reader, so that the child processes need not.
        outcome, message = read_outcome(directory / name)
        assert outcome in ("success", "validation_issue"), message
        for file in sorted(filter(Path.is_file, directory.rglob("*"))):
            file_name, original = file.relative_to(directory).as_posix(), file.read_bytes()
            for description, content in generate_damaged_contents(file_name, original, int(n_bit_flips)):
                file.write_bytes(content)
                outcome, message = read_in_child_process(directory / name)
                print(json.dumps([name, f"{file_name}: {description}", outcome, message]), flush=True)
            file.write_bytes(original)


if __name__ == "__main__":
    main(*sys.argv[1:])
