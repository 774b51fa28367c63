"""Property-based tests of the pattern parser, the event parser and the table readers."""

import csv
import io
from contextlib import suppress
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
import pytest
from helpers.recordings import read_data
from hypothesis import given, settings
from hypothesis import strategies as st

from eegfold.config.source import SourceSettings
from eegfold.io.events import match_events
from eegfold.io.files.pattern import PATTERN_FIELDS, match_paths, suggest_pattern
from eegfold.io.tables.loader import read_trial_table
from eegfold.utils.errors import InputError

NAMES = st.text("abZ019ëЖ李+().[$ ", min_size=1, max_size=6).filter(lambda name: name.strip(". ") == name)
TEXT_CELLS = st.text("abcëЖ李 ,;|\"'", min_size=1, max_size=6).map(lambda text: f"x{text}y")
CELLS = ["", "1", "2", "0", "-1.5", "1,5", "1e999", "007", "a", "n/a", "#", '"', "12:00:01", "Total", "NaN"]
COLUMNS = ["label", "subject", "trial", "time", "marker", "Cz", "O1", "Cz_alpha", "x", "start", "stop", ""]


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "table.csv"


def make_path_lists(depth):
    """Create a strategy for two or more paths, each a list of ``depth`` names."""
    return st.lists(st.lists(NAMES, min_size=depth, max_size=depth), min_size=2)


@given(st.dictionaries(st.sampled_from(PATTERN_FIELDS), NAMES, min_size=1), st.data())
def test_pattern_fields_round_trip(fields, data):
    pattern = "S"
    for field in fields:
        pattern += "{" + field + "}" + data.draw(st.sampled_from("/_-"))
    pattern += "r.edf"
    assert match_paths(pattern, [pattern.format(**fields)]) == [fields]


@given(st.text("ab_*?", max_size=6), st.lists(st.text("ab_", min_size=1, max_size=5), max_size=8))
def test_wildcards_within_a_name_agree_with_fnmatch(pattern, names):
    expected = [fnmatchcase(name, pattern) for name in names]
    assert [fields is not None for fields in match_paths(pattern, names)] == expected


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"{}*?/\\.([+$a ", "{subject}", "{label}", "**", ".edf"])).map("".join))
def test_any_pattern_is_matched_or_raises_input_error(pattern):
    try:
        assert len(match_paths(pattern, ["a/a.edf", "a"])) == 2
    except InputError as error:
        assert "pattern=" in str(error)  # noqa: PT017


@given(st.integers(1, 3).flatmap(make_path_lists))
def test_suggested_pattern_extracts_a_subject_from_every_path(paths):
    names = ["/".join(parts) + ".edf" for parts in paths]
    assert all(fields["subject"] for fields in match_paths(suggest_pattern(names), names))


@given(st.dictionaries(NAMES, NAMES, min_size=1), st.sampled_from(["", " "]))
def test_events_setting_round_trips(events, space):
    text = f",{space}".join(f"{name}{space}={space}{class_name}" for name, class_name in events.items())
    assert SourceSettings(events=text).events == events


@given(st.sets(st.text("aA01 ./S", min_size=1, max_size=5), min_size=1))
def test_exact_event_name_matches_only_that_event(names):
    assert match_events(dict.fromkeys(names, "x"), names) == {name: [name] for name in names}


@given(st.sets(st.integers(0, 255), min_size=1), st.sampled_from(["Stimulus/S{:3}", "{}.0", "{:03}", "s{}"]))
def test_event_code_matches_only_its_marker(codes, template):
    matches = match_events({str(code): "x" for code in codes}, map(template.format, codes))
    assert matches == {str(code): [template.format(code)] for code in codes}


@given(
    st.lists(st.tuples(TEXT_CELLS, st.floats(-1e6, 1e6), st.integers(1, 99)), min_size=2, max_size=6),
    st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|.", ",,"]),
    st.sampled_from(["", "My study\n\n", "# a, b; c\n", "\ufeff"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_table_round_trips_in_any_csv_dialect(table_path, rows, separators, preamble, line_terminator):
    delimiter, decimal = separators
    expected = [[text, round(value, 2), f"{subject:03}"] for text, value, subject in rows]
    cells = [[text, f"{value:.2f}".replace(".", decimal), subject] for text, value, subject in expected]
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, lineterminator=line_terminator)
    writer.writerows([["path", "x", "subject"], *cells])
    table_path.write_bytes((preamble + buffer.getvalue()).encode())
    assert read_trial_table(table_path, SourceSettings()).to_numpy().tolist() == expected


@settings(max_examples=100)
@given(st.lists(st.sampled_from(COLUMNS), min_size=1, max_size=5, unique=True), st.data())
def test_any_table_is_read_or_raises_input_error(table_path, columns, data):
    # Plain numbers are drawn most often, so that many of the tables are valid.
    cells = st.sampled_from(CELLS[:5]) | st.sampled_from(CELLS[1:3]) | st.sampled_from(CELLS)
    rows = data.draw(st.lists(st.lists(cells, min_size=len(columns), max_size=len(columns)), max_size=5))
    table_path.write_text("\n".join(map(",".join, [columns, *rows])), encoding="utf-8")
    with suppress(InputError):
        source = read_data(table_path)
        if not source.validation_issues:
            arrays = [recording.load().data for recording in source.recordings] or [source.windows.features]
            assert all(array.size and np.isfinite(array).all() for array in arrays)


@settings(max_examples=15)
@given(st.sampled_from([125, 256, 500, 1000]), st.sampled_from([0, 1.7e9]), st.integers(0, 99))
def test_rate_and_gap_are_recovered_from_jittered_timestamps(sfreq, start_time, seed):
    rng = np.random.default_rng(seed)
    n_samples = 20 * sfreq
    indices = np.arange(n_samples)
    gap_index = rng.integers(3 * sfreq, 17 * sfreq)
    times = start_time + indices / sfreq + rng.uniform(0, 0.02, n_samples) + 5 * (indices >= gap_index)
    frame = pd.DataFrame({"time": times, "Cz": rng.normal(0, 20, n_samples), "label": "a"})
    (recording,) = read_data(frame).recordings
    assert recording.sfreq == sfreq
    assert recording.load().segments.tolist() == [[0, gap_index], [gap_index, n_samples]]
