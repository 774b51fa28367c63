"""The registry of feature sets. To add one, write its function and add an entry to ``_BUILT_IN_SETS``.

Columns are named ``<channel>_<band>``, as in ``Cz_alpha``, ``Cz_mobility``, ``Cz_P300-latency`` and
``Cz_300ms`` (the bin that starts there). When sets combine, the set's name follows: ``Cz_alpha_de``.
Features are always finite, as a power below 10⁻²⁰ counts as 10⁻²⁰, and a constant offset in the signal
changes none of them.

Only ``de`` sees more than the window and its trial's baseline. ``psd``, ``relative-power``, ``asymmetry``
and ``spectrum`` rest on ``scipy.signal.welch`` with a Hann taper and each segment's mean removed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from eegfold.epoching.grid import FloatArray
from eegfold.features import complexity, connectivity, erp, measures, spectrum
from eegfold.features.function import FeatureFunction
from eegfold.features.plan import FeaturePlan, TrialBatch
from eegfold.utils.code_digests import compute_object_digest
from eegfold.utils.errors import make_unknown_name_error
from eegfold.utils.registry import Registry

FeatureRequirement = Literal["filters", "welch", "epoch"]


@dataclass(frozen=True)
class FeatureSet:
    """A family of features that is computed for each window.

    Attributes
    ----------
    summary : str
        One line for the list of feature sets.
    compute_features : callable
        Maps a `TrialBatch` to an array of shape (n_trials, n_channels, n_windows, n_measures).
    requirement : {"filters", "welch", "epoch"} or None
        Whether it uses band-pass filters, Welch bins, or the whole epoch as its window. This decides which
        settings are resolved and validated.
    get_measure_names : callable
        Maps a `FeaturePlan` to the names of the last axis. By default the band names.
    get_channel_names : callable
        Maps a `FeaturePlan` to the names of the second axis. By default the channel names.
    is_time_locked : bool
        Whether the features are meaningful only at a fixed latency after an event.
    plugin : FeatureFunction or None
        The user's function, if the set is not built in.
    """

    summary: str
    compute_features: Callable[[TrialBatch], FloatArray]
    requirement: FeatureRequirement | None
    get_measure_names: Callable[[FeaturePlan], Sequence[str]] = lambda plan: list(plan.settings.bands or {})
    get_channel_names: Callable[[FeaturePlan], Sequence[str]] = lambda plan: plan.channels
    is_time_locked: bool = False
    plugin: FeatureFunction | None = None


_BUILT_IN_SETS = {
    "de": FeatureSet(
        summary="Differential entropy of each band, in nats",
        compute_features=measures.compute_differential_entropy,
        requirement="filters",
    ),
    "psd": FeatureSet(
        summary="Mean Welch power spectral density of each band",
        compute_features=measures.compute_band_psd,
        requirement="welch",
    ),
    "relative-power": FeatureSet(
        summary="Power of each band as a fraction of the power in all bands",
        compute_features=measures.compute_relative_power,
        requirement="welch",
    ),
    "asymmetry": FeatureSet(
        summary="Log band power of each right-hemisphere channel minus its left homologue",
        compute_features=measures.compute_asymmetry,
        requirement="welch",
        get_channel_names=measures.get_pair_names,
    ),
    "hjorth": FeatureSet(
        summary="Hjorth activity (as a logarithm), mobility and complexity",
        compute_features=measures.compute_hjorth_parameters,
        requirement=None,
        get_measure_names=lambda plan: ("activity", "mobility", "complexity"),
    ),
    "erp": FeatureSet(
        summary="Amplitude and latency of N170, P300 and N400, and the binned time course",
        compute_features=erp.compute_erp_features,
        requirement="epoch",
        get_measure_names=erp.get_erp_measure_names,
        is_time_locked=True,
    ),
    "spectrum": FeatureSet(
        summary="Welch power spectral density in each frequency bin of the bands",
        compute_features=spectrum.compute_spectrum,
        requirement="welch",
        get_measure_names=spectrum.get_spectrum_measure_names,
    ),
    "aperiodic": FeatureSet(
        summary="Offset and exponent of the 1/f spectrum, and the frequency of the highest peak above it",
        compute_features=spectrum.compute_aperiodic_features,
        requirement="welch",
        get_measure_names=spectrum.get_aperiodic_measure_names,
    ),
    "connectivity": FeatureSet(
        summary="Coherence, phase-locking value and weighted phase lag index of each channel pair and band",
        compute_features=connectivity.compute_connectivity,
        requirement="welch",
        get_measure_names=connectivity.get_connectivity_measure_names,
        get_channel_names=connectivity.get_connection_names,
    ),
    "complexity": FeatureSet(
        summary="Spectral, permutation and sample entropy, and Higuchi's fractal dimension",
        compute_features=complexity.compute_complexity,
        requirement=None,
        get_measure_names=lambda plan: complexity.COMPLEXITY_MEASURES,
    ),
}
FEATURE_SETS = Registry(_BUILT_IN_SETS, kind="feature set", group="eegfold.features")


def normalize_set_names(names: Sequence[str]) -> tuple[str, ...]:
    """Convert names of feature sets to keys of `FEATURE_SETS`, without duplicates.

    Parameters
    ----------
    names : sequence of str
        In any case, with hyphens or underscores.

    Returns
    -------
    tuple of str

    Raises
    ------
    InputError
        If a name is unknown.
    """
    set_names = tuple(dict.fromkeys(name.lower().replace("_", "-") for name in names))
    for name in set_names:
        if name not in FEATURE_SETS:
            raise make_unknown_name_error("feature set", name, FEATURE_SETS.list_names())
    return set_names


def compute_plugin_digests(set_names: Sequence[str] | None) -> list[str]:
    """Compute the digest of each user's function among the keys ``set_names``, for a cache key."""
    return [
        compute_object_digest(plugin) for name in set_names or () if (plugin := FEATURE_SETS[name].plugin)
    ]


def get_requirements(set_names: Sequence[str] | None) -> set[FeatureRequirement | None]:
    """Collect the ``requirement`` of several feature sets.

    Parameters
    ----------
    set_names : sequence of str or None
        Keys of `FEATURE_SETS`.

    Returns
    -------
    set
    """
    return {FEATURE_SETS[name].requirement for name in set_names or ()}
