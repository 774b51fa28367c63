"""The sentences of the methods text on the bands of the covariance and flicker models."""

from collections.abc import Iterable, Iterator, Sequence

from eegfold.estimators.standard.settings import get_flicker_frequencies, make_flicker_bands
from eegfold.report.labels import get_registry_name
from eegfold.report.methods.phrases import format_model_names, join_phrases
from eegfold.results.results import Results
from eegfold.transfer.filter_bank import MOTOR_BANDS, make_covariance_bands

COVARIANCE_MODELS = ("riemann", "csp", "fbcsp", "mdm")


def describe_standard_inputs(results: Results, models: Sequence[str]) -> Iterator[str]:
    """Yield the sentences on the bands and flicker frequencies of those ``models`` that have them."""
    study, sfreq = results.study, results.record.sfreq or 0.0
    registry_names = {model: get_registry_name(results, model) for model in models}
    models_by_bands: dict[str, list[str]] = {}
    for model, name in registry_names.items():
        if name not in COVARIANCE_MODELS:
            continue
        if name != "csp" and study.models.filter_bank == "flicker":
            bands_text = "±0.5 Hz around each flicker frequency"
        else:
            bands = (
                () if name == "csp" else make_covariance_bands(study, sfreq, MOTOR_BANDS * (name == "fbcsp"))
            )
            bands_text = _format_bands(bands or [study.models.covariance_band])
        models_by_bands.setdefault(bands_text, []).append(model)
    for bands_text, band_models in models_by_bands.items():
        yield (
            f"For {format_model_names(results, band_models)}, each window was band-pass filtered at "
            f"{bands_text}, and its covariance matrix was estimated with oracle approximating shrinkage."
        )

    flicker_models = [
        model
        for model, name in registry_names.items()
        if name in ("fbcca", "trca") and "bands" not in study.models.params.get(model, {})
    ]
    for task in results.record.tasks if flicker_models else ():
        frequencies = get_flicker_frequencies(study, list(task.classes))
        sentence = (
            f"The sub-bands of {format_model_names(results, flicker_models)} were "
            f"{_format_bands(make_flicker_bands(frequencies, study, sfreq))}"
        )
        if frequencies:
            sentence += f", for flicker at {join_phrases(f'{hz:g}' for hz in frequencies.values())} Hz"
        yield f"{sentence}."
        if 0 < len(frequencies) < len(task.classes):
            yield (
                "As not every class had a flicker frequency, a bias for each class and a threshold on the "
                "scores were fitted on the training data."
            )


def _format_bands(bands: Iterable[Sequence[float]]) -> str:
    """Format bands as ``8–12 and 12–16 Hz``."""
    return f"{join_phrases(f'{low:g}–{high:g}' for low, high in bands)} Hz"
