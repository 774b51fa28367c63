import os
import shlex
import signal
from pathlib import Path

import pytest
from helpers.report_errors import raise_section_errors
from hypothesis import settings

from eegfold.cli import main

# Some tests load ONNX Runtime through mne-icalabel, which leaves its telemetry enabled.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# No test may depend on an earlier one or write to the user's cache. Tests of the cache name a directory.
os.environ["EEGFOLD_CACHE"] = "off"
# A shell starts background jobs with SIGINT ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

LONG_FILES = {
    "test_browser.py",
    "test_docs.py",
    "test_interruptions.py",
    "test_lsl.py",
    "test_null_designs.py",
    "test_replay.py",
}


def pytest_collection_modifyitems(items):
    """Start the long files first, so that no xdist worker is left to finish one alone."""
    items.sort(key=lambda item: item.path.name not in LONG_FILES)


@pytest.fixture(autouse=True, scope="session")
def fail_on_report_errors():
    """A report section that raises is only logged in production, but must fail any test."""
    with raise_section_errors():
        yield


@pytest.fixture(autouse=True, scope="session")
def keep_idle_workers():
    """Reuse the local workers across tests, because each new one spends seconds on imports."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eegfold.execution.local_backend._IDLE_TIMEOUT_SECONDS", 600.0)
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory of public recordings, which are not part of the project."""
    directory = os.environ.get("EEGFOLD_DATA")
    if not directory:
        pytest.skip("EEGFOLD_DATA is not set, so the checks on real recordings are skipped")
    return Path(directory)


@pytest.fixture
def run_command(capsys):
    """A function that runs a command line in this process, and returns (exit status, stdout, stderr)."""

    def run_line(line):
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(line))
        return exit_info.value.code, *capsys.readouterr()

    return run_line
