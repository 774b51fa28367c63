"""Damaged files never crash a reader, exhaust its resources or make it print."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the resource limits are only enforced on Linux")
def test_damaged_files_are_read_or_reported_within_resource_limits(tmp_path):
    command = [sys.executable, "-m", "helpers.damaged_files", tmp_path, "1"]
    process = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True
    )
    cases = [json.loads(line) for line in process.stdout.splitlines()]
    assert len(cases) > 90
    for name, damage, outcome, message in cases:
        assert outcome in ("success", "validation_issue", "input_error"), (damage, message)
        # A bit flip in the samples is undetectable, and a truncation may remove nothing that is read.
        if ": bit " not in damage and ": truncated " not in damage:
            assert name in message, damage
