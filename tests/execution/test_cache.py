"""Whatever the cache holds, every result equals that of an uncached run."""

import errno
import os
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers.synthetic_tables import make_feature_table
from sklearn.linear_model import RidgeClassifier

import eegfold
from eegfold.api.request import Request
from eegfold.cli import main
from eegfold.execution import scheduler
from eegfold.execution.cache import Cache
from eegfold.execution.extraction import caching, worker

SIMULATION = eegfold.Simulation(subjects=3, trials_per_class=6, classes=2, labels="trial")
FAST_SETTINGS = {
    "audit.enabled": False,
    "explain.importance": False,
    "cleaning.ica": "off",
    "statistics.follow_up": False,
}
LDA_HEADLINE = {"models.headline": "lda"}
"""Keeps the fits of nested selection and of a refitted permutation test out of the counts."""
DEFAULT_OPTIONS = {
    "pattern": "simulated-{subject}_raw.fif",
    "events": "familiar,unfamiliar",
    "protocols": "subject",
    "models": "lda",
    "jobs": 1,
}


@pytest.fixture(autouse=True)
def call_counts(monkeypatch):
    """The number of recordings that are cleaned and extracted, and of each model's fits."""
    counts = Counter()

    def count_calls(module, name, get_counter_keys):
        original = getattr(module, name)

        def count_and_call(*args):
            counts.update(get_counter_keys(*args))
            return original(*args)

        monkeypatch.setattr(module, name, count_and_call)

    count_calls(caching, "clean_signal", lambda *_: ["cleaned"])
    count_calls(worker, "_extract_from_signal", lambda *_: ["extracted"])
    count_calls(
        scheduler,
        "fit_and_predict",
        lambda data, digest, pipeline, fits: [pipeline.trainer.model.name] * len(fits),
    )
    monkeypatch.setattr(
        "eegfold.report.page.write_report", lambda _, directory: (directory / "report.html").touch()
    )
    return counts


@pytest.fixture
def run_cached(tmp_path, call_counts):
    """A function that runs with the cache, compares with an uncached run, and returns the call counts."""
    SIMULATION.write(tmp_path / "data")

    def run_and_compare(settings=None, **options):
        options = DEFAULT_OPTIONS | {"settings": FAST_SETTINGS | (settings or {})} | options
        expected = eegfold.run(tmp_path / "data", **options)
        call_counts.clear()
        cached = eegfold.run(tmp_path / "data", tmp_path / "out", cache=tmp_path / "cache", **options)
        for results in (cached, eegfold.load_results(tmp_path / "out")):
            assert np.array_equal(
                results.predictions.filter(like="score"), expected.predictions.filter(like="score")
            )
            assert np.allclose(results.scores["value"], expected.scores["value"], rtol=1e-12, equal_nan=True)
            assert (results.findings, results.quality) == (expected.findings, expected.quality)
        return dict(call_counts)

    return run_and_compare


def test_stage_is_repeated_only_when_its_own_settings_change(run_cached):
    assert run_cached() == {"cleaned": 3, "extracted": 3, "lda": 3}
    assert run_cached() == {}
    assert run_cached({"features.bands": {"mu": [8, 12], "beta": [16, 24]}}) == {"extracted": 3, "lda": 3}
    assert run_cached() == {}
    assert run_cached(LDA_HEADLINE, models="lda,knn") == {"knn": 3}
    knn_settings = LDA_HEADLINE | {"models.params": {"knn": {"n_neighbors": 2}}}
    assert run_cached(knn_settings, models="lda,knn") == {"knn": 3}
    assert run_cached({"cleaning.reject": 150}).keys() <= {"extracted", "lda"}
    assert run_cached({"cleaning.lowpass": 48.0})["cleaned"] == 3
    assert run_cached(seed=1)["lda"] == 3
    assert run_cached(events="familiar=b,unfamiliar=a") == {"extracted": 3, "lda": 3}


def test_fits_are_keyed_by_registry_name_and_not_by_display_name(run_cached):
    run_cached()
    assert run_cached(models={"mine": "lda"}) == {}
    assert run_cached(LDA_HEADLINE, models={"lda": "lda", "mine": "knn"}) == {"mine": 3}


def test_file_content_invalidates_the_cache_but_modification_time_does_not(run_cached, tmp_path):
    run_cached()
    other_directory = replace(SIMULATION, subjects=4, seed=5).write(tmp_path / "new").parent
    replacement, *_, additional_file = sorted(other_directory.glob("*.fif"))
    data_file = tmp_path / "data" / replacement.name
    data_file.touch()
    assert run_cached() == {}
    original_status = data_file.stat()
    shutil.copy(replacement, data_file)
    os.utime(data_file, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    assert run_cached() == {"cleaned": 1, "extracted": 1, "lda": 3}
    shutil.copy(additional_file, tmp_path / "data")
    assert run_cached() == {"cleaned": 1, "extracted": 1, "lda": 4}


def test_edited_manifest_invalidates_the_cache(run_cached, tmp_path):
    manifest = tmp_path / "data" / "manifest.csv"
    run_cached(manifest=manifest, pattern=None, events=None)
    table = pd.read_csv(manifest)
    table.assign(label=np.roll(table["label"], 1)).to_csv(manifest, index=False)
    assert run_cached(manifest=manifest, pattern=None, events=None) == {"extracted": 3, "lda": 3}


def test_changed_trials_invalidate_the_cache_without_a_changed_file(run_cached, monkeypatch):
    run_cached()
    read_source = Request.read_source

    def read_with_shifted_labels(request):
        source = read_source(request)
        first, *others = source.recordings
        trials = first.trials.assign(label=np.roll(first.trials["label"], 1))
        return replace(source, recordings=[replace(first, trials=trials), *others])

    monkeypatch.setattr(Request, "read_source", read_with_shifted_labels)
    assert run_cached() == {"extracted": 1, "lda": 3}


def test_save_arrays_passes_only_arrays_to_savez(tmp_path, monkeypatch):
    """In NumPy 2.0, ``savez`` treats every keyword argument as an array."""
    savez = np.savez
    monkeypatch.setattr(np, "savez", lambda file, **arrays: savez(file, *arrays.values()))
    Cache(tmp_path).save_arrays("fits", "key", values=np.zeros(3))
    assert len(Cache(tmp_path).load_arrays("fits", "key")) == 1


def test_changed_code_invalidates_every_entry(run_cached, monkeypatch):
    initial_counts = run_cached()
    monkeypatch.setattr("eegfold.execution.cache.compute_code_digest", lambda: "another")
    assert run_cached() == initial_counts


@pytest.mark.parametrize(
    "corrupt_bytes",
    [lambda data: data[: len(data) // 2], lambda data: data[:200] + b"\7" * 40 + data[240:]],
    ids=["truncated", "overwritten"],
)
def test_corrupt_entries_are_recomputed(run_cached, tmp_path, corrupt_bytes):
    initial_counts = run_cached()
    for file in (tmp_path / "cache").glob("*/*"):
        file.write_bytes(corrupt_bytes(file.read_bytes()))
    assert run_cached() == initial_counts
    assert run_cached() == {}


def test_full_cache_disk_does_not_fail_the_run(run_cached, tmp_path, monkeypatch):
    def write_until_full(file, **_):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", write_until_full)
    run_cached()
    assert {file.parent.name for file in (tmp_path / "cache").glob("*/*")} == {"runs"}


def test_user_estimator_is_never_cached(tmp_path, call_counts):
    for _ in range(2):
        options = {"models": {"custom": RidgeClassifier()}, "protocols": "subject", "settings": FAST_SETTINGS}
        eegfold.run(make_feature_table(), tmp_path / "out", cache=tmp_path / "cache", **options)
    assert call_counts == {"custom": 10}


def test_stored_study_omits_the_cache_path(run_cached, tmp_path):
    run_cached()
    assert eegfold.load_results(tmp_path / "out").study.compute.cache is None


def test_cache_command_shows_and_clears_only_cache_entries(run_cached, tmp_path, capsys):
    run_cached()
    cache = tmp_path / "cache"
    cache_bytes = sum(file.stat().st_size for file in cache.glob("*/*"))
    user_file = cache / "features" / "mine.zip"
    user_file.write_text("mine")
    for arguments, expected_bytes in (([], cache_bytes), (["--clear"], 0)):
        with pytest.raises(SystemExit, match="0"):
            main(["cache", "--cache", str(cache), *arguments])
        assert capsys.readouterr().out.split()[-3:] == ["Total", f"{expected_bytes / 1e6:.1f}", "MB"]
    assert list(cache.glob("*/*")) == [user_file]


def test_trim_removes_large_unused_entries_first(tmp_path):
    cache = Cache(tmp_path)
    sizes = {"old": 10_000, "small": 10, "used": 10_000}
    for key, size in sizes.items():
        cache.save_arrays("fits", key, values=np.zeros(size))
    for file in cache.list_entries():
        os.utime(file, (0, 0))
    cache.load_arrays("fits", "used")
    cache.trim_entries(max_bytes=100_000)
    assert [key for key in sizes if cache.has_entry("fits", key)] == ["small", "used"]


def test_cache_path_that_is_a_file_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(eegfold.InputError, match="Choose another with cache="):
        eegfold.run(make_feature_table(), cache=tmp_path / "file")
