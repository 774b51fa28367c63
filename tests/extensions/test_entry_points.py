"""The package that the docs show, built and installed outside the repository, from the command line."""

import re
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from helpers.plugins import QUICK_SETTINGS

import eegfold
from eegfold.estimators.registry import MODELS
from eegfold.features.registry import FEATURE_SETS

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8")
FILES = dict(re.findall(r"```(?:ini|py)\n# (\S+)\n(.*?)```", PAGE, flags=re.DOTALL))


def install_package(directory, files):
    """Write a package's modules and the metadata that an installer would, without a build backend."""
    project = tomllib.loads(files["pyproject.toml"])["project"]
    metadata = directory / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    lines = []
    for group, values in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {value}" for name, value in values.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    for name, text in files.items():
        (directory / name).write_text(text)


@pytest.mark.usefixtures("run_without_workers")
def test_documented_package_works_in_every_command(tmp_path, monkeypatch, run_command):
    pytest.importorskip("torch")
    assert sum(text.count("\n") for text in FILES.values()) < 30
    install_package(tmp_path / "site", FILES)
    monkeypatch.chdir(tmp_path)
    manifest = eegfold.Simulation(subjects=2, trials_per_class=3, classes=2, labels="trial").write("data")
    recording = Path("data") / pd.read_csv(manifest).iloc[0, 0]
    options = f"data --manifest {manifest} --no-clean --protocols subject --jobs 1 --features line-length"
    options += " --models tiny-net --set models.params.tiny-net.max_epochs=2"
    options += "".join(f" --set {key}={value}" for key, value in QUICK_SETTINGS.items())

    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path / "site")
        assert run_command(f"inspect data --manifest {manifest}")[0] == 0
        assert "my_eeg" not in sys.modules
        assert re.search(r"tiny-net +One convolution(.|\n)*line-length +Mean", run_command("list")[1])
        status, _, errors = run_command(
            f"train {options} --out x.eegfold --set models.params.tiny-net.filters=3"
        )
        assert (status, "Did you mean 'n_filters'" in errors) == (2, True)
        options += " --set models.params.tiny-net.n_filters=3"
        assert run_command(f"train {options} --live --out tiny.eegfold")[0] == 0
        assert (
            eegfold.load_model("tiny.eegfold").pipeline.classifier.estimator.network_[1][0].out_channels == 3
        )
        assert run_command(f"predict tiny.eegfold data --manifest {manifest} --jobs 1")[0] == 0
        assert (
            run_command(f"live tiny.eegfold --replay {recording} --speed 0 --continuous --seconds 5")[0] == 0
        )

    del sys.modules["my_eeg"], MODELS.plugins["tiny-net"], FEATURE_SETS.plugins["line-length"]
    status, _, errors = run_command(f"predict tiny.eegfold {recording}")
    assert status == 2
    assert "model 'tiny-net', which is not installed. It came from the package my-eeg 1.0" in errors


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import absent_library", "raised ModuleNotFoundError: No module named 'absent_library'"),
        ("raise SystemExit(3)", "raised SystemExit"),
        ("", "registers no model of that name"),
    ],
)
def test_broken_plugin_affects_only_its_own_name(code, cause, tmp_path, monkeypatch, run_command):
    project = 'project = {name = "broken", version = "2", entry-points."eegfold.models".bad = "broken_eeg"}'
    install_package(tmp_path, {"pyproject.toml": project, "broken_eeg.py": code})
    monkeypatch.syspath_prepend(tmp_path)
    status, _, errors = run_command(f"run {tmp_path} --models bad --out {tmp_path}/results")
    assert (status, errors.count("\n")) == (2, 1)
    assert re.search(f"model 'bad' from broken 2 cannot be loaded: .*{cause}", errors)
    status, output, _ = run_command("list")
    assert (status, "cannot be loaded" in " ".join(output.split()), "lda" in output) == (0, True, True)
    sys.modules.pop("broken_eeg", None)
