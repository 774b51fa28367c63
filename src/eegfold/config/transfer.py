"""Settings of the data that a model may use at test time, beyond a single test window."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from eegfold.config.section import Section, split_commas

Calibration = Literal["none", "causal", "unlabelled", "few-shot"]


def _parse_calibrations(value: object) -> object:
    """Split a comma-separated string, accepting any letter case and the spelling "unlabeled"."""
    if isinstance(value, str):
        value = value.lower().replace("unlabeled", "unlabelled")
    return split_commas(value)


Calibrations = Annotated[tuple[Calibration, ...], BeforeValidator(_parse_calibrations), Field(min_length=1)]


class TransferSettings(Section):
    """The data of the test subject and the test trial that a model may use."""

    calibration: Calibrations = ("none",)
    """Any of `none`, `causal` (unsupervised alignment on the subject's past windows), `unlabelled`
    (unsupervised alignment on all of the subject's windows) and `few-shot`.

    `causal` scales features by the running mean and SD, and whitens signals by the running mean
    covariance. It needs the chronological order of the trials, which is unknown if each class has its own
    file, and it turns on `cleaning.causal` for the whole run. `unlabelled` uses the session's median and
    MAD, and its mean covariance. Scaling is per subject and session, for training subjects too, and is
    clipped at ±4.

    Alignment is refused where a session or subject has one class, because it would remove the class
    effect. Trials, recordings and blocks are matched in length across classes, so that a session is not
    centred on the class that has most of its data.
    """
    shots: PositiveInt = 1
    """Labelled trials per class that `few-shot` takes from a test subject. They are not scored.

    They are each class's earliest trials, never of a held-out stimulus, and are repeated up to 20 times to
    make up a fifth of the training windows. `few-shot` applies to protocols that hold out subjects,
    sessions or data sets, and is refused where a subject has one label.
    """
    curve: tuple[NonNegativeInt, ...] = (0, 1, 2, 4, 8)
    """With `few-shot`, the numbers of trials at which the best model's calibration curve is evaluated.

    All points use the same test trials.
    """
    alignment: Literal["riemann", "euclidean"] = "riemann"
    """The mean covariance by which `riemann` re-centres each subject under `unlabelled`.

    It is the Riemannian mean or, with `euclidean`, the arithmetic one. `clisa` and `daest` scale their
    encoder's features instead, and leave the signals as they are.
    """
    smoothing: Literal["none", "lds"] = "none"
    """`lds` smooths the features within each trial with a linear dynamical system.

    This is the Kalman smoother of FACED's authors. Smoothing and pooling restart at each trial, because
    across trials that are stored by class they would leak the label. Under `causal` calibration they use
    earlier windows only.
    """
    pooling: Literal["none", "causal", "trial"] = "none"
    """Average the class scores over a trial's windows so far (`causal`) or over the whole `trial`."""
