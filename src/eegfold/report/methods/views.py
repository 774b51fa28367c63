"""The sentences on the model ``auto``."""

from collections.abc import Iterator

from eegfold.config.study import Study
from eegfold.features.views.segments import TABLE_SEGMENT_SECONDS


def describe_views(study: Study, has_signals: bool) -> Iterator[str]:
    """Yield the sentences on the segments, the views and the stacking.

    Parameters
    ----------
    study : Study
        The resolved settings.
    has_signals : bool
        Whether the model decoded signals, and not features.
    """
    settings = study.windows
    seconds = TABLE_SEGMENT_SECONDS if settings.segment is None else settings.segment
    owner = "The multi-view model's"
    if seconds > (settings.length or 0) + 0.05 and not study.cleaning.causal:
        owner = "Its"
        yield (
            f"The multi-view model decoded the retained windows of each trial jointly, in segments of up to "
            f"{seconds:.3g} s, unless the scores had to be causal or the folds divided trials."
        )
    if has_signals:
        is_time_locked = settings.kind == "brief" or not (
            settings.kind == "continuous" or study.cleaning.causal
        )
        time_locked = ", and low-pass filtered waveforms and phase-locked spectra" if is_time_locked else ""
        yield (
            f"{owner} views were log band powers, spatially whitened narrow-band spectra and, with several "
            f"channels, matrix logarithms of band covariances and imaginary coherency{time_locked}."
        )
    else:
        yield (
            f"{owner} views were all features, those of each kind and band, and random Fourier features of a "
            "radial basis function kernel, all after robust standardisation on the training data."
        )
    yield (
        "One ridge or sparse linear model was fitted per view. Their regularisation and non-negative "
        "stacking weights were selected within each training set, in up to 5 inner folds that were grouped "
        "in the same way as the outer folds."
    )
