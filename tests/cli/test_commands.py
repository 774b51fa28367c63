import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers.synthetic_tables import make_feature_table

import eegfold
from eegfold.api.catalog import list_registered_names

FAST_OPTIONS = "--models lda --protocols subject"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Every test runs in a directory that holds the feature table ``table.csv``."""
    monkeypatch.chdir(tmp_path)
    make_feature_table(effect=3).to_csv("table.csv", index=False)


def test_study_file_and_exported_features_give_equal_scores(run_command):
    eegfold.Simulation(subjects=3, trials_per_class=6, classes=2).write("data")
    source = "data --pattern 'simulated-{subject}_raw.fif' --events familiar=yes,unfamiliar=no --no-clean"
    status, stdout, _ = run_command(f"inspect {source} --json")
    inspection = json.loads(stdout)
    assert status == 0
    assert [inspection[key] for key in ("subjects", "recordings", "trials", "sfreq")] == [3, 3, 36, 256]
    assert (inspection["classes"], len(inspection["channels"])) == ({"no": 18, "yes": 18}, 14)
    assert {"trial", "subject"} <= set(inspection["protocols"])
    assert "shuffled (leaky)" in run_command(f"inspect {source}")[1]

    assert run_command(f"init {source}")[0] == 0
    assert run_command(f"features {source} --out f.parquet")[0] == 0
    assert "# length = 1.0" in Path("study.toml").read_text("utf-8")
    with Path("study.toml").open("a") as study_file:
        study_file.write("\n[models.params]\nknn = { n_neighbors = 3 }\n")
    status, stdout, _ = run_command(f"run study.toml {FAST_OPTIONS} --out a")
    assert status == 0
    assert "Under cross-subject cross-validation (subject), lda scores" in stdout
    assert run_command(f"run f.parquet {FAST_OPTIONS} --out b")[0] == 0
    assert pd.read_csv("a/scores.csv").equals(pd.read_csv("b/scores.csv"))


def test_result_tables_have_documented_columns(run_command):
    run_command(f"run table.csv {FAST_OPTIONS} --out out")
    key_columns = "task protocol model calibration "
    assert " ".join(pd.read_csv("out/scores.csv")) == key_columns + (
        "level metric value fold_mean fold_sd ci_low ci_high chance leaky"
    )
    assert " ".join(pd.read_csv("out/tests.csv")) == key_columns + (
        "level metric unit permutations observed null_mean p p_adjusted method headline"
    )
    assert " ".join(pd.read_parquet("out/predictions.parquet")) == key_columns + (
        "fold dataset subject session recording block trial stimulus start stop label predicted "
        "score_class0 score_class1"
    )
    record = json.loads(Path("out/run.json").read_text())
    assert (record["format_version"], list(record["input_hashes"])) == (3, ["table.csv"])


def test_report_is_rendered_again_without_the_source(run_command):
    run_command(f"run table.csv {FAST_OPTIONS} --out out")
    page = Path("out/report.html").read_bytes()
    Path("out/report.html").unlink()
    Path("table.csv").unlink()
    assert run_command("report out")[0] == 0
    assert Path("out/report.html").read_bytes() == page


def test_demo_finds_the_simulated_effect(run_command):
    status, stdout, _ = run_command("demo --models lda --protocols shuffled,subject-stimulus --folds 2")
    assert status == 0
    assert "which is above chance" in stdout
    assert "imulated" in Path("eegfold-demo/report.html").read_text("utf-8")
    assert len(list(Path("eegfold-demo/simulated").glob("*.fif"))) == 8


def test_list_prints_every_registered_name(run_command):
    _, stdout, _ = run_command("list")
    assert all(name in stdout for names in list_registered_names().values() for name in names)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run missing.csv", "'missing.csv' does not exist"),
        ("run missing.toml", "missing.toml: No such file"),
        ("run broken.toml", "broken.toml is not valid TOML"),
        ("run future.toml", "format version 99"),
        ("run typo.toml", "typo.toml: Unknown setting 'evaluation.fold'. Did you mean 'evaluation.folds'?"),
        ("run table.csv --set model.names=lda", "Unknown setting 'model'. Did you mean 'models'?"),
        ("run table.csv --set folds", "section.key=value"),
        ("run table.csv --folds 1", "evaluation.folds (--folds) cannot be '1': give a number of folds"),
        ("run table.csv --seed x", "(--seed) cannot be 'x'"),
        ("run table.csv --models lad", "Unknown model 'lad'. Did you mean 'lda'?"),
        ("run table.csv --models riemann", "works on signals"),
        ("run table.csv --models stimulus-probe", "needs the stimulus"),
        ("run table.csv --set models.params.knn.k=3", "Unknown parameter of knn 'k'"),
        ("run table.csv --set models.params.logreg.C=-1", "'C' parameter"),
        ("run table.csv --protocols subjects", "Did you mean 'subject'?"),
        ("run table.csv --calibration some", "(--calibration) cannot be 'some'"),
        ("run table.csv --models dnn --device cuda:99", "finds no 'cuda:99' device"),
        ("run table.csv --preset deap", "Unknown preset 'deap'"),
        ("run table.csv --protocols session", "no session is known"),
        ("run table.csv --protocols subject --folds 7", "only 6 subjects"),
        ("run one-class.csv", "one-class.csv: There is only one class ('class0')"),
        ("run one-subject.csv --protocols subject", "one-subject.csv: Protocol 'subject' cannot be used"),
    ],
)
def test_invalid_input_gives_one_message_and_status_2(run_command, line, message):
    make_feature_table(n_classes=1).to_csv("one-class.csv", index=False)
    make_feature_table(n_subjects=1).to_csv("one-subject.csv", index=False)
    Path("broken.toml").write_text("[source")
    Path("future.toml").write_text("format_version = 99")
    Path("typo.toml").write_text("[evaluation]\nfold = 3")
    status, _, stderr = run_command(f"{line} --out out")
    assert status == 2
    assert message in stderr
    assert stderr.count("\n") == 1
    assert not Path("out").exists()


def test_failed_model_gives_status_1_and_keeps_other_scores(run_command):
    status, stdout, stderr = run_command(
        "run table.csv --models lda,xgboost --set models.params.xgboost.max_depth=-5 --out out"
    )
    assert status == 1
    assert "Model xgboost failed" in stdout
    assert "Traceback" not in stdout + stderr
    assert set(pd.read_csv("out/scores.csv")["model"]) == {"lda"}


@pytest.mark.parametrize("jobs", [1, 2])
def test_verbose_logs_stages_and_the_traceback_of_a_failed_fit(run_command, jobs):
    _, _, stderr = run_command(
        "run table.csv --models lda,xgboost --set models.params.xgboost.max_depth=-5 --protocols subject "
        f"--jobs {jobs} --out out --verbose"
    )
    assert "Stage 'fits' finished" in stderr
    assert "Traceback (most recent call last)" in stderr
    assert "XGBoostError" in stderr


def test_verbose_logs_the_traceback_of_an_input_error(run_command):
    status, _, stderr = run_command("inspect missing.csv --verbose")
    assert status == 2
    assert "Traceback (most recent call last)" in stderr
    assert stderr.splitlines()[-1].startswith("Error: ")


def test_out_never_overwrites_user_files(run_command):
    Path("out/figures").mkdir(parents=True)
    user_files = [Path("out/notes.txt"), Path("out/figures/mine.svg"), Path("out/report.html")]
    for file in user_files:
        file.write_text("mine")
    status, _, stderr = run_command(f"run table.csv {FAST_OPTIONS} --out out")
    assert status == 2
    assert "report.html" in stderr
    assert user_files[2].read_text() == "mine"

    user_files.pop().unlink()
    assert run_command(f"run table.csv {FAST_OPTIONS} --out out")[0] == 0
    assert run_command("run out/study.toml --out out")[0] == 0
    assert [file.read_text() for file in user_files] == ["mine", "mine"]

    with Path("out/scores.csv").open("a") as scores_file:
        scores_file.write("my remark\n")
    assert run_command(f"run table.csv {FAST_OPTIONS} --out out")[0] == 2
    assert Path("out/scores.csv").read_text().endswith("my remark\n")

    source_content = Path("table.csv").read_bytes()
    for line in ("run table.csv --out table.csv", "features table.csv --out table.csv"):
        assert run_command(line)[0] == 2
    assert Path("table.csv").read_bytes() == source_content
    assert [run_command("features table.csv --out f.parquet")[0] for _ in range(2)] == [0, 0]
    assert [run_command("init table.csv")[0] for _ in range(2)] == [0, 2]


def test_report_names_the_damaged_file(run_command):
    assert "not a result directory" in run_command("report .")[2]
    run_command(f"run table.csv {FAST_OPTIONS} --out out")
    Path("out/predictions.parquet").write_bytes(b"PAR1")
    status, _, stderr = run_command("report out")
    assert status == 2
    assert "predictions.parquet is damaged" in stderr


def test_cli_module_imports_no_numerical_library():
    script = "import sys, eegfold.cli; print({'numpy', 'pandas', 'sklearn', 'mne'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
