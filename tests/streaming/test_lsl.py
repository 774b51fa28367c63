"""Runs lsl_checks.py in a network namespace. A liblsl outlet listens on every interface, so the namespace
has only the loopback interface.
"""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net"]


def test_lsl_checks_pass_in_a_network_namespace(tmp_path):
    if not find_spec("mne_lsl"):
        pytest.skip("mne-lsl is not installed")
    if (
        not shutil.which("unshare")
        or subprocess.run([*UNSHARE_COMMAND, "true"], capture_output=True).returncode
    ):
        pytest.skip("a network namespace cannot be created, so real LSL streams are not tested")
    checks_path = Path(__file__).with_name("lsl_checks.py")
    pytest_command = [
        sys.executable,
        "-m",
        "pytest",
        "--quiet",
        "--basetemp",
        tmp_path / "inner",
        checks_path,
    ]
    process = subprocess.run([*UNSHARE_COMMAND, *pytest_command], capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "skipped" not in process.stdout, process.stdout
