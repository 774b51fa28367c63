"""The page in headless Chromium."""

import json
import os
import shutil
from dataclasses import replace
from functools import partial

import mne
import numpy as np
import pandas as pd
import pytest
from helpers.report import make_quality, make_stimulus_metadata
from selenium import webdriver

import eegfold
from eegfold.report.blocks import ReportSection, ReportTable
from eegfold.report.page import write_page, write_report
from eegfold.report.tables import format_p_value, format_percentage_points

CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
MARKUP_NAMES = ["<img src=x onerror=alert(1)>", "</script><b>", "=1+1", "$\\frac{a}{b}$"]

FIND_LAYOUT_DEFECTS_SCRIPT = """
// Lists the texts of an SVG that are clipped, too small or overlapping.
document.body.innerHTML = arguments[0];
const frame = document.querySelector("svg").getBoundingClientRect(), defects = [];
const boxes = [...document.querySelectorAll("text")].map((text) => [text, text.getBoundingClientRect()]);
const isSlanted = (text) => /rotate\\(-45/.test(text.getAttribute("transform"));
boxes.forEach(([text, a], index) => {
  const margins = [a.left - frame.left, frame.right - a.right, a.top - frame.top, frame.bottom - a.bottom];
  if (Math.min(...margins) < -2) defects.push(`clipped: ${text.textContent}`);
  if (parseFloat(getComputedStyle(text).fontSize) < 5.5) defects.push(`small: ${text.textContent}`);
  for (const [other, b] of isSlanted(text) ? [] : boxes.slice(0, index)) {
    const xOverlap = Math.min(a.right, b.right) - Math.max(a.left, b.left);
    const yOverlap = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
    if (xOverlap > 3 && yOverlap > 3 && !isSlanted(other)) {
      defects.push(`${text.textContent} overlaps ${other.textContent}`);
    }
  }
});
return defects;
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    driver_path = shutil.which("chromedriver")
    if not (browser_path and driver_path):
        pytest.skip("chromium and chromedriver are not both on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    for flag in [*CHROMIUM_FLAGS.split(), f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    # With both paths given, Selenium neither looks for a browser nor downloads one.
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as chromium:
        yield chromium


def open_report(browser, directory):
    """Open the report fully expanded, and check that it requests no other resource and logs no error."""
    url = (directory / "report.html").as_uri()
    browser.get("about:blank")
    browser.get_log("performance")
    browser.set_window_size(1200, 900)
    browser.get(url)
    browser.execute_script("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = [
        event["params"]["request"] for event in events if event["method"] == "Network.requestWillBeSent"
    ]
    assert {request["url"] for request in requests if not request["url"].startswith("data:")} == {url}
    assert browser.get_log("browser") == []
    assert browser.execute_script("return [...document.images].every((image) => image.naturalWidth > 0)")


def run_on_random_features(metadata, channels):
    names = [f"{channel}_{band}" for channel in channels for band in ("alpha", "beta")]
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(len(metadata), len(names))), columns=names)
    protocols = "shuffled,subject" if metadata["subject"].nunique() > 1 else "shuffled,trial"
    options = {"models": "lda,dummy", "folds": 2, "permutations": 19, "settings": {"audit.enabled": False}}
    return eegfold.run(metadata.join(features), protocols=protocols, jobs=1, progress=False, **options)


def has_horizontal_overflow(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].some((e) => e.scrollWidth > e.clientWidth)"
    return browser.execute_script(script, selector)


def read_column(browser, table, index):
    script = "return [...arguments[0].rows].slice(1).map((row) => row.cells[arguments[1]].textContent.trim())"
    return browser.execute_script(script, table, index)


def click_heading(browser, table, index):
    """Click the heading of column ``index``, and return that column's cells."""
    button = table.find_elements("css selector", "th button")[index]
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", button)
    button.click()
    return read_column(browser, table, index)


@pytest.mark.parametrize(("n_classes", "n_channels", "n_subjects"), [(2, 4, 1), (20, 128, 500)])
def test_layout_is_readable_for_small_and_large_studies(browser, tmp_path, n_classes, n_channels, n_subjects):
    channels = mne.channels.make_standard_montage("brainproducts-RNP-BA-128").ch_names[:n_channels]
    subjects = [f"sub-{index:03}" for index in range(n_subjects)]
    classes = [f"condition {index}" for index in range(n_classes)]
    metadata = make_stimulus_metadata(subjects, classes, n_repeats=1 if n_subjects > 1 else 10)
    quality = [make_quality(f"{subject}/rest.edf", channels=channels) for subject in subjects[:2]]
    results = run_on_random_features(metadata.drop(columns="stimulus"), channels)
    write_report(replace(results, quality=quality), tmp_path)
    open_report(browser, tmp_path)
    assert not has_horizontal_overflow(browser, "html, nav div, .chart, .scroll:not(#classes details *)")
    browser.set_window_size(500, 900)
    assert not has_horizontal_overflow(browser, "html")
    assert (tmp_path / "report.html").stat().st_size < 3_000_000

    browser.get("about:blank")
    charts = {path.stem: path.read_text("utf-8") for path in tmp_path.glob("figures/*")}
    assert {"splits-label", "confusion-label", "feature-tests-trial-label", "importance-label"} < set(charts)
    defects = {name: browser.execute_script(FIND_LAYOUT_DEFECTS_SCRIPT, svg) for name, svg in charts.items()}
    assert {name: messages[:5] for name, messages in defects.items() if messages} == {}


def test_tables_sort_by_value_and_navigation_scrolls_to_sections(browser, tmp_path):
    frame = pd.DataFrame(
        {
            "Name": ["s10", "s9", "s100", "s1", "(chance)"],
            "Count": [1200, 30, 4, 500, 0],
            "Gain": [0.1, np.nan, -0.2, 0.05, 0],
            "p": [0.5, 2e-9, 1e-5, 0.01, 0],
        }
    )
    block = ReportTable(
        frame, formats={"Gain": format_percentage_points, "p": format_p_value}, n_footer_rows=1
    )
    titles = ("Scores", "Classes", "Settings")
    write_page({title: partial(ReportSection, title, [block] * 4) for title in titles}, tmp_path)
    open_report(browser, tmp_path)
    table = browser.find_element("css selector", "table")
    assert click_heading(browser, table, 0) == ["s1", "s9", "s10", "s100", "(chance)"]
    assert click_heading(browser, table, 1) == ["4", "30", "500", "1,200", "0"]
    assert click_heading(browser, table, 3) == ["2e-09", "1e-05", "0.010", "0.500", "0"]
    assert [click_heading(browser, table, 2)[:4] for _ in range(3)] == [
        ["−20.0", "+5.0", "+10.0", "–"],
        ["+10.0", "+5.0", "−20.0", "–"],
        ["+10.0", "–", "−20.0", "+5.0"],
    ]

    browser.find_element("link text", "Classes").click()
    top = browser.execute_script("return document.querySelector('#classes').getBoundingClientRect().top")
    assert 40 < top < 80
    assert browser.get_log("browser") == []


def test_markup_in_names_is_shown_literally(browser, tmp_path):
    results = run_on_random_features(make_stimulus_metadata(MARKUP_NAMES, MARKUP_NAMES, 3), MARKUP_NAMES)
    write_report(replace(results, quality=[make_quality(name) for name in MARKUP_NAMES]), tmp_path)
    open_report(browser, tmp_path)
    for section in ("classes", "subjects", "quality"):
        table = browser.find_element("css selector", f"#{section} table")
        assert set(read_column(browser, table, 0)) == set(MARKUP_NAMES)
    assert all(name in browser.find_element("id", "methods").text for name in MARKUP_NAMES)
    assert browser.find_elements("css selector", "main script, img:not([src^='data:']), td b") == []
