"""The docs' examples, run on small simulated data, or only parsed where they need more than that."""

import ast
import inspect
import re
import runpy
import shlex
import shutil
import socket
import sys
import tomllib
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import eegfold
from eegfold import cli
from eegfold.api.preparation import check_request
from eegfold.api.request import Request
from eegfold.config.loader import OPTIONS, parse_assignment, read_presets
from eegfold.config.study import Study

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
COMMANDS = get_command(cli.app).commands
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", flags=re.DOTALL | re.MULTILINE)

OTHER_PROGRAMS = {"cd", "dask", "export", "make", "pip", "python", "python3.14", "source", "unzip"}
NEEDS_EXTERNAL_RESOURCES = re.compile(
    r"faced|eegmmidb|moabb:|scheduler|stream|publish|markers|cuda", flags=re.IGNORECASE
)
NETWORK_LIBRARIES = ("dask_jobqueue", "distributed", "mne_lsl", "moabb")
DEFAULT_OPTIONS = {"models": "lda", "folds": "2"}
"""Added to an example command that does not set them."""
OVERRIDDEN_OPTIONS = {"permutations": "3", "speed": "0", "subjects": "4", "items": "2"}
"""These replace an example's values."""


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


for_every_page = pytest.mark.parametrize("page", PAGES, ids=get_page_name)


def extract_examples(page):
    """Yield (language, text) for each Python block and each shell command, in order."""
    for language, text in CODE_BLOCK.findall(PAGES[page]):
        if language == "python":
            yield language, text
        elif language in ("", "sh"):
            lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines())
            yield from (("sh", shlex.join(words)) for words in lines if words)


def split_command(command):
    """Split a command into words, without the environment variables that precede the program."""
    return shlex.split(re.sub(r"^([A-Z_]+=\S+ )+", "", command))


def check_options(options):
    check_request(Request.from_arguments("recordings", options))


def check_command(name, *arguments):
    """Parse a command and validate its settings, without running it."""
    params = COMMANDS[name].make_context(name, list(arguments)).params
    settings = dict(map(parse_assignment, params.get("assignments") or ()))
    check_options({key: params[key] for key in {*OPTIONS, "preset"} & params.keys()} | {"settings": settings})
    return params


def check_calls(code):
    """Each call of `eegfold.X` must fit its signature, with the rest being options."""
    for call in ast.walk(ast.parse(code)):
        if isinstance(call, ast.Call) and ast.unparse(call.func).count(".") == 1:
            module, name = ast.unparse(call.func).split(".")
            if module == "eegfold":
                keywords = {keyword.arg: None for keyword in call.keywords}
                bound = inspect.signature(getattr(eegfold, name)).bind(*call.args, **keywords)
                check_options(bound.arguments.get("options", {}))


def run_shortened_command(name, *arguments):
    params = check_command(name, *arguments)
    defaults = DEFAULT_OPTIONS | ({"models": "ridge"} if params.get("target") else {})
    extra_arguments = [
        f"--{key}={value}" for key, value in defaults.items() if key in params and params[key] is None
    ]
    extra_arguments += [f"--{key}={value}" for key, value in OVERRIDDEN_OPTIONS.items() if params.get(key)]
    if params.get("search"):
        extra_arguments.append("--permutations=3")
    with pytest.raises(SystemExit) as exit_info:
        cli.main([name, *arguments, *extra_arguments])
    assert exit_info.value.code == 0, shlex.join([name, *arguments])
    if params.get("report"):
        page = Path(params["report"]).read_text("utf-8")
        for text in ("new learner", "<h3>equations</h3>", "<td>face 1</td>", "On new people and new items"):
            assert text in page


def write_edf(path, recording, events=()):
    signals = [
        edfio.EdfSignal(samples.astype(float), recording.sfreq, label=channel, physical_dimension="uV")
        for channel, samples in zip(recording.channels, recording.load().data, strict=True)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    edfio.Edf(signals, annotations=events).write(path)


def write_motor_study(directory):
    names = ["recordings/S001/run1.edf", "recordings/S002/run1.edf", "recordings/S003/run1.edf", "new.edf"]
    simulation = eegfold.Simulation(subjects=len(names), trials_per_class=5, classes=2, labels="trial")
    for name, recording in zip(names, simulation.make_recordings(), strict=True):
        events = [
            edfio.EdfAnnotation(trial.onset, trial.duration, "T1" if trial.label == "familiar" else "T2")
            for trial in recording.trials.itertuples()
        ]
        write_edf(directory / name, recording, events)


def write_resting_study(directory):
    simulation = eegfold.Simulation(subjects=12, trials_per_class=1, classes=2, labels="subject")
    participants = []
    for index, recording in enumerate(simulation.make_recordings()):
        write_edf(directory / f"S{index:02}.edf", recording)
        group = "patient" if recording.trials["label"].iloc[0] == "familiar" else "control"
        participants.append({"subject": f"S{index:02}", "group": group, "age": 20 + 7 * index % 40})
    pd.DataFrame(participants).to_csv(directory / "participants.csv", index=False)


def write_erp_study(directory):
    """Write noise in muse-lsl's layout, with a marker every 0.625 s."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(0, 10, (42 * 160, 4)), columns=["TP9", "AF7", "AF8", "TP10"])
    table.insert(0, "timestamps", 1000 + table.index / 256)
    table["Marker0"] = 0
    table.loc[160 * np.arange(1, 41), "Marker0"] = rng.permutation([1, 2] * 20)
    directory.mkdir()
    table.to_csv(directory / "data.csv", index=False)


@pytest.fixture(scope="module")
def simulated_directory(tmp_path_factory):
    """Simulated data under the names that the examples use."""
    directory = tmp_path_factory.mktemp("simulated")
    write_motor_study(directory)
    write_resting_study(directory / "rest")
    write_erp_study(directory / "faces")
    windows = eegfold.load(directory / "recordings", pattern="{subject}/*.edf", clean=False, jobs=1)
    windows.to_frame().to_csv(directory / "features.csv", index=False)
    return directory


@pytest.fixture
def offline_directory(simulated_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(simulated_directory, tmp_path / "work"))
    monkeypatch.setenv("EEGFOLD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    # liblsl opens its sockets in compiled code, so the libraries are hidden too.
    for library in NETWORK_LIBRARIES:
        monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.setattr(
        socket.socket, "__init__", lambda *_, **__: pytest.fail("An example opened a socket.")
    )


@pytest.mark.usefixtures("offline_directory")
@pytest.mark.parametrize("page", [page for page in PAGES if any(extract_examples(page))], ids=get_page_name)
def test_examples_run_in_order(page):
    variables = {}
    for language, text in extract_examples(page):
        if language == "python":
            check_calls(text)
            if not NEEDS_EXTERNAL_RESOURCES.search(text):
                exec(text, variables)
            continue
        program, *arguments = split_command(text)
        if program != "eegfold":
            assert program in OTHER_PROGRAMS, f"If this is no command, give its block a language: {text}"
        # The familiarity example's data comes from a benchmark script.
        elif NEEDS_EXTERNAL_RESOURCES.search(text) or "--preset familiarity" in text:
            check_command(*arguments)
        else:
            run_shortened_command(*arguments)


@for_every_page
def test_study_files_are_valid(page):
    for language, text in CODE_BLOCK.findall(PAGES[page]):
        if language == "toml" and "datasets" not in (tables := tomllib.loads(text)):
            check_options({"settings": tables})
        elif language == "toml":
            Study.model_validate(tables)


@for_every_page
def test_commands_options_and_settings_in_the_text_exist(page):
    parameters = [parameter for command in COMMANDS.values() for parameter in command.params]
    flags = {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}
    sections = Study().model_dump()
    for span in re.findall(r"`([^`]+)`", CODE_BLOCK.sub("", PAGES[page])):
        if span.startswith(("--", "eegfold ")):
            benchmark_flags = {"--development", "--files", "--null-only", "--times"}
            assert set(re.findall(r"--[a-z-]+", span)) <= flags | benchmark_flags | {"--help", "--version"}, (
                span
            )
        if match := re.match(r"eegfold ([a-z]+)", span):
            assert match[1] in COMMANDS, span
        if match := re.match(r"eegfold\.(?!json)(\w+)", span):
            assert match[1] in dir(eegfold), span
        match = re.match(r"(?:--set '?)?(\w+)\.(?!csv|html|parquet)([a-z_]+)", span)
        if match and sections.get(match[1]):
            assert match[2] in sections[match[1]], span


@for_every_page
def test_links_scripts_and_make_targets_exist(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], file
    for path in re.findall(r"\b(?:benchmarks|docs|src|tests)/[\w/.-]*\w", PAGES[page]):
        assert (ROOT / path).exists(), path
    for names in re.findall(r"benchmarks/speed\.py((?: [a-z_]+)+)", PAGES[page]):
        assert all((ROOT / "benchmarks" / "comparisons" / f"{name}.py").exists() for name in names.split())
    for target in re.findall(r"(?m)(?:^|`)make (\w+)(?:`| *#|$)", PAGES[page]):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text("utf-8")


def test_readme_links_to_every_page():
    readme, *others = PAGES
    assert [name for name in map(get_page_name, others) if f"({name}" not in PAGES[readme]] == []


def test_architecture_page_matches_layers_and_modules():
    text = PAGES[ROOT / "docs" / "architecture.md"]
    (contract,) = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"][
        "contracts"
    ]
    assert re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| `[^|]+", text))) == contract["layers"][::-1]
    modules = re.findall(r"`(?!docs|src|tests)(\w+/[\w/.]+)`", text)
    assert [path for path in modules if not (ROOT / "src" / "eegfold" / path).exists()] == []


def test_presets_are_documented():
    assert [
        name for name in read_presets() if f"## `{name}`" not in PAGES[ROOT / "docs" / "studies.md"]
    ] == []


def test_reference_pages_are_current():
    expected = runpy.run_path(str(ROOT / "docs" / "generate_reference.py"))["render_pages"]()
    committed = {page.name: text for page, text in PAGES.items() if page.parent.name == "reference"}
    assert committed == expected, "Run `make docs`."
