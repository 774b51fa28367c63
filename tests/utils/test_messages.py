import ast
import json
import pickle
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

import eegfold
from eegfold.utils.errors import require_extra
from eegfold.utils.options import format_command, format_option, format_setting, use_interface


@pytest.mark.parametrize(
    ("formatter", "arguments", "expected_python", "expected_cli"),
    [
        (format_option, ("pattern",), "pattern=", "--pattern"),
        (format_option, ("jobs", 1), "jobs=1", "--jobs 1"),
        (format_option, ("clean", False), "clean=False", "--no-clean"),
        (format_option, ("pattern", "*.edf"), "pattern='*.edf'", "--pattern '*.edf'"),
        (
            format_setting,
            ("source.stream", "EEG"),
            "settings={'source.stream': 'EEG'}",
            "--set source.stream=EEG",
        ),
        (format_command, ("inspect",), "eegfold.inspect()", "`eegfold inspect`"),
    ],
)
def test_options_are_spelled_for_the_interface(formatter, arguments, expected_python, expected_cli):
    with use_interface("cli"):
        assert formatter(*arguments) == expected_cli
    assert formatter(*arguments) == expected_python


@pytest.mark.parametrize("value", ["a b", "$(id)", "it's", "a;b", "größe"])
def test_suggested_value_is_one_shell_word(value):
    with use_interface("cli"):
        assert shlex.split(format_option("label", value)) == ["--label", value]


def test_same_error_names_a_keyword_in_python_and_a_flag_in_the_command(run_command):
    with pytest.raises(eegfold.InputError, match=r"\(seed=\)"):
        eegfold.run("table.csv", seed="x")
    assert "(--seed)" in run_command("run table.csv --seed x --out out")[2]


def test_library_strings_spell_no_flag():
    package = Path(eegfold.__file__).parent
    flags = []
    for path in set(package.rglob("*.py")) - {*package.glob("cli/*.py"), package / "utils" / "options.py"}:
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        strings = [node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
        flags += [
            (path.name, node.value) for node in strings if re.search(r"(^|[ (`])--[a-z]", str(node.value))
        ]
    assert flags == []


def test_input_error_keeps_its_code_between_processes():
    error = pickle.loads(pickle.dumps(eegfold.InputError("message", code="example")))
    assert (str(error), error.code) == ("message", "example")


@pytest.mark.parametrize(
    ("origin", "expected_command"),
    [
        ({"url": "file:///a b.whl", "archive_info": {}}, "pip install 'eegfold[deep] @ file:///a b.whl'"),
        ({"url": "file:///a", "vcs_info": {"vcs": "git", "commit_id": "1f"}}, "@ git+file:///a@1f'"),
        ({"url": "file:///a", "dir_info": {}}, "pip install '.[deep]'"),
    ],
)
def test_install_hint_matches_the_installation_origin(monkeypatch, origin, expected_command):
    distribution = SimpleNamespace(read_text=lambda _: json.dumps(origin))
    monkeypatch.setattr("importlib.metadata.distribution", lambda _: distribution)
    with pytest.raises(eegfold.InputError) as error_info:
        require_extra("no_such_module", "deep", "This")
    assert str(error_info.value).endswith(expected_command)
