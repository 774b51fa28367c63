"""Parsing of a timestamp column, and estimation of the sampling rate and gaps from it."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.io.columns import normalize_column_name
from eegfold.io.tables.table import Table, convert_to_float, is_mostly_numeric
from eegfold.utils.options import format_option, format_setting

MIN_EEG_SFREQ = 20.0
"""In Hz. A table with fewer rows per second does not contain EEG samples."""

_STANDARD_SFREQS = (100, 125, 128, 160, 200, 220, 250, 256, 300, 500, 512, 600, 1000, 1024, 2000, 2048, 4096)
_MAX_SAMPLE_PERIOD = 0.011
"""In seconds. Rows that are closer together than this are samples, because no window step is so short."""
_MIN_GAP_DURATION = 0.1
"""In seconds. The packet timestamps of wireless headsets have up to 0.06 s of jitter."""
_MAX_PACKET_DELAY = 2.0
"""In seconds. A delayed packet arrives within this time, unless it is lost."""

_Times = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class SamplingEstimate:
    """The sampling rate and gaps that a timestamp column indicates.

    Attributes
    ----------
    sfreq : float or None
        The measured rate in Hz, or None if the unit of the timestamps is unknown.
    gap_indices : ndarray of shape (n_gaps,)
        The index of the first sample after each gap.
    assumes_milliseconds : bool
        Whether the unit was assumed to be milliseconds, without a declared unit or rate to confirm it.
    """

    sfreq: float | None
    gap_indices: NDArray[np.int64]
    assumes_milliseconds: bool


def estimate_sampling(table: Table, column: str, declared_sfreq: float | None) -> SamplingEstimate | None:
    """Estimate the sampling rate and gaps from timestamps that can jitter, repeat or step back.

    Parameters
    ----------
    table : Table
        One row per sample.
    column : str
        The timestamp column: numbers, dates, times of day or time deltas.
    declared_sfreq : float or None
        The declared rate in Hz, which is used to infer the unit of the timestamps.

    Returns
    -------
    SamplingEstimate or None
        None if the timestamps do not increase.

    Raises
    ------
    InputError
        If a cell is not a timestamp.
    """
    times, seconds_per_unit = _parse_timestamps(table.frame[column])
    if not np.isfinite(times).all():
        hint = (
            f"Use seconds or the format 2024-01-31 12:00:00.000, or set {format_option('sfreq')} and keep "
            f"the column as metadata with {format_setting('source.columns.info', column)}."
        )
        raise table.make_cell_error(column, times, "a timestamp", hint)
    times = times - times[0]
    period = _estimate_initial_period(times, seconds_per_unit)
    if not period > 0:
        return None
    is_unit_assumed = not seconds_per_unit and not declared_sfreq
    seconds_per_unit = seconds_per_unit or _infer_unit_from_period(period, declared_sfreq)
    # If the unit is still unknown, any plausible rate is sufficient to locate the gaps.
    scale = seconds_per_unit or 1 / (period * (declared_sfreq or 250))
    gap_indices = _find_gaps(times * scale, period * scale)
    sfreq = 1 / (_fit_period(times, gap_indices, period) * seconds_per_unit) if seconds_per_unit else None
    return SamplingEstimate(
        sfreq, gap_indices, assumes_milliseconds=is_unit_assumed and seconds_per_unit == 1e-3
    )


def has_sample_spacing(timestamps: pd.Series) -> bool:
    """Return whether the first timestamps are so close together that the rows are samples, not windows."""
    times, seconds_per_unit = _parse_timestamps(timestamps.iloc[:2000])
    if not np.isfinite(times).all():
        return False
    period_seconds = _estimate_initial_period(times, seconds_per_unit) * (seconds_per_unit or 1)
    return bool(0 < period_seconds < _MAX_SAMPLE_PERIOD)


def round_to_nominal_sfreq(measured_sfreq: float, device_rates: tuple[float, ...] = ()) -> float:
    """Round a measured sampling rate to the rate that the device was configured for.

    Parameters
    ----------
    measured_sfreq : float
        In Hz.
    device_rates : tuple of float, optional
        The only rates that the device supports. They are matched within 7%, which allows for lost packets.
        By default, standard EEG rates are matched within 0.5%.

    Returns
    -------
    float
        The matched rate, or else a nearby integer, or else ``measured_sfreq`` to five significant digits.
    """
    integer_error = abs(round(measured_sfreq) / measured_sfreq - 1)
    if integer_error < 2e-5:
        return float(round(measured_sfreq))
    nearest_sfreq = min(device_rates or _STANDARD_SFREQS, key=lambda sfreq: abs(sfreq - measured_sfreq))
    tolerance = 0.07 if device_rates else 0.005
    if abs(nearest_sfreq / measured_sfreq - 1) < tolerance:
        return float(nearest_sfreq)
    if integer_error < 5e-4:
        return float(round(measured_sfreq))
    return float(f"{measured_sfreq:.5g}")


def _parse_timestamps(column: pd.Series) -> tuple[_Times, float | None]:
    """Convert timestamps to numbers (NaN if invalid), and return the seconds per unit if that is known."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(), 1.0
    if column.dtype.kind == "M" or not is_mostly_numeric(column.iloc[:1000]):
        return _convert_dates_to_seconds(column), 1.0
    times = convert_to_float(column)
    return times, _detect_unit(str(column.name), times[0])


def _detect_unit(column_name: str, first_time: float) -> float | None:
    """Detect the seconds per unit from the magnitude of a Unix timestamp, or from the column name."""
    for seconds_per_unit in (1.0, 1e-3, 1e-6, 1e-9):
        if 1e9 < first_time * seconds_per_unit < 3e9:  # Between the years 2001 and 2065.
            return seconds_per_unit
    match = re.search(r"(ms|[uµ]s|sec|seconds)$|\W(s)\W?$", column_name.lower().replace("_", " "))
    if match is None:
        return None
    return {"ms": 1e-3, "us": 1e-6, "µs": 1e-6}.get(normalize_column_name(match[0]), 1.0)


def _convert_dates_to_seconds(column: pd.Series) -> _Times:
    """Convert dates or times of day to seconds since the earliest one."""
    if column.dtype.kind != "M":
        # The rate depends only on the time of day, so a non-ISO date such as 01/02/2024 is discarded.
        text = column.astype("str").str.replace(r"^(\d{1,2}\D|[A-Za-z]|\d+[./]).*\s(\d+:)", r"\2", regex=True)
        column = text.str.replace(",", ".").str.replace(r"^(\d+:)", r"1970-01-01 \1", regex=True)
    dates = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)
    return (dates - dates.min()).dt.total_seconds().to_numpy()


def _estimate_initial_period(times: _Times, seconds_per_unit: float | None) -> float:
    """Estimate the sampling period, in the unit of ``times``, robustly to gaps and jitter."""
    steps = np.diff(times)
    if len(steps) == 0:
        return 0.0
    median_step = np.quantile(steps, 0.5, method="higher")
    regular_steps = steps[np.abs(steps - median_step) <= 0.55 * abs(median_step)]
    # Regular steps that are too short for EEG come from a burst of packets that were timestamped on arrival.
    is_plausible = median_step * (seconds_per_unit or 1) > 0.9 / max(_STANDARD_SFREQS)
    if len(regular_steps) > 0.8 * len(steps) and is_plausible:
        return float(regular_steps.mean())
    # The samples of a packet share a timestamp, so use a lag that spans many packets.
    lag = min(max(len(times) // 4, 1), 1024)
    return float(np.median(times[lag:] - times[:-lag]) / lag)


def _infer_unit_from_period(period: float, declared_sfreq: float | None) -> float | None:
    """Infer the seconds per unit that give the declared rate, or else a plausible EEG rate."""
    if declared_sfreq:
        for seconds_per_unit in (1.0, 1e-3, 1e-6):
            if abs(period * seconds_per_unit * declared_sfreq - 1) < 0.1:
                return seconds_per_unit
    if 1 / period >= MIN_EEG_SFREQ:
        return 1.0
    # A period of 1 is ambiguous: it can be milliseconds, seconds or a sample counter.
    if abs(period - 1) > 0.1 and round_to_nominal_sfreq(1000 / period) in _STANDARD_SFREQS:
        return 1e-3
    return None


def _find_gaps(times: _Times, period: float) -> NDArray[np.int64]:
    """Find the jumps after which the timestamps (in seconds) stay shifted, unlike after a delayed packet."""
    min_shift = max(_MIN_GAP_DURATION, 3 * period)
    delays = times - period * np.arange(len(times))
    n_context_samples = max(round(_MAX_PACKET_DELAY / period), 1)
    jump_indices = np.flatnonzero(np.abs(np.diff(delays)) > min_shift) + 1
    shifts = []
    for index in jump_indices:
        delay_before = delays[max(index - n_context_samples, 0) : index].min()
        delay_after = delays[index : index + n_context_samples].min()
        shifts.append(delay_after - delay_before)
    return jump_indices[np.abs(shifts) > min_shift]


def _fit_period(times: _Times, gap_indices: NDArray[np.int64], initial_period: float) -> float:
    """Fit the period by least squares, with one common slope and one intercept per segment between gaps."""
    covariance = variance = 0.0
    for segment in np.split(times, gap_indices):
        centered_indices = np.arange(len(segment)) - (len(segment) - 1) / 2
        covariance += float(centered_indices @ (segment - segment[0]))
        variance += float(centered_indices @ centered_indices)
    return covariance / variance if covariance > 0 else initial_period
