"""Selection of the PyTorch device. PyTorch is imported when a function is called."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

if TYPE_CHECKING:
    import torch


def check_device(name: str) -> None:
    """Check that PyTorch finds a device. This imports PyTorch, so call it in a worker process.

    Parameters
    ----------
    name : str
        ``"auto"`` or a PyTorch device name, such as ``"cuda:1"``.

    Raises
    ------
    InputError
        If the device is not available.
    """
    with use_device(name):
        pass


@contextmanager
def use_device(name: str, seed: int = 0) -> Iterator[torch.device]:
    """Seed PyTorch and limit it to one CPU thread until the block exits.

    The caller's random state and number of threads are restored afterwards.

    Parameters
    ----------
    name : str
        A PyTorch device name, or ``"auto"`` for the CPU.
    seed : int, default=0
        The seed of PyTorch's generators.

    Yields
    ------
    torch.device
        The selected device.

    Raises
    ------
    InputError
        If the device is not available.
    """
    import torch

    device = _resolve_device(name)
    n_threads = torch.get_num_threads()
    n_gpus = 0 if device.type == "cpu" else torch.get_device_module(device).device_count()
    with torch.random.fork_rng(range(n_gpus), device_type=device.type if n_gpus else "cuda"):
        if n_gpus:
            torch.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield device
        finally:
            torch.set_num_threads(n_threads)


def _resolve_device(name: str) -> torch.device:
    """Convert ``name`` to a device, and check that it is available."""
    import torch

    device = torch.device("cpu" if name == "auto" else name)
    backend = torch.get_device_module(device)
    if not backend.is_available() or (device.index or 0) >= backend.device_count():
        raise InputError(
            f"PyTorch {torch.__version__} finds no '{name}' device. "
            f"Use {format_option('device', 'auto')} or {format_option('device', 'cpu')}."
        )
    return device
