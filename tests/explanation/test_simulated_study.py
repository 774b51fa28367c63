"""End-to-end tests of the explanations, from simulated recordings to the report's section."""

from dataclasses import replace

import pytest
from helpers.explanation_tables import get_top_group, make_table

import eegfold
from eegfold.datasets.simulation import CLASS_EFFECTS, Simulation
from eegfold.report.blocks import Chart, Paragraph
from eegfold.report.charts.style import render_svg, use_report_style
from eegfold.report.sections.explanation import build_section
from eegfold.results.storage import load_results, save_results

FAST_OPTIONS = {"models": "lda", "protocols": "trial", "jobs": 1, "progress": False}
INFORMATIVE_FEATURES = {(effect.channel, effect.band) for effect in CLASS_EFFECTS.values()}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("simulated")
    output_directory = tmp_path_factory.mktemp("results")
    manifest = Simulation(subjects=4, trials_per_class=20, labels="trial", blinks=0).write(data_directory)
    settings = {
        "cleaning.enabled": False,
        "explain.erp": True,
        "explain.forest": True,
        "explain.shap": ["logreg"],
        "models.params.forest.n_estimators": 10,
    }
    window_options = {"tmin": -0.25, "tmax": 1.25, "window": 1, "step": 0.25}
    results = eegfold.run(
        data_directory, manifest=str(manifest), settings=settings, **window_options, **FAST_OPTIONS
    )
    save_results(results, output_directory)
    return load_results(output_directory)


def render_section(results):
    """Return the SVG of each chart by name, and the text of the paragraphs."""
    with use_report_style():
        blocks = build_section(results).blocks
        charts = {block.name: render_svg(block.figure) for block in blocks if isinstance(block, Chart)}
    return charts, " ".join(block.text for block in blocks if isinstance(block, Paragraph))


def test_simulated_rhythms_rank_first_in_every_explanation(results):
    importances, forest = results.analyses["importance"], results.analyses["forest"]
    for kind in ("channel", "band"):
        expected = {getattr(effect, kind) for effect in CLASS_EFFECTS.values()}
        assert set(importances[importances["by"] == kind].nlargest(2, "importance")["name"]) == expected
        assert set(forest.groupby(kind)["importance"].sum().nlargest(2).index) == expected
    top_features = results.analyses["shap"].query("rank <= 2")
    assert set(zip(top_features["channel"], top_features["band"], strict=True)) == INFORMATIVE_FEATURES


@pytest.mark.parametrize("condition", CLASS_EFFECTS)
def test_simulated_erp_peaks_at_expected_channel_and_latency(results, condition):
    table, effect = results.analyses["erp"], CLASS_EFFECTS[condition]
    has_condition = [condition in label.split("-") for label in table["label"]]
    waveforms = table.pivot_table("microvolts", ["channel", "time"], [has_condition])
    difference = waveforms[True] - waveforms[False]
    channel, time = difference.abs().idxmax()
    assert channel == effect.erp_channel
    assert time == pytest.approx(effect.erp_latency, abs=effect.erp_width / 2)
    assert difference[channel, time] == pytest.approx(effect.erp_peak, rel=0.3)


def test_section_renders_every_stored_table(results):
    charts, text = render_section(results)
    expected = {
        "importance",
        "forest importance",
        "shap logreg",
        "erp waveforms",
        "erp maps",
        "erp differences",
    }
    assert {name.removesuffix(" label") for name in charts} == expected
    assert "170 ms" in charts["erp maps label"]
    assert get_top_group(results.analyses["importance"], "channel")["name"] in text
    assert "nothing to explain" not in text
    assert build_section(replace(results, analyses={})) is None


def test_section_warns_if_score_is_at_chance():
    table = make_table(effect=0, names=["$a$", "<b>"], informative="<b>")
    charts, text = render_section(eegfold.run(table, **FAST_OPTIONS))
    assert "nothing to explain" in text
    assert "relies" not in text
    assert "&lt;b&gt;" in charts["importance label"]
