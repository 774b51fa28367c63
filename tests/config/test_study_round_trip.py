import pytest

from eegfold.config.loader import build_study, parse_assignment, read_presets
from eegfold.config.writer import format_study_toml
from eegfold.utils.errors import InputError


@pytest.mark.parametrize("preset", read_presets())
def test_written_study_loads_unchanged(tmp_path, preset):
    study = build_study(preset, overrides={"cleaning.recordings": {"a b.edf": {"bad_channels": "T7"}}})
    (tmp_path / "study.toml").write_text(format_study_toml(study), "utf-8")
    assert build_study(file=tmp_path / "study.toml") == study


def test_options_override_study_file_and_study_file_overrides_preset(tmp_path):
    (tmp_path / "study.toml").write_text("[evaluation]\nseed = 7\npurge_gap = 2")
    overrides = {"evaluation.purge_gap": 3, "evaluation.folds": 4}
    settings = build_study("faced", tmp_path / "study.toml", overrides).evaluation
    assert (settings.seed, settings.purge_gap, settings.folds, settings.protocol_folds) == (7, 3, 4, {})
    assert settings.protocols == ("within-shuffled", "shuffled", "subject")


@pytest.mark.parametrize("name", ["a_raw.fif", "run=1/a b.edf"])
@pytest.mark.parametrize("quote", ["'", '"'])
def test_quoted_key_part_may_contain_dots_and_equals_signs(name, quote):
    key, value = parse_assignment(f"cleaning.recordings.{quote}{name}{quote}.good_channels=Cz")
    recordings = build_study(overrides={key: value}).cleaning.recordings
    assert {name: overrides.good_channels for name, overrides in recordings.items()} == {name: ("Cz",)}


def test_unclosed_quote_in_a_key_is_refused():
    with pytest.raises(InputError, match="not a valid TOML key"):
        build_study(overrides=dict([parse_assignment('cleaning.recordings."a.fif.good_channels=Cz')]))


def test_features_option_replaces_the_stored_input_of_auto(tmp_path):
    file = tmp_path / "study.toml"
    file.write_text('[features]\nsets = ["de"]\n[models]\nauto_input = "signals"\n')
    assert build_study(file=file).models.auto_input == "signals"
    overrides = {"features.sets": "psd"}
    assert build_study(file=file, overrides=overrides).models.auto_input is None
    overrides["models.auto_input"] = "signals"
    assert build_study(file=file, overrides=overrides).models.auto_input == "signals"
