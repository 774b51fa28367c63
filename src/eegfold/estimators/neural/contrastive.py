"""CLISA and DAEST: contrastive pretraining of an encoder across subjects, then a dense classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.preprocessing import StandardScaler

from eegfold.containers.split import Split
from eegfold.estimators.neural.classifiers import DNNClassifier
from eegfold.estimators.neural.devices import use_device
from eegfold.estimators.neural.pair_sampler import ContrastiveBatch, PairSampler, TrialsBySubject
from eegfold.estimators.neural.training_data import TrainingData
from eegfold.estimators.validation import (
    NON_NEGATIVE_INTEGER,
    NON_NEGATIVE_NUMBER,
    NONE,
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    STRING,
    ParameterRule,
    validate_prediction_data,
)
from eegfold.transfer.normalization import normalize_features
from eegfold.transfer.smoothing import smooth_within_trials
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option

if TYPE_CHECKING:
    from torch import Tensor, nn

    from eegfold.estimators.neural.encoders import ContrastiveEncoder

_MAX_VALIDATION_BATCHES = 20


@dataclass(eq=False, repr=False, kw_only=True)
class ContrastiveClassifier(DNNClassifier):
    """Base class of classifiers of signals with a contrastively trained encoder.

    The encoder learns to match excerpts that two subjects recorded at the same time of the same stimulus.
    Its features are normalised, smoothed within trials and classified by a dense network, to which the
    parameters and attributes of ``DNNClassifier`` apply.

    It needs two training subjects who saw the same two stimuli, and so skips the per-subject protocols.
    The encoder uses no labels, and gives 256 features. A window's score depends on its whole trial or,
    under ``causal`` calibration, on earlier windows. Time grows in proportion to ``max_pairs`` and
    ``encoder_epochs``; at FACED's size, a default fit takes hours on one core.

    Excerpts are shortened until three quarters of the trials hold one, and never cross a rejected window.
    Time counts from a trial's first kept window, so early rejections misalign a pair. That weakens
    training, but causes no leakage.

    Both models follow their authors' code for FACED, where their scores are unmeasured in eegfold. They
    differ from that code as follows:

    - Checkpoints are chosen on held-out training data, not on the test subjects.
    - Both use DAEST's smoother, restarted at each trial. CLISA's runs forwards, in some copies over clips
      that are sorted by class.
    - The test subject's statistics are used only as ``calibration`` allows.
    - Channels are scaled by the median and MAD of the training windows, not by mean and SD.
    - Filters keep, at any rate, their durations at 250 Hz (CLISA) or 125 Hz (DAEST).
    - A batch has the stimuli that both subjects saw, at most 64, in place of all 28.

    Parameters
    ----------
    sfreq : float, default=250.0
        The sampling rate in Hz.
    calibration : str, default="none"
        How the encoder's features are normalised per session; see ``normalize_features``.
    excerpt_seconds : float, default=5.0
        The duration of the excerpts in contrastive training.
    temperature : float, default=0.07
        The temperature of the contrastive loss.
    max_pairs : int or None, default=100
        The maximum number of subject pairs per epoch. None uses all, as the papers do.
    encoder_epochs : int
        The maximum number of epochs of contrastive training; 0 leaves the encoder untrained.
    encoder_patience : int, default=30
        The encoder's early-stopping patience, in epochs.
    encoder_learning_rate : float, default=0.0007
        The encoder's learning rate.
    encoder_weight_decay : float
        The coefficient of the encoder's L2 penalty.

    Attributes
    ----------
    encoder_ : ContrastiveEncoder
        Maps each window to 256 features. Its projection head is discarded after training.
    encoder_losses_ : list of float
        The contrastive validation loss after each epoch.
    scaler_ : sklearn.preprocessing.StandardScaler
        Standardises the features for ``network_``.
    """

    learning_rate: float = 0.0005
    sfreq: float = 250.0
    calibration: str = "none"
    excerpt_seconds: float = 5.0
    temperature: float = 0.07
    max_pairs: int | None = 100
    encoder_epochs: int
    encoder_patience: int = 30
    encoder_learning_rate: float = 0.0007
    encoder_weight_decay: float

    input_ndim: ClassVar[int] = 3
    stored_attributes: ClassVar[tuple[str, ...]] = (
        *DNNClassifier.stored_attributes,
        "encoder_",
        "encoder_losses_",
        "scaler_",
    )
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = DNNClassifier.hyperparameter_rules | {
        "sfreq": POSITIVE_NUMBER,
        "calibration": STRING,
        "excerpt_seconds": POSITIVE_NUMBER,
        "temperature": POSITIVE_NUMBER,
        "max_pairs": POSITIVE_INTEGER | NONE,
        "encoder_epochs": NON_NEGATIVE_INTEGER,
        "encoder_patience": POSITIVE_INTEGER,
        "encoder_learning_rate": POSITIVE_NUMBER,
        "encoder_weight_decay": NON_NEGATIVE_NUMBER,
    }
    _encoder_restart_period: ClassVar[int | None] = None
    _normalize_after_smoothing: ClassVar[bool] = False

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        validation: Split | None = None,
        metadata: pd.DataFrame | None = None,
    ) -> Self:
        """Train the encoder, and then the classifier on the encoder's features.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_channels, n_times)
            The training windows.
        y : array-like of shape (n_samples,)
            The class labels, which only the classifier uses.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each window in the classifier's loss.
        validation : Split, optional
            Both stages train on ``validation.train`` and select their checkpoint on ``validation.test``.
        metadata : DataFrame
            The identities and times of the windows, as in ``Windows.rows``. It is required.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If no two subjects have two stimuli in common.
        """
        self._fit_network(self._prepare_training_data(X, y, sample_weight, validation, metadata))
        return self

    def predict_proba(self, X: ArrayLike, metadata: pd.DataFrame | None = None) -> NDArray[np.float32]:
        """Predict class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_channels, n_times)
            The windows.
        metadata : DataFrame
            The identities and times of the windows, as in ``Windows.rows``. It is required.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), dtype float32
        """
        signals = validate_prediction_data(self, X, ndim=self.input_ndim)
        features = self._extract_features(signals, self._require_metadata(metadata))
        return self._compute_probabilities(self.scaler_.transform(features))

    def build_prediction_modules(self, input_shape: tuple[int, ...]) -> dict[str, nn.Module]:
        from eegfold.estimators.neural.encoders import N_ENCODER_FEATURES
        from eegfold.estimators.neural.networks import count_samples

        example = np.zeros((1, *input_shape), dtype=np.float32)
        encoder = self._build_encoder(example, count_samples(self.excerpt_seconds, self.sfreq))
        del encoder.projector
        return {"encoder_": encoder} | super().build_prediction_modules((N_ENCODER_FEATURES,))

    def _prepare_training_data(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        validation: Split | None = None,
        metadata: pd.DataFrame | None = None,
    ) -> TrainingData:
        """Fit the encoder and the scaler, and return the classifier's training data."""
        data = super()._prepare_training_data(X, y, sample_weight, validation)
        metadata = self._require_metadata(metadata)
        self._fit_encoder(PairSampler(data.X, metadata, self.sfreq, self.excerpt_seconds), validation)
        features = self._extract_features(data.X, metadata)
        self.scaler_ = StandardScaler().fit(features)
        return replace(data, X=np.asarray(self.scaler_.transform(features), np.float32))

    def _require_metadata(self, metadata: pd.DataFrame | None) -> pd.DataFrame:
        """Return ``metadata``, or raise a ``ValueError`` if it is None."""
        if metadata is None:
            raise ValueError(
                f"{type(self).__name__} requires metadata=, a DataFrame with the subject, trial, stimulus "
                "and start of each window."
            )
        return metadata

    def _build_encoder(self, signals: NDArray[np.float32], n_excerpt_times: int) -> ContrastiveEncoder:
        """Build the untrained encoder for windows like ``signals``."""
        raise NotImplementedError

    def _fit_encoder(self, sampler: PairSampler, validation: Split | None) -> None:
        """Train a new encoder on batches from ``sampler``, and set ``encoder_`` and ``encoder_losses_``."""
        import torch

        from eegfold.estimators.neural.encoders import compute_contrastive_loss
        from eegfold.estimators.neural.training import TrainingSchedule, train_network

        seed = self._draw_seed()
        rng = np.random.default_rng(seed)
        training_trials, validation_batches = _split_for_early_stopping(sampler, validation, rng)
        schedule = TrainingSchedule(
            max_epochs=self.encoder_epochs,
            learning_rate=self.encoder_learning_rate,
            weight_decay=self.encoder_weight_decay,
            patience=self.encoder_patience,
            restart_period=self._encoder_restart_period,
        )
        with use_device(self.device, seed) as device:
            encoder = self._build_encoder(sampler.signals, sampler.n_excerpt_times).to(device)

            def compute_loss(batch: ContrastiveBatch) -> Tensor:
                excerpts = torch.from_numpy(sampler.read_batch(batch)).to(device)
                return compute_contrastive_loss(encoder.project_excerpts(excerpts), self.temperature)

            def generate_training_losses() -> Iterator[Tensor]:
                return map(compute_loss, sampler.draw_batches(training_trials, rng, self.max_pairs))

            def generate_validation_losses() -> Iterator[Tensor]:
                return (compute_loss(batch) / len(validation_batches) for batch in validation_batches)

            self.encoder_losses_ = train_network(
                encoder,
                schedule,
                generate_training_losses,
                generate_validation_losses if validation_batches else None,
            )
        del encoder.projector
        self.encoder_ = encoder

    def _extract_features(self, signals: NDArray, metadata: pd.DataFrame) -> NDArray[np.float32]:
        """Encode each window, then normalise and smooth the features as ``calibration`` allows."""
        from eegfold.estimators.neural.training import compute_outputs

        features = compute_outputs(self.encoder_, np.asarray(signals, np.float32), self.device)
        features = normalize_features(features, metadata, self.calibration)
        features = smooth_within_trials(features, metadata, causal=self.calibration == "causal")
        if self._normalize_after_smoothing:
            features = normalize_features(features, metadata, self.calibration)
        return features


def _split_for_early_stopping(
    sampler: PairSampler, validation: Split | None, rng: np.random.Generator
) -> tuple[TrialsBySubject, list[ContrastiveBatch]]:
    """Return the training trials and fixed validation batches.

    If ``validation`` leaves either side without a batch, all trials are trained on, without validation.
    """
    all_trials = sampler.group_trials()
    if validation is not None:
        training_trials = sampler.group_trials(validation.train)
        # Partners are drawn from all subjects, so that one validation subject is sufficient.
        validation_batches = sampler.draw_batches(
            sampler.group_trials(validation.test), rng, _MAX_VALIDATION_BATCHES, partners=all_trials
        )
        if validation_batches and sampler.draw_batches(training_trials, rng, max_batches=1):
            return training_trials, validation_batches
    if not sampler.draw_batches(all_trials, rng, max_batches=1):
        raise InputError(
            "Contrastive training needs two training subjects who saw the same two stimuli, but the "
            f"training data (n_samples={len(sampler.signals)}) has no such pair. Specify the subjects and "
            "stimuli, and use a protocol that pools subjects, such as "
            f"{format_option('protocols', 'subject')}."
        )
    return all_trials, []


@dataclass(eq=False, repr=False, kw_only=True)
class CLISAClassifier(ContrastiveClassifier):
    """Contrastive learning for inter-subject alignment (CLISA), as released with the FACED dataset.

    For the parameters and attributes, see ``ContrastiveClassifier``. The encoder's features are
    differential entropies, and its learning rate follows cosine annealing with a restart every 26 epochs.
    """

    hidden: int | Sequence[int] = (30, 30)
    dropout: float = 0.0
    weight_decay: float = 0.05
    batch_size: int = 270
    patience: int = 50
    encoder_epochs: int = 80
    encoder_weight_decay: float = 0.015

    _encoder_restart_period = 26
    _normalize_after_smoothing = True

    def _build_encoder(self, signals: NDArray[np.float32], n_excerpt_times: int) -> ContrastiveEncoder:
        from eegfold.estimators.neural.encoders import CLISAEncoder

        return CLISAEncoder(signals, self.sfreq, n_excerpt_times)


@dataclass(eq=False, repr=False, kw_only=True)
class DAESTClassifier(ContrastiveClassifier):
    """Dynamic-attention-based EEG state transition modelling (DAEST).

    For the parameters and attributes, see ``ContrastiveClassifier``. The encoder's features are the
    temporal means of attention-weighted maps.
    """

    hidden: int | Sequence[int] = (128, 64)
    dropout: float = 0.1
    weight_decay: float = 0.0022
    batch_size: int = 256
    patience: int = 30
    encoder_epochs: int = 30
    encoder_weight_decay: float = 0.00015

    def _build_encoder(self, signals: NDArray[np.float32], n_excerpt_times: int) -> ContrastiveEncoder:
        from eegfold.estimators.neural.encoders import DAESTEncoder

        return DAESTEncoder(signals, self.sfreq, n_excerpt_times)
