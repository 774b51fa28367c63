"""Validation of frequency bands against the sampling rate, the passband and the Welch bins."""

from dataclasses import replace

from eegfold.config.features import MIN_BAND_EDGE
from eegfold.containers.findings import Finding
from eegfold.epoching.grid import FloatArray
from eegfold.features.welch import WelchEstimator
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option, format_setting

FrequencyRange = tuple[float, float]

DEFAULT_BANDS: dict[str, FrequencyRange] = {
    "delta": (1.0, 4.0),
    "theta": (4.0, 8.0),
    "alpha": (8.0, 14.0),
    "beta": (14.0, 30.0),
    "gamma": (30.0, 47.0),
}
_MIN_BANDWIDTH_FRACTION = 0.25
"""A default band trimmed to less of its bandwidth than this is dropped, as its name would mislead."""
_BANDS_EXAMPLE = "the setting features.bands, such as {alpha = [8, 14]}"


def select_default_bands(
    passband: FrequencyRange, welch: WelchEstimator | None
) -> tuple[dict[str, FrequencyRange], list[Finding]]:
    """Trim the default bands to the passband, and drop those that cannot be computed.

    Parameters
    ----------
    passband : (float, float)
        The frequencies that the cleaned data contains, in Hz.
    welch : WelchEstimator or None
        If given, each band must contain one of its bins.

    Returns
    -------
    bands : dict of str to (float, float)
    findings : list of Finding
        One for each band that was trimmed or dropped.

    Raises
    ------
    InputError
        If no band remains.
    """
    bands, findings = {}, []
    passband_cause = f"the data contains {_format_range(passband)} after filtering"
    for name, (low, high) in DEFAULT_BANDS.items():
        trimmed = (max(low, passband[0]), min(high, passband[1]))
        subject = _format_band(name, (low, high))
        if trimmed[1] - trimmed[0] < _MIN_BANDWIDTH_FRACTION * (high - low):
            message = f"{subject} is omitted: {passband_cause}."
            findings.append(Finding("band", "info", message, code="default_band_dropped"))
        elif welch and not len(_find_bin_frequencies(trimmed, welch)):
            message = (
                f"{subject} is omitted: {_describe_missing_bins(trimmed, welch)}. "
                f"To keep it, use {_format_resolution_hint()}."
            )
            findings.append(Finding("band", "info", message, code="default_band_dropped"))
        else:
            bands[name] = trimmed
            if trimmed != (low, high):
                message = f"{subject} is trimmed to {_format_range(trimmed)}: {passband_cause}."
                findings.append(Finding("band", "info", message, code="default_band_trimmed"))
    if not bands:
        raise InputError(
            f"None of the default bands can be computed. {findings[0].message} "
            f"Define other bands in {_BANDS_EXAMPLE}."
        )
    return bands, findings


def check_bands(
    bands: dict[str, FrequencyRange], sfreq: float, passband: FrequencyRange, welch: WelchEstimator | None
) -> list[Finding]:
    """Reject bands that cannot be computed, and report those that cover less than their edges suggest.

    Parameters
    ----------
    bands : dict of str to (float, float)
        In Hz.
    sfreq : float
        The sampling rate in Hz.
    passband : (float, float)
        The frequencies that the cleaned data contains, in Hz.
    welch : WelchEstimator or None
        If given, the bands are also checked against its bins.

    Returns
    -------
    list of Finding
        At most one per band.

    Raises
    ------
    InputError
        If a band lies above the Nyquist frequency, or contains no Welch bin.
    """
    nyquist, findings = sfreq / 2, []
    for name, band in bands.items():
        subject = _format_band(name, band)
        if band[0] > nyquist - MIN_BAND_EDGE:
            raise InputError(
                f"{subject} cannot be computed: data sampled at {sfreq:g} Hz contains nothing above "
                f"{nyquist:g} Hz. Lower or remove it in {_BANDS_EXAMPLE}."
            )
        if welch and not len(_find_bin_frequencies(band, welch)):
            raise InputError(
                f"{subject} cannot be computed: {_describe_missing_bins(band, welch)}. "
                f"Widen it, or use {_format_resolution_hint()}."
            )
        problems = _describe_range_problems(band, nyquist, passband)
        is_out_of_range = bool(problems)
        if welch and len(_find_bin_frequencies(band, welch)) == 1:
            problems.append("contains a single bin")
        if not problems:
            continue
        message = f"{subject} {', and '.join(problems)}."
        if welch:
            message += f" {_describe_bins(band, welch)}"
        if is_out_of_range:
            findings.append(Finding("band", "warning", message, code="band_outside_passband"))
        else:
            findings.append(Finding("band", "info", message, code="band_single_bin"))
    return findings


def _describe_range_problems(band: FrequencyRange, nyquist: float, passband: FrequencyRange) -> list[str]:
    """Describe how ``band`` exceeds the Nyquist frequency or the passband."""
    problems = []
    if band[1] > nyquist:
        problems.append(f"extends beyond the Nyquist frequency, so it ends at {nyquist:g} Hz")
    low, high = band[0], min(band[1], nyquist)
    if low < passband[0] or high > passband[1]:
        extent = "entirely" if low >= passband[1] or high <= passband[0] else "partly"
        problems.append(
            f"lies {extent} outside the passband ({_format_range(passband)}), where the filter attenuates "
            "the signal"
        )
    return problems


def _find_bin_frequencies(band: FrequencyRange, welch: WelchEstimator) -> FloatArray:
    """Return the frequencies of the Welch bins in ``band``."""
    return welch.frequencies[replace(welch, bands=(band,)).band_masks[:, 0]]


def _describe_bins(band: FrequencyRange, welch: WelchEstimator) -> str:
    """State in a sentence which Welch bins ``band`` contains."""
    frequencies = _find_bin_frequencies(band, welch)
    if len(frequencies) == 1:
        bins = f"only the {frequencies[0]:g} Hz bin"
    else:
        bins = f"{len(frequencies)} bins at {_format_range((frequencies[0], frequencies[-1]))}"
    return (
        f"Welch bins are {welch.frequencies[1]:g} Hz apart; with {_format_edges(band, welch)} it uses {bins}."
    )


def _describe_missing_bins(band: FrequencyRange, welch: WelchEstimator) -> str:
    """State in a clause why ``band`` contains no Welch bin."""
    edges = _format_edges(band, welch)
    return f"Welch bins are {welch.frequencies[1]:g} Hz apart, and with {edges} it contains none"


def _format_resolution_hint() -> str:
    """Name the settings that increase the frequency resolution."""
    return (
        f"longer windows ({format_option('window')}) and segments "
        f"({format_setting('features.welch_segment', 'SECONDS')})"
    )


def _format_edges(band: FrequencyRange, welch: WelchEstimator) -> str:
    """Format ``band`` in interval notation."""
    if welch.includes_upper_edge:
        return f"closed edges [{band[0]:g}, {band[1]:g}]"
    return f"half-open edges [{band[0]:g}, {band[1]:g})"


def _format_band(name: str, band: FrequencyRange) -> str:
    """Format a band as the subject of a sentence."""
    return f"The band {name} ({_format_range(band)})"


def _format_range(frequencies: FrequencyRange) -> str:
    """Format a frequency range with its unit."""
    return f"{frequencies[0]:g}–{frequencies[1]:g} Hz"
