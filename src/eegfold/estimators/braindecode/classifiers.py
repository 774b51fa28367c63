"""braindecode's networks as scikit-learn estimators. Only fitting and predicting import PyTorch."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from eegfold.config.study import Study
from eegfold.containers.windows import Windows
from eegfold.estimators.braindecode.checkpoint import Checkpoint, StoredCheckpoint
from eegfold.estimators.braindecode.registry import FOUNDATION_MODELS
from eegfold.estimators.neural.devices import use_device
from eegfold.estimators.neural.external import ExternalNetworkClassifier, build_with_size_limit
from eegfold.estimators.neural.training_data import TrainingData
from eegfold.estimators.validation import (
    POSITIVE_NUMBER,
    ParameterRule,
    validate_prediction_data,
    validate_training_data,
)
from eegfold.transfer.signals import align_signals
from eegfold.transfer.state import ALIGNING_CALIBRATIONS, StreamingState
from eegfold.utils.digests import compute_digest

if TYPE_CHECKING:
    from torch import nn

    from eegfold.estimators.braindecode.layers import Encoder

_ALIGNED_MICROVOLTS = 20.0
"""A typical amplitude of EEG."""
_WINDOWS_PER_CACHE_ENTRY = 512


def align_microvolt_signals(
    windows: Windows, study: Study, calibration: str, state: StreamingState | None = None
) -> Windows:
    """Apply `align_signals`, and scale its whitened output back to the amplitude that an encoder expects."""
    aligned = align_signals(windows, study, calibration, state)
    if calibration in ALIGNING_CALIBRATIONS and aligned.signals is not None:
        np.multiply(aligned.signals, _ALIGNED_MICROVOLTS, out=aligned.signals)
    return aligned


@dataclass(eq=False, repr=False, kw_only=True)
class BraindecodeClassifier(ExternalNetworkClassifier):
    """An architecture of braindecode, trained from scratch or fine-tuned, on signals in µV.

    Parameters
    ----------
    class_name : str
    checkpoint : Checkpoint, optional
        The initial weights. Only ``fit`` reads it.

    Attributes
    ----------
    config_ : dict
        The configuration of the checkpoint; empty without one.
    """

    class_name: str = "ShallowFBCSPNet"
    checkpoint: Checkpoint | None = None

    fixed_params: ClassVar[tuple[str, ...]] = ("class_name", "checkpoint")
    stored_attributes: ClassVar[tuple[str, ...]] = (*ExternalNetworkClassifier.stored_attributes, "config_")

    def list_param_names(self, requested_names: Iterable[str]) -> list[str]:
        """Accept any name. Checking one needs PyTorch, so it is done when the network is built."""
        return list(requested_names)

    def build_initial_network(self, X: NDArray[np.float32], n_classes: int) -> nn.Sequential:
        """Build the network, with the weights of the checkpoint if there is one."""
        self.config_ = self.checkpoint.read_config() if self.checkpoint else {}
        if self.checkpoint is None:
            return self.build_network(X, n_classes)
        weights = self.checkpoint.load_weights()
        network: Any = self.build_network(X, n_classes)
        network[0].load_pretrained_weights(weights)
        return network

    def _fit_network(self, data: TrainingData) -> None:
        from eegfold.estimators.neural.training import train_classifier

        with use_device(self.device, self._draw_seed()) as device:
            self.classes_ = data.classes
            self.network_ = self.build_initial_network(data.X, len(data.classes))
            self.validation_losses_ = train_classifier(self.network_, self._make_schedule(), data, device)

    def _build_layers(self, X: NDArray[np.float32], n_classes: int) -> nn.Sequential:
        from torch import nn

        from eegfold.estimators.braindecode.layers import Architecture, Encoder
        from eegfold.estimators.neural.networks import RobustChannelScaler

        channels = self.channels or tuple(f"channel {index + 1}" for index in range(X.shape[1]))
        data_arguments: dict[str, Any] = {"channels": channels, "sfreq": self.sfreq, "n_times": X.shape[2]}
        arguments = self.architecture or {}
        if self.checkpoint or self.class_name.lower() in FOUNDATION_MODELS:
            encoder = Encoder(self.class_name, self.config_, arguments, **data_arguments)
            return nn.Sequential(encoder, nn.Flatten(), nn.LazyLinear(n_classes))
        architecture = Architecture(self.class_name, arguments, n_outputs=n_classes, **data_arguments)
        return nn.Sequential(RobustChannelScaler(X), architecture)


@dataclass(frozen=True, eq=False)
class FrozenEncoder:
    """A ``ModelSpec.transform_signals`` that replaces each window by its embedding, which no label affects.

    Attributes
    ----------
    class_name : str
    checkpoint : Checkpoint or StoredCheckpoint
    cache : Cache or None
        Keeps the embeddings between runs.
    """

    class_name: str
    checkpoint: Checkpoint | StoredCheckpoint
    cache: Any = None

    def __call__(
        self, windows: Windows, study: Study, calibration: str, state: StreamingState | None = None
    ) -> Windows:
        signals = align_microvolt_signals(windows, study, calibration, state).signals
        assert signals is not None
        assert windows.sfreq is not None
        uses_cache = state is None and self.cache is not None and self.cache.directory is not None
        identity = uses_cache and (self.class_name, self.checkpoint.compute_digest())
        chunks = []
        for start in range(0, len(signals), _WINDOWS_PER_CACHE_ENTRY):
            chunk = np.asarray(signals[start : start + _WINDOWS_PER_CACHE_ENTRY])
            key = uses_cache and compute_digest(identity, windows.channels, windows.sfreq, chunk)
            if key and (arrays := self.cache.load_arrays("features", key)):
                chunks.append(arrays["embeddings"])
                continue
            chunks.append(
                self.compute_embeddings(chunk, windows.channels, windows.sfreq, study.compute.device)
            )
            if key:
                self.cache.save_arrays("features", key, embeddings=chunks[-1])
        return replace(windows, signals=np.concatenate(chunks))

    def compute_embeddings(
        self, signals: NDArray, channels: tuple[str, ...], sfreq: float, device: str = "cpu"
    ) -> NDArray[np.float32]:
        """Embed signals of shape (n_windows, n_channels, n_times), in µV. See ``Encoder``."""
        from eegfold.estimators.neural.training import compute_outputs

        return compute_outputs(build_encoder(self, channels, sfreq, signals.shape[2]), signals, device)


@lru_cache(maxsize=1)
def build_encoder(frozen: FrozenEncoder, channels: tuple[str, ...], sfreq: float, n_times: int) -> Encoder:
    """Build the module of ``frozen`` for windows like these. Cached, as ``live`` embeds one at a time."""
    from eegfold.estimators.braindecode.layers import Encoder

    config, weights = frozen.checkpoint.read_config(), frozen.checkpoint.load_weights()
    encoder = build_with_size_limit(
        lambda: Encoder(frozen.class_name, config, {}, channels=channels, sfreq=sfreq, n_times=n_times),
        weights,
    )
    encoder.load_pretrained_weights(weights)
    return encoder.eval()


@dataclass(eq=False, repr=False)
class LinearProbe(ClassifierMixin, BaseEstimator):
    """Logistic regression on z-scored embeddings of shape (n_samples, n_channels, n_dimensions).

    Parameters
    ----------
    C : float, default=1.0
        The inverse strength of the L2 penalty.

    Attributes
    ----------
    mean_ : ndarray of shape (n_channels * n_dimensions,)
    coef_ : ndarray of shape (n_classes, n_channels * n_dimensions)
        For centred embeddings.
    intercept_ : ndarray of shape (n_classes,)
    """

    C: float = 1.0

    stored_attributes: ClassVar[tuple[str, ...]] = (
        "classes_",
        "n_features_in_",
        "mean_",
        "coef_",
        "intercept_",
    )
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {"C": POSITIVE_NUMBER}

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the scaling and the coefficients."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        embeddings, labels = validate_training_data(self, X, y, ndim=3)
        scaler = StandardScaler()
        features = scaler.fit_transform(embeddings.reshape(len(labels), -1))
        regression = LogisticRegression(alpha=1 / self.C, max_iter=1000)
        regression.fit(features, labels, sample_weight=sample_weight)
        # With two classes, the logit of the first is 0.
        n_padding = len(regression.classes_) - len(regression.coef_)
        self.classes_, self.mean_ = regression.classes_, scaler.mean_.astype(np.float32)
        self.coef_ = np.pad(regression.coef_ / scaler.scale_, ((n_padding, 0), (0, 0))).astype(np.float32)
        self.intercept_ = np.pad(regression.intercept_, (n_padding, 0))
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.floating]:
        """Return the class probabilities, of shape (n_samples, n_classes)."""
        embeddings = validate_prediction_data(self, X, ndim=3)
        centered = embeddings.reshape(len(embeddings), -1) - self.mean_
        return softmax(centered @ self.coef_.T + self.intercept_, axis=1)

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the most probable class of each sample."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
