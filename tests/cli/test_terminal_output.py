import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer.core
from helpers.synthetic_tables import make_feature_table

from eegfold.cli import main

RUN_ARGUMENTS = ["run", "table.csv", "--models", "lda", "--protocols", "subject", "--out", "out"]
CLASS_NAMES = {"class0": "\x1b]0;title\x07\x1b[31mred", "class1": "顔\x9b2J"}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = make_feature_table(n_subjects=3, effect=3)
    table.assign(label=table["label"].map(CLASS_NAMES)).to_csv("table.csv", index=False)


def test_control_characters_in_names_are_printed_as_text(run_command):
    run_command("train table.csv --models lda --protocols subject --out a.eegfold")
    for line in ("inspect table.csv", "predict a.eegfold table.csv", "inspect '\x1b[31mred.csv' --verbose"):
        _, stdout, stderr = run_command(line)
        assert "\\x1b[31mred" in stdout + stderr
        assert not set("\x1b\x07\x9b") & set(stdout + stderr)


@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "ascii"])
def test_output_survives_a_legacy_encoding(monkeypatch, encoding):
    def run_with_encoding(*arguments):
        stream = io.TextIOWrapper(io.BytesIO(), encoding)
        monkeypatch.setattr(sys, "stdout", stream)
        with pytest.raises(SystemExit) as exit_info:
            main(arguments)
        assert exit_info.value.code == 0
        return stream.buffer.getvalue().decode(encoding)

    assert "Classes" in run_with_encoding("inspect", "table.csv")
    assert "--pattern" in run_with_encoding("run", "--help")
    assert "windows" in run_with_encoding("features", "table.csv", "--out", "f.parquet")
    assert set(json.loads(run_with_encoding("inspect", "table.csv", "--json"))["classes"]) == {
        *CLASS_NAMES.values()
    }


def test_run_writes_its_report_after_stdout_is_closed():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "eegfold", *RUN_ARGUMENTS]
    process = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE, text=True)
    os.close(write_descriptor)
    assert (process.returncode, process.stderr) == (0, "")
    assert Path("out/report.html").is_file()


def test_wildcards_are_not_expanded_on_windows(monkeypatch, capsys):
    class WindowsOs:
        name = "nt"

        def __getattr__(self, name):
            return getattr(os, name)

    Path("second.csv").write_text(Path("table.csv").read_text("utf-8").replace("\n0,", "\n9,"), "utf-8")
    monkeypatch.setattr(typer.core, "os", WindowsOs())
    monkeypatch.setattr(sys, "argv", ["eegfold", "inspect", ".", "--pattern", "*.csv"])
    with pytest.raises(SystemExit) as exit_info:
        main()
    assert exit_info.value.code == 0, capsys.readouterr().err
