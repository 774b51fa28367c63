"""The Statistics section, built from the stored tables of small runs."""

from dataclasses import replace

import pandas as pd
from helpers.stats_studies import make_windows

import eegfold
from eegfold.report.blocks import Chart, Collapsible, Paragraph, ReportTable
from eegfold.report.charts.style import render_svg, use_report_style
from eegfold.report.sections.statistics import build_section
from eegfold.results.storage import load_results, save_results


def build_blocks(windows, directory, **options):
    save_results(eegfold.run(windows, progress=False, jobs=1, **options), directory)
    with use_report_style():
        return build_section(load_results(directory)).blocks


def test_section_shows_every_analysis(tmp_path):
    blocks = build_blocks(
        make_windows(label_level="stimulus", effect=2),
        tmp_path,
        models="lda,knn",
        protocols="trial,stimulus",
        settings={"models.headline": "lda", "statistics.sensitivity": {"knn": {"n_neighbors": [1, 3]}}},
    )
    figures = {block.name: block.figure for block in blocks if isinstance(block, Chart)}
    assert list(figures) == ["permutations label", "feature tests stimulus label"]
    with use_report_style():
        assert "alpha" in render_svg(figures["feature tests stimulus label"])
    captions = " ".join(block.caption for block in blocks if isinstance(block, ReportTable))
    for phrase in ("labels of the stimuli permuted", "paired over stimuli", "rank", "not a score"):
        assert phrase in captions
    collapsed = [block for block in blocks if isinstance(block, Collapsible)]
    warning = next(block for block in collapsed if "trial means" in block.summary).blocks[0]
    assert isinstance(warning, Paragraph)
    assert "trials are not independent" in warning.text


def test_features_without_channels_are_listed_instead_of_plotted(tmp_path):
    windows = make_windows(effect=2)
    columns = pd.DataFrame({"name": windows.columns["name"], "channel": None, "band": None, "kind": None})
    blocks = build_blocks(replace(windows, columns=columns), tmp_path, models="lda", protocols="trial")
    table = next(block for block in blocks if isinstance(block, ReportTable) and "Welch" in block.caption)
    assert table.frame["Feature"].iloc[0] == "E0_alpha"
