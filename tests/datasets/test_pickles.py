"""The restricted unpickler for NumPy arrays."""

import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

from eegfold.datasets.pickles import read_pickled_arrays
from eegfold.utils.errors import InputError

ARRAY = np.arange(24.0).reshape(2, 3, 4)
ARRAY_VARIANTS = [
    ARRAY,
    np.asfortranarray(ARRAY),
    ARRAY.transpose(1, 0, 2),
    ARRAY[:, ::2],
    ARRAY.astype(">f4"),
    ARRAY.astype("u1"),
]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("array", ARRAY_VARIANTS)
def test_array_round_trip(write_file, protocol, array):
    path = write_file("a.pkl", pickle.dumps(array, protocol))
    np.testing.assert_array_equal(read_pickled_arrays(path)["data"], array)


def test_read_python_2_dictionary(write_file):
    """Python 2 wrote bytes as ``str`` (opcodes U and T), with the module names of NumPy 1."""
    values = np.array([1.5, -200.25])
    content = (
        b"\x80\x02}U\x06labelscnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02f8K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T" + struct.pack("<i", 16) + values.tobytes() + b"tbs."
    )
    np.testing.assert_array_equal(read_pickled_arrays(write_file("a.dat", content))["labels"], values)


def test_code_in_a_pickle_is_not_executed(write_file, tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "created",)

    with pytest.raises(InputError, match=r"a\.pkl contains .*could run code"):
        read_pickled_arrays(write_file("a.pkl", {"data": ARRAY, "other": FileCreator()}))
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("dtype", [object, "U3", [("a", object)]])
def test_non_numeric_array_raises(write_file, dtype):
    with pytest.raises(InputError, match="a non-numeric array"):
        read_pickled_arrays(write_file("a.pkl", np.zeros(2, dtype)))


@pytest.mark.parametrize("content", [b"", b"some text", pickle.dumps(ARRAY)[:-40]])
def test_damaged_file_raises_with_the_original_cause(write_file, content):
    with pytest.raises(InputError, match=r"a\.pkl is damaged") as exc_info:
        read_pickled_arrays(write_file("a.pkl", content))
    assert exc_info.value.__cause__ is not None
