"""Pretrained weights, read from JSON and safetensors only.

braindecode's ``from_pretrained`` is not used: it falls back to pickle, imports the names that
``config.json`` contains, and ignores missing weights.
"""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from eegfold.utils.digests import compute_digest, compute_file_hash
from eegfold.utils.errors import InputError

_CONFIG_FILE, _WEIGHTS_FILE = "config.json", "model.safetensors"
_HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Checkpoint:
    """The weights at ``location``: an absolute directory, or an ID on the Hugging Face Hub."""

    location: str

    @classmethod
    def from_location(cls, location: str) -> Self:
        """Create a checkpoint without reading it. An existing directory takes precedence over a hub ID."""
        path = Path(location).expanduser()
        return cls(str(path.absolute()) if path.is_dir() else location)

    def read_config(self) -> dict[str, Any]:
        """Read the arguments of the constructor. ``chs_info`` is reduced to the list ``channels``."""
        file = self._find_file(_CONFIG_FILE)
        try:
            config = {**json.loads(file.read_bytes())}
            config["channels"] = [channel["ch_name"] for channel in config.pop("chs_info", None) or ()]
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise InputError(f"{file} is not the configuration of a braindecode model: {error}.") from error
        return config

    def load_weights(self) -> dict[str, NDArray]:
        """Load the weights by name. This imports PyTorch, because NumPy lacks bfloat16."""
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        file = self._find_file(_WEIGHTS_FILE)
        try:
            tensors = load_file(file)
        except (OSError, SafetensorError) as error:
            raise InputError(f"{file} is damaged: {error}. Download or save it again.") from error
        return {
            name: (tensor.float() if tensor.is_floating_point() else tensor).numpy()
            for name, tensor in tensors.items()
        }

    def compute_digest(self) -> str:
        """Compute the digest of the configuration and the weights."""
        file = self._find_file(_WEIGHTS_FILE)
        status = file.stat()
        return compute_digest(self.read_config(), _hash_file(file, status.st_mtime_ns, status.st_size))

    def _find_file(self, name: str) -> Path:
        """Return the path of a file of the checkpoint, which is downloaded if necessary."""
        if _HUB_ID_PATTERN.fullmatch(self.location):
            directory = _download_snapshot(self.location)
        elif not (directory := Path(self.location)).is_dir():
            raise InputError(
                f"The checkpoint '{self.location}' is neither a directory nor a hub ID such as "
                "'braindecode/cbramod-pretrained'."
            )
        if not (directory / name).is_file():
            raise InputError(
                f"The checkpoint '{self.location}' has no {name}. It needs {_CONFIG_FILE} and "
                f"{_WEIGHTS_FILE}, which braindecode's save_pretrained writes. Pickled weights (.bin, .pt, "
                ".pth) are never loaded, because they can run code."
            )
        return directory / name


@dataclass(frozen=True, eq=False)
class StoredCheckpoint:
    """A checkpoint in memory, as a model file holds it. Its methods are those of `Checkpoint`."""

    config: dict[str, Any]
    weights: dict[str, NDArray]

    def read_config(self) -> dict[str, Any]:
        return self.config

    def load_weights(self) -> dict[str, NDArray]:
        return self.weights

    def compute_digest(self) -> str:
        return compute_digest(self.config, *self.weights.values())


@cache
def _download_snapshot(hub_id: str) -> Path:
    """Download the two files of a checkpoint to the hub client's cache, and return their directory."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(hub_id, allow_patterns=[_CONFIG_FILE, _WEIGHTS_FILE]))
    except Exception as error:  # The client passes on the exceptions of its HTTP library.
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"The checkpoint '{hub_id}' is not a directory, and cannot be downloaded from the Hugging Face "
            f"Hub: {cause}. Check the name and the connection. For a gated model, accept its terms and run "
            "'hf auth login'."
        ) from error


@cache
def _hash_file(file: Path, modification_time: int, size: int) -> str:
    """Compute a file's SHA-256. The other arguments only identify its version in the cache."""
    return compute_file_hash(file)
