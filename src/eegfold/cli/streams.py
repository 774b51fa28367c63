"""Standard streams that cannot abort a command, whatever their encoding and even if their reader exits."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO, cast


class _TolerantStream:
    """A proxy of a text stream that discards its output once the pipe is closed, as by ``head``."""

    def __init__(self, stream: TextIO) -> None:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        self._stream = stream
        self.is_broken = False

    def write(self, text: str) -> int:
        with self._ignore_closed_pipe():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._ignore_closed_pipe():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _ignore_closed_pipe(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a closed pipe as EINVAL.
                raise
            self.is_broken = True
            # Otherwise the interpreter's final flush of the buffered text would fail too.
            with suppress(OSError), Path(os.devnull).open("wb") as null_device:
                os.dup2(null_device.fileno(), self._stream.fileno())


@contextmanager
def protect_standard_streams() -> Iterator[None]:
    """During the block, escape what stdout and stderr cannot encode, and ignore a closed pipe."""
    stdout, stderr = (cast(TextIO, _TolerantStream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            yield
        finally:
            stdout.flush()


def is_stdout_broken() -> bool:
    """Return whether the reader of stdout has closed the pipe."""
    return isinstance(sys.stdout, _TolerantStream) and sys.stdout.is_broken
