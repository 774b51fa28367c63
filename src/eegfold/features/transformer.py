"""The feature sets as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from eegfold.config.cleaning import CleaningSettings
from eegfold.config.features import FeatureSettings
from eegfold.epoching.grid import MIN_WINDOW_SAMPLES, FloatArray, WindowGrid, seconds_to_samples
from eegfold.features.computation import check_samples, compute_features, make_column_table
from eegfold.features.defaults import resolve_feature_plan
from eegfold.features.plan import FeaturePlan
from eegfold.features.registry import normalize_set_names
from eegfold.preprocessing.baseline import subtract_baseline
from eegfold.utils.errors import InputError


class FeatureTransformer(TransformerMixin, BaseEstimator):
    """Compute one row of EEG features for each trial.

    The input has shape (n_trials, n_channels, n_samples) and is in µV, like MNE's
    ``epochs.get_data(units="uV")``. It is neither cleaned nor rejected. ``fit`` uses only its shape, so the
    transformer cannot leak information between trials.

    Parameters
    ----------
    sets : str or sequence of str, default="de"
        The feature sets: ``"de"`` (differential entropy), ``"psd"``, ``"relative-power"``, ``"asymmetry"``,
        ``"hjorth"``, ``"erp"``, ``"spectrum"``, ``"aperiodic"``, ``"connectivity"`` or ``"complexity"``. A
        string may list several, separated by commas.
    sfreq : float
        The sampling rate in Hz. It is required.
    channels : sequence of str, optional
        The name of each channel; by default ``ch1``, ``ch2`` and so on. ``"asymmetry"`` needs 10-05 names.
    tmin : float, default=0.0
        The time of the first sample relative to the event, in seconds. If it is negative, the mean before
        the event is subtracted as the baseline.
    bands : mapping of str to (float, float), optional
        The edges of each band in Hz. By default delta (1–4), theta (4–8), alpha (8–14), beta (14–30) and
        gamma (30–47), as far as the sampling rate and the Welch bins allow.
    band_edges : {"half-open", "closed"}, default="half-open"
        Whether a Welch bin at the upper edge of a band is excluded or included.
    welch_segment : float, optional
        The length of a Welch segment in seconds. By default 1 s, or the trial if that is shorter.
    welch_overlap : float, default=0.5
        The fraction by which Welch segments overlap.
    psd_scale : {"log", "linear"}, default="log"
        Whether ``"psd"`` is in dB re 1 µV²/Hz or in µV²/Hz.
    erp_windows : mapping of str to (float, float), optional
        The time window of each ERP component, in seconds after the event. A name that starts with N
        denotes a negative peak, and one that starts with P a positive peak. By default, those of N170, P300
        and N400 that fit in the trial.
    erp_bin : float, optional
        The duration of a bin of the ERP time course in seconds. By default, the smallest multiple of 0.05 s
        that gives at most 40 bins.

    Attributes
    ----------
    columns_ : DataFrame of shape (n_features_out, 4)
        The ``name``, ``channel``, ``band`` and ``kind`` (feature set) of each output feature.
    findings_ : list of Finding
        Reports bands that were trimmed or dropped, or that contain a single Welch bin.
    plan_ : FeaturePlan
        The resolved settings.
    n_features_in_ : int
        The number of channels seen in ``fit``.

    Examples
    --------
    >>> import numpy as np
    >>> from eegfold import FeatureTransformer
    >>> trials = np.random.default_rng(0).normal(0, 10, (20, 2, 250))
    >>> transformer = FeatureTransformer("psd", sfreq=250, channels=["C3", "C4"])
    >>> transformer.fit_transform(trials).shape
    (20, 10)
    >>> transformer.get_feature_names_out()[:2].tolist()
    ['C3_delta', 'C3_theta']
    """

    def __init__(
        self,
        sets: str | Sequence[str] = "de",
        *,
        sfreq: float | None = None,
        channels: Sequence[str] | None = None,
        tmin: float = 0.0,
        bands: Mapping[str, tuple[float, float]] | None = None,
        band_edges: str = "half-open",
        welch_segment: float | None = None,
        welch_overlap: float = 0.5,
        psd_scale: str = "log",
        erp_windows: Mapping[str, tuple[float, float]] | None = None,
        erp_bin: float | None = None,
    ) -> None:
        self.sets = sets
        self.sfreq = sfreq
        self.channels = channels
        self.tmin = tmin
        self.bands = bands
        self.band_edges = band_edges
        self.welch_segment = welch_segment
        self.welch_overlap = welch_overlap
        self.psd_scale = psd_scale
        self.erp_windows = erp_windows
        self.erp_bin = erp_bin

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Validate the parameters, and resolve their defaults for the shape of ``X``.

        Parameters
        ----------
        X : array-like of shape (n_trials, n_channels, n_samples)
            EEG in µV.
        y : None
            Ignored.

        Returns
        -------
        self : FeatureTransformer

        Raises
        ------
        InputError
            If ``X`` or a parameter is invalid. ``InputError`` is a ``ValueError``.
        """
        _, n_channels, n_samples = _validate_trials(X).shape
        if self.sfreq is None or not 0 < self.sfreq < np.inf:
            raise InputError(
                f"sfreq is {self.sfreq}, but must be the sampling rate in Hz, as in "
                "FeatureTransformer(sfreq=250)."
            )
        plan = FeaturePlan(
            settings=self._make_settings(n_channels),
            sfreq=self.sfreq,
            grid=WindowGrid(n_samples, n_samples),
            tmin=self.tmin,
            offset_removed=seconds_to_samples(self.tmin, self.sfreq) < 0,
        )
        self.plan_, self.findings_ = resolve_feature_plan(plan, (0.0, self.sfreq / 2), is_whole_trial=True)
        self.columns_ = make_column_table(self.plan_)
        self.n_features_in_ = n_channels
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.float32]:
        """Compute the features of each trial.

        Parameters
        ----------
        X : array-like of shape (n_trials, n_channels, n_samples)
            EEG in µV, with the same number of channels and samples as in ``fit``.

        Returns
        -------
        ndarray of shape (n_trials, n_features_out), float32
            The columns are described by ``columns_``.

        Raises
        ------
        InputError
            If ``X`` has another shape than in ``fit``, or is not finite.
        """
        check_is_fitted(self)
        trials, plan = _validate_trials(X), self.plan_
        expected_shape = (len(plan.channels), plan.grid.length)
        if trials.shape[1:] != expected_shape:
            raise InputError(
                f"X has (n_channels, n_samples) = {trials.shape[1:]}, but {type(self).__name__} was fitted "
                f"with {expected_shape}."
            )
        if plan.offset_removed:
            times = plan.compute_times(plan.grid.length)
            trials = subtract_baseline(trials, times, CleaningSettings(baseline="pre-event"))
        return compute_features(trials, plan)[:, 0]

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """Get the names of the output features.

        Parameters
        ----------
        input_features : None
            Ignored. The channel names come from ``channels``.

        Returns
        -------
        ndarray of shape (n_features_out,), object
            Such as ``"Cz_alpha"``.
        """
        check_is_fitted(self)
        return self.columns_["name"].to_numpy(dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _make_settings(self, n_channels: int) -> FeatureSettings:
        """Validate the parameters as ``FeatureSettings``, with the sets and the channel names filled in."""
        try:
            names = FeatureSettings.model_fields.keys() & self.get_params().keys()
            settings = FeatureSettings(**{name: getattr(self, name) for name in names})
        except ValidationError as error:
            details = error.errors()[0]
            raise InputError(
                f"FeatureTransformer's parameter {details['loc'][0]} is {details['input']!r}: "
                f"{details['msg']}."
            ) from error
        channels = settings.channels or tuple(f"ch{index + 1}" for index in range(n_channels))
        if len(channels) != n_channels:
            raise InputError(
                f"X has {n_channels} channels on its second axis, but the parameter channels names "
                f"{len(channels)}."
            )
        set_names = normalize_set_names(settings.sets or ["de"])
        return settings.model_copy(update={"sets": set_names, "channels": channels})


def _validate_trials(X: ArrayLike) -> FloatArray:
    """Convert ``X`` to a finite three-dimensional array of float32 or float64."""
    # check_array rejects sparse and complex input. Shape and values are checked below, in terms of EEG.
    trials = check_array(
        X,
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
        ensure_2d=False,
        allow_nd=True,
        ensure_min_samples=0,
        ensure_min_features=0,
        input_name="X",
    )
    if trials.ndim != 3 or not trials.size or trials.shape[2] < MIN_WINDOW_SAMPLES:
        raise InputError(
            f"X must have shape (n_trials, n_channels, n_samples) with n_samples >= {MIN_WINDOW_SAMPLES}, "
            f"but its shape is {trials.shape}."
        )
    check_samples(trials, "X")
    return trials
