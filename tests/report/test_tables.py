"""Export of tables as CSV and LaTeX."""

import csv
import re
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from helpers.report import RenderedReport, make_results

from eegfold.report.blocks import ReportTable
from eegfold.report.tables import format_percentage_points, render_csv, render_latex

SPECIAL_NAMES = ["=SUM(A1)", "@x", "\\input{secret}", "50% & $x_1^2$ #~", "[1]", "*", "a\nb", "x--y"]


@pytest.fixture(scope="module")
def results():
    return make_results({"label": SPECIAL_NAMES}, models=("lda", "dummy"))


@pytest.fixture(scope="module")
def report(results, tmp_path_factory):
    return RenderedReport(results, tmp_path_factory.mktemp("report"))


def test_csv_has_unrounded_scores(results, report):
    actual = pd.read_csv(StringIO(report.files["tables/ladder-label.csv"]))
    expected = results.scores.query("level == 'trial' and metric == 'balanced_accuracy'")
    pd.testing.assert_frame_equal(actual, expected.reset_index(drop=True))
    header = report.files["tables/classes-label.csv"].splitlines()[0]
    assert header.endswith('"F1, shuffled (leaky)"')


def test_csv_escapes_spreadsheet_formulas(report):
    cells = set()
    for path, text in report.files.items():
        if path.endswith(".csv"):
            cells.update(*csv.reader(StringIO(text)))
    assert {"'=SUM(A1)", "'@x", "a\nb"} <= cells
    assert [cell for cell in cells if re.match(r"[=+@]|-[^\d]", cell)] == []


def test_latex_matches_page_and_marks_leaky_scores(report):
    leaky_score, leakage_free_score = report.get_table("Balanced accuracy per trial by model")["lda"]
    lines = report.files["tables/ladder-label.tex"].splitlines()
    assert r"Model & shuffled (leaky) & subject \\" in lines
    assert rf"lda & \textit{{{leaky_score}}} & {leakage_free_score} \\".replace("%", r"\%") in lines
    assert "\nshuffled (leaky) & " in report.files["tables/protocols-label.tex"]


def test_latex_escapes_special_characters():
    lines = render_latex(ReportTable(pd.DataFrame({"a&b": SPECIAL_NAMES}), "One\n\\two")).splitlines()
    assert lines[0] == r"% One \textbackslash{}two"
    assert lines[4] == r"a\&b \\"
    assert [line.removesuffix(r" \\") for line in lines[6:-2]] == [
        "=SUM(A1)",
        "@x",
        r"\textbackslash{}input\{secret\}",
        r"50\% \& \$x\_1\textasciicircum{}2\$ \#\textasciitilde{}",
        "{[}1]",
        "{*}",
        "a b",
        "x-{}-{}y",
    ]


def test_long_table_uses_longtable():
    frame = pd.DataFrame({"n": np.arange(500), "gain": -0.25})
    table = ReportTable(frame, formats={"gain": format_percentage_points})
    assert r"\begin{longtable}{rr}" in render_latex(table)
    assert r"499 & $-$25.0 \\" in render_latex(table)
    assert render_csv(table).endswith("499,-0.25\n")
