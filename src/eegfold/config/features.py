"""Settings of epoching and feature extraction."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from eegfold.config.section import Names, Section

StudyKind = Literal["brief", "long", "continuous"]

MIN_BAND_EDGE = 0.1
"""In Hz. A filter's length grows without bound as its edge approaches 0 or the Nyquist frequency."""


def _validate_increasing(bounds: tuple[float, float]) -> tuple[float, float]:
    """Require the lower bound to be below the upper bound."""
    if bounds[0] >= bounds[1]:
        raise ValueError("the first number must be below the second")
    return bounds


def _validate_band(edges: tuple[float, float]) -> tuple[float, float]:
    """Require increasing band edges, each either 0 or at least ``MIN_BAND_EDGE``."""
    if any(edge != 0 and edge < MIN_BAND_EDGE for edge in edges):
        raise ValueError(f"a band's edge must be 0 or at least {MIN_BAND_EDGE} Hz")
    return _validate_increasing(edges)


Time = Annotated[float, Field(ge=-1e7, le=1e7)]
Duration = Annotated[float, Field(gt=0, le=1e7)]
Band = Annotated[tuple[float, float], AfterValidator(_validate_band)]
TimeInterval = Annotated[tuple[Time, Time], AfterValidator(_validate_increasing)]


class WindowSettings(Section):
    """How recordings are segmented into trials, and trials into windows.

    A window never leaves its trial or crosses a gap or boundary. A long trial that runs past the end of
    the recording keeps the windows that fit; an ERP epoch, or a trial with a baseline, must be complete.
    Trials of epoched data are limited to the epochs' time range.
    """

    kind: StudyKind | None = None
    """`brief` (ERP epochs), `long` (long trials) or `continuous` (no events). Selects the other defaults.

    Cues are events at least 3 s apart (5th percentile) that have no duration, or last under 2 s and a
    fifth of that interval. They are ERP epochs instead with `tmax = 0.8`, a negative `tmin`, a baseline,
    the `erp` features or `xdawn`. A `tmin` of 0.5 with a `tmax` of 3.5 makes long trials of any events.
    """
    tmin: Time | None = None
    """Start of a trial, in seconds relative to its event."""
    tmax: Time | None = None
    """End of a trial, in seconds relative to its event. By default, a long trial ends with its event."""
    length: Duration | None = None
    """Length of a window in seconds.

    It is rounded to whole samples, as is `step`. ERP epochs that are cut into several windows get the
    feature set `de` by default.
    """
    step: Duration | None = None
    """Seconds between the starts of consecutive windows. By default, windows do not overlap."""
    segment: Annotated[float, Field(ge=0, le=600)] | None = None
    """The seconds of a trial that the model `auto` decodes at once, from its clean windows. By default a
    trial is divided into equal segments of at most 10 s, unless `length` is given, and 30 s for a
    feature table. 0 means one window."""


class FeatureSettings(Section):
    """The features extracted from each window."""

    sets: Annotated[Names, Field(min_length=1)] | None = None
    """Registered feature sets to concatenate, such as `["de", "psd"]`."""
    channels: Annotated[Names, Field(min_length=1)] | None = None
    """The channels to preprocess and extract features from, in order. By default, those common to all
    recordings.

    The choice comes before cleaning, so it also decides the average reference and whether ICA is possible.
    A finding lists the channels that are not common. If one recording, or up to a tenth of them, has under
    half of the channels that are typical of its data set, the run stops and names it.
    """
    bands: Annotated[dict[str, Band], Field(min_length=1)] | None = None
    """Bands in Hz, such as `{mu = [8, 12]}`. By default delta to gamma, within the data's bandwidth.

    The defaults are delta 1–4, theta 4–8, alpha 8–14, beta 14–30 and gamma 30–47 Hz. They are trimmed to
    the passband and the Nyquist frequency, and omitted if under a quarter or no Welch bin remains. A band
    that you name is kept, but stops the run if it lies entirely past Nyquist or has no Welch bin. The
    other cases, and a band with a single bin, give a `band` finding before any sample is loaded.
    """
    band_edges: Literal["half-open", "closed"] = "half-open"
    """Whether a Welch bin on a band's upper edge is excluded (`half-open`) or included (`closed`).

    With `closed`, a bin on a shared edge counts in two bands.
    """
    filter_scope: Literal["trial", "window"] | None = None
    """Whether `de` filters each whole `trial` or each `window` on its own. By default `window` if the trials
    differ in duration, because filtering distorts a larger part of a short trial than of a long one.

    A window is mirrored at both ends for this. A saved model keeps the choice.
    """
    welch_segment: Duration | None = None
    """Length of a Welch segment in seconds. By default 1, or the window length if that is shorter."""
    welch_overlap: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The fraction by which consecutive Welch segments overlap."""
    psd_scale: Literal["log", "linear"] = "log"
    """The scale of `psd`: decibels (`log`), which suits most models, or µV²/Hz (`linear`)."""
    erp_windows: dict[str, TimeInterval] | None = None
    """ERP components in seconds, such as `{P1 = [0.08, 0.12]}`. By default, those of N170, P300 and N400
    that fit in the window.

    A name that starts with N is a negative peak, one that starts with P a positive peak, and any other
    takes the largest deflection.
    """
    erp_bin: Duration | None = None
    """Seconds per bin of the `erp` time course. By default 0.05, or longer to give at most 40 bins."""
