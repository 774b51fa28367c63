"""Base classes of the neural classifiers. Only fitting and predicting import PyTorch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import joblib
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state

from eegfold.containers.split import Split
from eegfold.estimators.neural.devices import use_device
from eegfold.estimators.neural.training_data import TableFit, TrainingData
from eegfold.estimators.validation import (
    FRACTION_BELOW_ONE,
    NON_NEGATIVE_NUMBER,
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    RANDOM_STATE,
    STRING,
    ParameterRule,
    validate_hyperparameters,
    validate_prediction_data,
    validate_sample_weight,
    validate_training_data,
)

if TYPE_CHECKING:
    from torch import nn

    from eegfold.estimators.neural.training import TrainingSchedule


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralClassifier(ClassifierMixin, BaseEstimator):
    """Base class of classifiers that minimise the weighted cross-entropy with Adam and early stopping.

    Parameters
    ----------
    dropout : float, default=0.5
        The dropout probability.
    learning_rate : float, default=0.001
        Adam's learning rate.
    weight_decay : float, default=0.0
        The coefficient of the L2 penalty.
    batch_size : int, default=64
        The maximum number of samples in a training batch.
    max_epochs : int, default=100
        The maximum number of epochs.
    patience : int, default=15
        The number of epochs without a lower validation loss after which training stops.
    device : str, default="auto"
        A PyTorch device name, or ``"auto"`` for the CPU.
    random_state : int, RandomState or None, default=None
        The seed of initialisation, shuffling and dropout.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        The number of features or, for signals, of channels.
    network_ : torch.nn.Sequential
        Maps float32 inputs to logits. It is on the CPU and in evaluation mode.
    validation_losses_ : list of float
        The validation loss after each epoch; empty if there were no validation samples.
    """

    dropout: float = 0.5
    learning_rate: float = 0.001
    weight_decay: float = 0.0
    batch_size: int = 64
    max_epochs: int = 100
    patience: int = 15
    device: str = "auto"
    random_state: int | None = None

    input_ndim: ClassVar[int] = 2
    """2 for (n_samples, n_features), and 3 for (n_samples, n_channels, n_times)."""
    stored_attributes: ClassVar[tuple[str, ...]] = (
        "classes_",
        "n_features_in_",
        "network_",
        "validation_losses_",
    )
    hyperparameter_rules: ClassVar[dict[str, ParameterRule]] = {
        "dropout": FRACTION_BELOW_ONE,
        "learning_rate": POSITIVE_NUMBER,
        "weight_decay": NON_NEGATIVE_NUMBER,
        "batch_size": POSITIVE_INTEGER,
        "max_epochs": POSITIVE_INTEGER,
        "patience": POSITIVE_INTEGER,
        "device": STRING,
        "random_state": RANDOM_STATE,
    }

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        validation: Split | None = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples, n_channels, n_times)
            The training inputs, with ``input_ndim`` axes.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample in the loss.
        validation : Split, optional
            ``validation.train`` indexes the samples for gradient steps, and ``validation.test`` those for
            early stopping. By default, all samples are trained on for ``max_epochs``.

        Returns
        -------
        self
        """
        self._fit_network(self._prepare_training_data(X, y, sample_weight, validation))
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float32]:
        """Return the class probabilities of ``X``, of shape (n_samples, n_classes)."""
        return self._compute_probabilities(validate_prediction_data(self, X, ndim=self.input_ndim))

    def predict(self, X: ArrayLike, **params: Any) -> NDArray:
        """Return the most probable class of each sample. ``params`` are passed to ``predict_proba``."""
        probabilities = self.predict_proba(X, **params)
        return self.classes_[probabilities.argmax(axis=1)]

    def build_network(self, X: NDArray[np.float32], n_classes: int) -> nn.Sequential:
        """Build the untrained network that maps inputs like ``X`` to ``n_classes`` logits."""
        raise NotImplementedError

    def build_prediction_modules(self, input_shape: tuple[int, ...]) -> dict[str, nn.Module]:
        """Build untrained copies of the modules that prediction uses, to load stored weights into.

        Parameters
        ----------
        input_shape : tuple of int
            The shape of one sample.

        Returns
        -------
        dict of str to torch.nn.Module
            The module for each fitted attribute that holds one. ``classes_`` must already be set.
        """
        example = np.zeros((1, *input_shape), dtype=np.float32)
        return {"network_": self.build_network(example, len(self.classes_))}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = self.input_ndim == 2
        tags.input_tags.three_d_array = self.input_ndim == 3
        return tags

    def _prepare_training_data(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        validation: Split | None = None,
    ) -> TrainingData:
        """Validate the hyperparameters and the arguments of ``fit``, and set ``n_features_in_``."""
        validate_hyperparameters(self)
        inputs, labels = validate_training_data(self, X, y, ndim=self.input_ndim)
        if inputs.size == 0:
            raise ValueError(f"X has shape {inputs.shape}, but at least one channel and time are required.")
        weights = validate_sample_weight(sample_weight, len(labels))
        return TrainingData.from_arrays(inputs, labels, weights, validation, batch_size=self.batch_size)

    def _fit_network(self, data: TrainingData) -> None:
        """Train a new network on ``data``, and set the fitted attributes."""
        from eegfold.estimators.neural.training import train_classifier

        with use_device(self.device, self._draw_seed()) as device:
            self.classes_ = data.classes
            self.network_ = self.build_network(data.X, len(data.classes))
            self.validation_losses_ = train_classifier(self.network_, self._make_schedule(), data, device)

    def _compute_probabilities(self, X: NDArray) -> NDArray[np.float32]:
        """Apply ``network_`` to validated inputs, and return the softmax of its logits."""
        from eegfold.estimators.neural.training import compute_outputs

        logits = compute_outputs(self.network_, np.asarray(X, np.float32), self._get_prediction_device())
        return softmax(logits, axis=1)

    def _get_prediction_device(self) -> str:
        """Return the name of the device on which ``network_`` predicts."""
        return self.device

    def _make_schedule(self) -> TrainingSchedule:
        """Collect the hyperparameters of the optimiser and of early stopping."""
        from eegfold.estimators.neural.training import TrainingSchedule

        return TrainingSchedule(
            max_epochs=self.max_epochs,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            patience=self.patience,
        )

    def _draw_seed(self) -> int:
        """Derive an integer seed from ``random_state``, without using NumPy's global generator."""
        if self.random_state is None:
            return int(np.random.default_rng().integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31))


class StackableClassifier(NeuralClassifier):
    """Base class of networks that are small enough to be trained many at a time, as a ``NetworkStack``.

    A fitted network predicts on the CPU.
    """

    @staticmethod
    def fit_batch(
        estimators: Sequence[StackableClassifier],
        fit_arguments: Sequence[tuple[ArrayLike, ArrayLike, dict[str, Any]]],
    ) -> None:
        """Fit several estimators, with the result of calling ``fit`` on each, up to rounding.

        Parameters
        ----------
        estimators : sequence of StackableClassifier
            They are fitted in place. Those with the same seed and architecture form one stack.
        fit_arguments : sequence of tuple
            ``(X, y, fit_params)`` for each estimator.
        """
        datasets = [
            estimator._prepare_training_data(X, y, **fit_params)
            for estimator, (X, y, fit_params) in zip(estimators, fit_arguments, strict=True)
        ]
        _fit_in_stacks(estimators, datasets)

    def predict_table_fits(
        self, features: NDArray[np.float32], fits: Sequence[TableFit], table_key: str
    ) -> list[NDArray[np.float32]]:
        """Train one network per fit on rows of one table, and return the probabilities of its test rows.

        The estimator provides the hyperparameters, and stays unfitted.

        Parameters
        ----------
        features : ndarray of shape (n_rows, n_features)
        fits : sequence of TableFit
        table_key : str
            Identifies ``features``. The latest table stays on the device, for calls with the same key.

        Returns
        -------
        list of ndarray of shape (n_test, n_training_classes)
        """
        from eegfold.estimators.neural.table_training import predict_table_fits

        validate_hyperparameters(self)
        seed, schedule = self._draw_seed(), self._make_schedule()
        table_key += self._compute_params_digest()  # The architecture determines the table's layout.
        return predict_table_fits(self.build_network, schedule, features, fits, table_key, seed, self.device)

    def _fit_network(self, data: TrainingData) -> None:
        _fit_in_stacks([self], [data])

    def _get_prediction_device(self) -> str:
        return "cpu"

    def _compute_params_digest(self) -> str:
        """Identify the class and all hyperparameters but ``batch_size``."""
        return joblib.hash((type(self).__qualname__, self.get_params() | {"batch_size": None}))


def _fit_in_stacks(estimators: Sequence[StackableClassifier], datasets: Sequence[TrainingData]) -> None:
    """Group compatible estimators into stacks, train each stack, and set the fitted attributes."""
    from eegfold.estimators.neural.stack_loader import StackLoader
    from eegfold.estimators.neural.stack_training import (
        compute_padded_batch_size,
        copy_with_weights,
        train_stack,
    )

    stacks = defaultdict(list)
    for estimator, data in zip(estimators, datasets, strict=True):
        # The batch sizes within a stack may differ, provided that they are padded to the same size.
        architecture = (estimator._compute_params_digest(), data.X.shape[1], len(data.classes))
        padded_batch_size = compute_padded_batch_size(len(data.train_indices), estimator.batch_size)
        stacks[estimator._draw_seed(), padded_batch_size, architecture].append((estimator, data))

    for (seed, padded_batch_size, _), members in stacks.items():
        first_estimator, first_data = members[0]
        with use_device(first_estimator.device, seed) as device:
            network = first_estimator.build_network(first_data.X, len(first_data.classes))
            loader = StackLoader.from_datasets(
                network, [data for _, data in members], padded_batch_size, device
            )
            weights, losses = train_stack(network, first_estimator._make_schedule(), loader, seed)
        for (estimator, data), row, validation_losses in zip(members, weights.cpu(), losses, strict=True):
            estimator.classes_ = data.classes
            estimator.network_ = copy_with_weights(network, row)
            estimator.validation_losses_ = validation_losses
