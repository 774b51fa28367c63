"""Parsing of table files: every dialect gives the same result, and every error names its cause."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from eegfold.config.source import SourceSettings
from eegfold.io.tables.loader import read_trial_table
from eegfold.utils.errors import InputError

COMMA_TEXT = "path,subject,onset,label\nmy run.edf,007,1.5,None\nb.edf,01,1200.25,NA\nc.edf,1.10,n/a,sad\n"
EXPECTED = pd.DataFrame(
    {
        "path": ["my run.edf", "b.edf", "c.edf"],
        "subject": ["007", "01", "1.10"],
        "onset": [1.5, 1200.25, np.nan],
        "label": ["None", "NA", "sad"],
    }
)
SEMICOLON_TEXT = COMMA_TEXT.replace(",", ";")
R_TEXT = (
    '"path" "subject" "onset" "label"\n"1" "my run.edf" "007" 1.5 "None"\n'
    '"2" "b.edf" "01" 1200.25 "NA"\n"3" "c.edf" "1.10" NA "sad"\n'
)
DIALECTS = {
    "commas": COMMA_TEXT,
    "semicolons": SEMICOLON_TEXT,
    "tabs": COMMA_TEXT.replace(",", "\t"),
    "decimal commas": SEMICOLON_TEXT.replace("1.5", "1,5").replace("1200.25", "1200,25"),
    "quoted decimal commas": COMMA_TEXT.replace("1.5", '"1,5"').replace("1200.25", '"1200,25"'),
    "thousands": COMMA_TEXT.replace("1200.25", '"1,200.25"'),
    "thousands with points": SEMICOLON_TEXT.replace("1.5", "1,5").replace("1200.25", "1.200,25"),
    "byte order mark": "\ufeff" + COMMA_TEXT,
    "windows line ends": COMMA_TEXT.replace("\n", "\r\n"),
    "letter case": COMMA_TEXT.replace("path,subject,onset,label", "Path,SUBJECT,Onset,Label"),
    "padding": COMMA_TEXT.replace(",", " , "),
    "empty rows": "\n" + COMMA_TEXT.replace("\n", "\n\n,,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in COMMA_TEXT.splitlines()),
    "title": "My study, spring\n\n" + COMMA_TEXT,
    "title saved by a spreadsheet": "My study;;;\nExported;2024;;\n" + SEMICOLON_TEXT,
    "comments": "# one, two, three, four, five\n" + COMMA_TEXT.replace("b.edf", "# a pause\nb.edf"),
    "units row": COMMA_TEXT.replace("label\n", "label\n-,,[s],\n"),
    "milliseconds": COMMA_TEXT.replace("onset", "Onset (ms)")
    .replace("1.5", "1500")
    .replace("1200.25", "1200250"),
    "repeated header": COMMA_TEXT.replace("c.edf", "path,subject,onset,label\nc.edf"),
    "code fence": f"```csv\n{COMMA_TEXT}```\n",
    "R write.table": R_TEXT,
    "R write.table with tabs": R_TEXT.replace('" ', '"\t').replace(' "', '\t"'),
    "separator hint": "sep=;\n" + SEMICOLON_TEXT,
}


def read_table(path):
    return read_trial_table(path, SourceSettings()).reset_index(drop=True)


def write_file(directory, content, name="table.csv"):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("dialect", DIALECTS)
def test_text_dialects_give_the_same_table(tmp_path, dialect):
    table = read_table(write_file(tmp_path, DIALECTS[dialect]))
    if dialect.startswith("R "):
        assert table.pop("Unnamed: 0").tolist() == [1, 2, 3]
    pd.testing.assert_frame_equal(table, EXPECTED)


def test_workbook_and_parquet_give_the_same_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as writer:
        pd.DataFrame({"Notes": ["none"]}).to_excel(writer, sheet_name="notes", index=False)
        EXPECTED.to_excel(writer, sheet_name="data", index=False, startrow=2, startcol=1)
        writer.sheets["data"]["A1"] = "My study"
    EXPECTED.to_parquet(tmp_path / "table.parquet")
    for name in ("table.xlsx", "table.parquet"):
        pd.testing.assert_frame_equal(read_table(tmp_path / name), EXPECTED)


def test_merged_cells_fill_their_rows_and_join_headers(tmp_path):
    workbook = openpyxl.Workbook()
    rows = [["subject", "Fp1", None, "O1", None], [None, "alpha", "beta", "alpha", "beta"]]
    for row in [*rows, ["Anna", 1, 2, 3, 4], [None, 5, 6, 7, 8], ["Ben", 9, 8, 7, 6], [None, 5, 4, 3, 2]]:
        workbook.active.append(row)
    for cell_range in ("A1:A2", "B1:C1", "D1:E1", "A3:A4"):
        workbook.active.merge_cells(cell_range)
    workbook.save(tmp_path / "table.xlsx")
    table = read_table(tmp_path / "table.xlsx")
    assert table.columns.tolist() == ["subject", "Fp1_alpha", "Fp1_beta", "O1_alpha", "O1_beta"]
    assert table["subject"].fillna("").tolist() == ["Anna", "Anna", "Ben", ""]
    assert table["O1_beta"].tolist() == [4, 8, 6, 2]


def test_workbook_with_one_sheet_per_subject_raises(tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as writer:
        for sheet in ("s1", "s2"):
            EXPECTED.to_excel(writer, sheet_name=sheet, index=False)
    with pytest.raises(InputError, match="sheets s1, s2"):
        read_table(tmp_path / "table.xlsx")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path\nmy first run.edf\nmy second run.edf\n", {"path": ["my first run.edf", "my second run.edf"]}),
        ("a  b\n 1.5  2\n-3.5  4\n", {"a": [1.5, -3.5], "b": [2, 4]}),
        ("# a b\n1.5 2\n3.5 4\n", {"a": [1.5, 3.5], "b": [2, 4]}),
        ("a;b\n29,785;1\n47,363;2\n", {"a": [29.785, 47.363], "b": [1, 2]}),
        (
            "Study,Faces\nRate,128\na,b,c\n1,2,3\n4,5,6\n7,8,9\n",
            {"a": [1, 4, 7], "b": [2, 5, 8], "c": [3, 6, 9]},
        ),
        ("a,tags\n1,x;y\n2,x;z\n", {"a": [1, 2], "tags": ["x;y", "x;z"]}),
        ("0,1,label\n0.5,2,a\n1.5,3,b\n", {"0": [0.5, 1.5], "1": [2, 3], "label": ["a", "b"]}),
        ("code,label\n007,1.0\n010,2\n", {"code": ["007", "010"], "label": ["1", "2"]}),
        ('a,b,c\n1,"x,\ny",2\n3,24" wide,4\n', {"a": [1, 3], "b": ["x,\ny", '24" wide'], "c": [2, 4]}),
        ("a\tb\n1\tx\t5\n2\ty\t6\n", {"Unnamed: 0": [1, 2], "a": ["x", "y"], "b": [5, 6]}),
        ("a;b\n1.5;1.264,06\n2.5;3,5\n3.5;7\n", {"a": [1.5, 2.5, 3.5], "b": [1264.06, 3.5, 7]}),
        ("subject,x\n1.00E+01,5%\n2.00E+00,7.5 %\n", {"subject": ["10", "2"], "x": [5, 7.5]}),
        ("label,x\nAa,1\naa,2\n", {"label": ["Aa", "aa"], "x": [1, 2]}),
    ],
)
def test_layout_is_detected_in_small_tables(tmp_path, text, expected):
    assert read_table(write_file(tmp_path, text, "table.txt")).to_dict("list") == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", 'a,b\n1.5,x\n"1,234",y\n', r"line 3: '1,234' in column 'a' could mean 1234 or 1\.234"),
        ("t.csv", "a;b\n1,5;x\n1.234;y\n", r"line 3: '1\.234'"),
        ("t.csv", "a,b\n1,5,2,5\n3,5,4,5\n", "line 2 has more cells"),
        ("t.csv", "Title\n\na,b\n" + "1,2\n" * 200 + "1,2,3\n", "line 204 has more cells"),
        ("t.csv", "a,a\n1,2\n", "two columns named 'a'"),
        ("t.csv", "subject,b\n1,2\n2,3\nTotal,5\n", "line 4: 'Total'"),
        ("t.csv", 'a,b\n1,"2\n3,4\n', "quotation mark"),
        ("t.csv", 'a,b,c\n1,2,ok\n3,4,"tired\n5,6,ok\n7,8,24"\n9,0,ok\n', "line 3: a quotation mark"),
        ("t.csv", 'a,b,c\n1,2,ok\n3,4,"\n5,6,"\n', "line 3: a quotation mark"),
        ("t.csv", "a,b,c\n" + "1,x,2\n" * 200 + '3,",4\n5,",6\n', "line 202: a quotation mark"),
        ("t.csv", "a,b,c\n" + "1,x,2\n" * 200 + '3,"x,4\n5,x,6', "line 202: a quotation mark"),
        ("t.tsv", "trial\tx\n1\t0.5\t7\n2\t0.6\t8\n", "line 2 has more cells"),
        ("t.csv", 'label,x\nsad,1\n"""",2\n', "line 3: column 'label' contains a ditto mark"),
        ("t.csv", "subject,b\n1,2\n2,3\nMean,2.5\n", "line 4: 'Mean'"),
        ("t.csv", "a,b\n", "no rows of data"),
        ("t.csv", "", "no rows of data"),
        ("t.csv", "a,b\né,1\n".encode("latin-1"), "not UTF-8"),
        ("t.csv", "a,b\n1,2\n".encode("utf-16-le"), "not UTF-8"),
        ("t.xlsx", "a,b\n", "not a complete Excel workbook"),
        ("t.parquet", "PAR1", "not a complete Parquet file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_malformed_file_raises_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_table(write_file(tmp_path, content, name))


@pytest.mark.parametrize("labels", [["1", "NA", "2"], ["sad", "#N/A", "joy"]])
def test_missing_value_token_is_not_a_class(tmp_path, labels):
    table = read_table(write_file(tmp_path, "label,x\n" + "".join(f"{label},0.5\n" for label in labels)))
    assert table["label"].isna().tolist() == [False, True, False]


def test_missing_file_raises_with_its_name(tmp_path):
    with pytest.raises(InputError, match=r"missing\.csv cannot be read"):
        read_table(tmp_path / "missing.csv")


def test_late_missing_value_does_not_affect_decimal_commas(tmp_path):
    frame = read_table(write_file(tmp_path, "a;b\n0,5;1\n" + "1,234;1\n" * 300_000 + "NaN;1\n"))
    assert frame["a"].iloc[1:-1].eq(1.234).all()
    assert np.isnan(frame["a"].iloc[-1])


def test_lines_can_exceed_the_csv_field_size_limit(tmp_path):
    frame = pd.DataFrame(np.full((2, 700), 1.5)).add_prefix("x" * 200)
    frame.to_csv(tmp_path / "wide.csv", index=False)
    pd.testing.assert_frame_equal(read_table(tmp_path / "wide.csv"), frame)
