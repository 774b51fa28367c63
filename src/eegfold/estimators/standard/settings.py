"""The settings of the standard pipelines that depend on the data (``ModelSpec.resolve_settings``)."""

import re
from collections.abc import Mapping, Sequence

from eegfold.config.study import Study
from eegfold.containers.windows import Windows
from eegfold.estimators.specification import ModelSpec
from eegfold.features.filterbank import Bands
from eegfold.transfer.filter_bank import (
    MOTOR_BANDS,
    compute_motor_bank_covariances,
    get_max_frequency,
    make_covariance_bands,
    make_harmonic_bands,
)
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_list

_NUMBER = r"[0-9]+(?:[.,][0-9]+)?"
_BARE_FREQUENCY_RANGE = (3.0, 100.0)
"""In Hz. If a class is named by a number outside this range, other than 0, the numbers are event codes."""
_USUAL_FREQUENCIES = (8.0, 15.8)
"""In Hz. They give TRCA its published sub-bands if the flicker frequencies are unknown."""


def parse_flicker_frequencies(class_names: Sequence[str]) -> dict[str, float]:
    """Read flicker frequencies from class names such as ``13Hz``, ``left 13,5 Hz`` or ``9.25``.

    Parameters
    ----------
    class_names : sequence of str

    Returns
    -------
    dict of str to float
        The frequency in Hz of each class that has one.
    """
    with_unit, without_unit = {}, {}
    for name in class_names:
        if match := re.search(rf"(?<![0-9])({_NUMBER})[\s_-]?hz", name, re.IGNORECASE):
            with_unit[name] = float(match[1].replace(",", "."))
        elif re.fullmatch(_NUMBER, name.strip()):
            without_unit[name] = float(name.replace(",", "."))
    low, high = _BARE_FREQUENCY_RANGE
    if any(value and not low <= value <= high for value in without_unit.values()):
        without_unit = {}
    return {name: value for name, value in (with_unit | without_unit).items() if value >= 1}


def get_flicker_frequencies(study: Study, class_names: Sequence[str]) -> dict[str, float]:
    """Return the frequency of each class that has one, from ``models.flicker_frequencies`` or its name."""
    declared = study.models.flicker_frequencies
    if not study.tasks and (unknown_names := [name for name in declared if name not in class_names]):
        raise make_unknown_name_error("class in models.flicker_frequencies", unknown_names[0], class_names)
    frequencies = declared or parse_flicker_frequencies(class_names)
    return {name: frequencies[name] for name in class_names if name in frequencies}


def make_flicker_bands(frequencies: Mapping[str, float], study: Study, sfreq: float) -> Bands:
    """Make the sub-bands for ``frequencies`` or, if there are none, for those of the published spellers."""
    max_frequency = get_max_frequency(study, sfreq)
    usual_frequencies = [min(frequency, max_frequency) for frequency in _USUAL_FREQUENCIES]
    return make_harmonic_bands(list(frequencies.values()) or usual_frequencies, max_frequency)


def resolve_filter_bank(study: Study, model: ModelSpec, windows: Windows) -> tuple[Study, ModelSpec]:
    """Fill in the flicker frequencies if ``models.filter_bank`` needs them, and list its bands."""
    if study.models.filter_bank == "flicker":
        study = _resolve_frequencies(study, model, windows, is_required=True)
    default_bands = MOTOR_BANDS if model.transform_signals is compute_motor_bank_covariances else ()
    bands = make_covariance_bands(study, windows.sfreq or 0.0, default_bands)
    return _replace_model_settings(study, filter_bank=bands or "off"), model


def resolve_fbcca(study: Study, model: ModelSpec, windows: Windows) -> tuple[Study, ModelSpec]:
    """Fill in the flicker frequencies and the sub-bands. Raise ``InputError`` if no class has one."""
    study = _resolve_frequencies(study, model, windows, is_required=True)
    frequencies = study.models.flicker_frequencies
    bands = make_flicker_bands(frequencies, study, windows.sfreq or 0.0)
    return _replace_model_settings(study, filter_bank=bands), model.override_params(
        {"frequencies": frequencies}
    )


def resolve_trca(study: Study, model: ModelSpec, windows: Windows) -> tuple[Study, ModelSpec]:
    """Fill in the frequencies and the sub-bands. Raise ``InputError`` if a trial has several windows."""
    if windows.rows["trial"].dropna().duplicated().any():
        raise InputError(
            f"Model '{model.name}' needs one window per trial, at a fixed latency after the onset of the "
            f"flicker. Omit {format_option('window')}, and select at most 10 s of each trial with "
            f"{format_option('tmin')} and {format_option('tmax')}.",
            code="needs_whole_trials",
        )
    study = _resolve_frequencies(study, model, windows, is_required=False)
    frequencies = study.models.flicker_frequencies
    bands = make_flicker_bands(frequencies, study, windows.sfreq or 0.0)
    params = {"bands": [list(band) for band in bands], **model.params, "frequencies": frequencies}
    return study, model.override_params(params)


def _resolve_frequencies(study: Study, model: ModelSpec, windows: Windows, is_required: bool) -> Study:
    """Set ``models.flicker_frequencies`` to those of the classes of ``windows``, and validate them."""
    if "frequencies" in study.models.params.get(model.name, {}):
        raise InputError(f"Model '{model.name}' takes its frequencies from models.flicker_frequencies.")
    class_names = list(windows.rows["label"].cat.categories)
    frequencies = get_flicker_frequencies(study, class_names)
    if is_required and not frequencies:
        example = format_setting(f"models.flicker_frequencies.{class_names[0]}", 13)
        raise InputError(
            f"Model '{model.name}' needs flicker frequencies, but none of the classes "
            f"({format_list(class_names)}) is named like '13Hz' or '9.25'. Rename them with "
            f"{format_option('events')}, or give the frequency of each in Hz, as in {example}.",
            code="no_flicker_frequencies",
        )
    max_frequency = get_max_frequency(study, windows.sfreq or 0.0)
    for name, frequency in frequencies.items():
        if frequency >= max_frequency:
            raise InputError(
                f"Class '{name}' flickers at {frequency:g} Hz, but the cleaned signals end at "
                f"{max_frequency:g} Hz. Raise cleaning.lowpass, or correct models.flicker_frequencies.",
                code="flicker_above_passband",
            )
    return _replace_model_settings(study, flicker_frequencies=frequencies)


def _replace_model_settings(study: Study, **values: object) -> Study:
    """Replace settings in ``[models]``. A saved model keeps them, whatever the passband of later data."""
    return study.model_copy(update={"models": study.models.model_copy(update=values)})
