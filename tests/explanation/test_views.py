import pytest
from helpers.planted_signals import make_planted_epochs

import eegfold
from eegfold.report.blocks import Chart, Paragraph
from eegfold.report.methods.text import build_methods_text
from eegfold.report.methods.views import describe_views
from eegfold.report.sections.explanation import build_section

SETTINGS = {"audit.enabled": False, "explain.importance": False, "statistics.follow_up": False}


@pytest.mark.parametrize(
    ("effect", "location", "channels"),
    [
        ("evoked", "0.25 to", {"P3"}),
        ("induced", "8–13 Hz", {"C3"}),
        ("steady-state", "17 Hz", {"O1", "O2"}),
        ("connectivity", "F3 with P4", {"F3", "P4"}),
    ],
)
def test_planted_effect_is_found_and_attributed(effect, location, channels):
    signals, options = make_planted_epochs(effect)
    results = eegfold.run(
        signals, models="auto", protocols="subject", settings=SETTINGS, jobs=1, progress=False, **options
    )

    assert results.tests["p"].iloc[0] < 0.01
    shares = results.analyses["views"].groupby("family")["share"].sum()
    assert shares.idxmax() == effect
    assert shares.max() > 0.5
    pattern = results.analyses["view_patterns"].query("family == @effect")
    assert location in pattern["location"].iloc[0]
    assert set(pattern.nlargest(len(channels), "value")["channel"]) == channels

    paragraph, chart = build_section(results).blocks[:2]
    assert isinstance(paragraph, Paragraph)
    assert effect in paragraph.text.partition(", and")[0]
    assert isinstance(chart, Chart)
    assert "segments of up to 3 s" in next(describe_views(results.study, has_signals=True))


def test_channel_selection_applies_to_the_signals_of_loaded_windows():
    signals, options = make_planted_epochs("steady-state", n_subjects=3)
    windows = eegfold.load(signals, signals=True, jobs=1, progress=False, **options)
    settings = {"features.channels": ["F3", "C4"]}

    selected = eegfold.load(windows, signals=True, settings=settings, progress=False)
    assert selected.channels == ("F3", "C4")
    assert (selected.signals == windows.signals[:, [0, 3]]).all()
    results = eegfold.run(
        windows, models="auto", protocols="subject", settings=SETTINGS | settings, jobs=1, progress=False
    )
    assert results.headline.value < 0.65
    text = " ".join(build_methods_text(results).paragraphs)
    assert "preceded this analysis" in text
    assert "rejected" not in text

    model = eegfold.train(windows, settings=SETTINGS | settings, jobs=1, progress=False)
    scores = [eegfold.predict(model, item, progress=False).windows["score_b"] for item in (windows, selected)]
    assert scores[0].equals(scores[1])
