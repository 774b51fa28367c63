"""Charts of power spectra and removed ICA components.

Both use manual layout, because automatic layout of many panels is slow.
"""

from itertools import zip_longest
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from eegfold.containers.quality import RecordingQuality
from eegfold.report.charts.style import MUTED_COLOR, PAGE_WIDTH, PRIMARY_COLOR, create_canvas, truncate_label
from eegfold.report.charts.topomap import draw_topomap

_N_SPECTRUM_COLUMNS = 3
_N_TOPOMAP_COLUMNS = 8
_MAX_COMPONENTS_PER_RECORDING = 4
_SPECTRUM_STYLES = (("before", MUTED_COLOR, ":"), ("after", PRIMARY_COLOR, "-"))
"""The label, colour and line style of the spectrum before and after preprocessing."""


def plot_spectra(recordings: list[RecordingQuality], max_panels: int) -> Figure:
    """Plot the power spectra before and after preprocessing.

    Parameters
    ----------
    recordings : list of RecordingQuality
        The recordings, each with both spectra.
    max_panels : int
        The number of leading recordings that also get an individual panel, if there are several.

    Returns
    -------
    matplotlib.figure.Figure
        The median and the 10th to 90th percentile over recordings, beside the individual panels.
    """
    before = _stack_spectra([quality.spectrum_before for quality in recordings])
    after = _stack_spectra([quality.spectrum_after for quality in recordings])
    individual_recordings = recordings[:max_panels] if len(recordings) > 1 else []
    if individual_recordings:
        figure, canvas = create_canvas(PAGE_WIDTH, 3.3)
        axes = figure.add_axes((0.065, 0.14, 0.36, 0.77))
        title = f"All {len(recordings):,} recordings"
    else:
        figure, canvas = create_canvas(6, 3.3)
        axes = figure.add_axes((0.11, 0.14, 0.86, 0.77))
        title = truncate_label(recordings[0].recording, 50)

    for spectra, (label, color, linestyle) in zip((before, after), _SPECTRUM_STYLES, strict=True):
        low, median, high = np.nanpercentile(spectra, [10, 50, 90], axis=0)
        frequencies = np.arange(len(median)) + 1
        axes.fill_between(frequencies, low, high, color=color, alpha=0.18, linewidth=0)
        axes.plot(frequencies, median, label=label, color=color, linestyle=linestyle)
    # The limits follow the unfiltered spectra, because a stop band's attenuation would compress the scale.
    y_min = np.nanpercentile(np.nanmin(before, axis=1), 10) - 15
    y_max = max(np.nanmax(before[:max_panels]) + 5, axes.get_ylim()[1])
    axes.set(xlabel="Frequency (Hz)", ylabel="dB re 1 µV²/Hz", title=title)
    axes.set(xlim=(0, before.shape[1]), ylim=(y_min, y_max))
    axes.legend(loc="upper right")
    for index, quality in enumerate(individual_recordings):
        row, column = divmod(index, _N_SPECTRUM_COLUMNS)
        _draw_spectrum_panel(canvas, quality, 4.6 + 1.8 * column, 0.33 + 1.42 * row, reference_axes=axes)
    return figure


def plot_removed_components(recordings: list[RecordingQuality]) -> Figure | None:
    """Plot topographic maps of the removed ICA components.

    Parameters
    ----------
    recordings : list of RecordingQuality
        The recordings to show, each with at most four components.

    Returns
    -------
    matplotlib.figure.Figure or None
        The maps, or None if no removed component has weights.
    """
    components = [
        (quality, component)
        for quality in recordings
        for component in quality.components_removed[:_MAX_COMPONENTS_PER_RECORDING]
        if component.weights
    ]
    if not components:
        return None
    n_columns = min(len(components), _N_TOPOMAP_COLUMNS)
    cell_width, cell_height = PAGE_WIDTH / _N_TOPOMAP_COLUMNS, 1.5
    figure, canvas = create_canvas(cell_width * n_columns, cell_height * ceil(len(components) / n_columns))
    for index, (quality, component) in enumerate(components):
        row, column = divmod(index, n_columns)
        x, top = cell_width * (column + 0.5), cell_height * row
        draw_topomap(
            canvas,
            component.weights,
            quality.map_channels,
            quality.map_positions or None,
            center=(x, top + 0.95),
            radius=0.45,
            limits=(-1, 1),
        )
        classification = f"#{component.index} {component.label}, {component.probability:.0%}"
        title = f"{truncate_label(quality.recording, 19)}\n{classification}"
        canvas.text(x, top + 0.37, title, size=7, ha="center")
    return figure


def _stack_spectra(spectra: list[list[float]]) -> NDArray[np.float64]:
    """Stack spectra as (n_recordings, n_frequencies), with NaN above a recording's Nyquist frequency."""
    return np.array(list(zip_longest(*spectra, fillvalue=np.nan))).T


def _draw_spectrum_panel(
    canvas: Axes, quality: RecordingQuality, left: float, top: float, reference_axes: Axes
) -> None:
    """Draw the spectra of one recording with the axis limits of ``reference_axes``."""
    right, bottom = left + 1.65, top + 1.09
    spectra = quality.spectrum_before, quality.spectrum_after
    for spectrum, (_, color, linestyle) in zip(spectra, _SPECTRUM_STYLES, strict=True):
        x = np.interp(np.arange(len(spectrum)) + 1, reference_axes.get_xlim(), (left, right))
        y = np.interp(spectrum, reference_axes.get_ylim(), (bottom, top), left=np.nan)
        canvas.plot(x, y, color=color, linestyle=linestyle, linewidth=1.1)
    canvas.plot([left, left, right], [top, bottom, bottom], color=MUTED_COLOR, linewidth=0.8)
    canvas.text((left + right) / 2, top - 0.07, truncate_label(quality.recording, 26), size=7.5, ha="center")
