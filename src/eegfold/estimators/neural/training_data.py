"""The training and validation data of one network."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.split import Split


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingData:
    """Inputs, encoded labels and loss weights, split for early stopping.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The sorted distinct labels.
    X : ndarray of shape (n_samples, ...), dtype float32
        The inputs.
    y : ndarray of shape (n_samples,), dtype int64
        Indices into ``classes``.
    train_indices, validation_indices : ndarray of int
        The samples for gradient steps and for early stopping. With no validation samples, training runs
        for all epochs.
    loss_weights : ndarray of shape (n_samples,), dtype float32
        Each sample's weight in the loss. They sum to 1 over the validation samples, and on average over
        a training batch.
    n_batches : int
        The number of training batches per epoch.
    """

    classes: NDArray
    X: NDArray[np.float32]
    y: NDArray[np.int64]
    train_indices: NDArray[np.integer]
    validation_indices: NDArray[np.integer]
    loss_weights: NDArray[np.float32]
    n_batches: int

    @classmethod
    def from_arrays(
        cls,
        X: NDArray,
        y: NDArray,
        sample_weight: NDArray | None = None,
        validation: Split | None = None,
        *,
        batch_size: int,
    ) -> Self:
        """Encode the labels and compute the loss weights.

        Parameters
        ----------
        X : ndarray of shape (n_samples, ...)
            The inputs.
        y : ndarray of shape (n_samples,)
            The class labels.
        sample_weight : ndarray of shape (n_samples,), optional
            The weight of each sample.
        validation : Split, optional
            The training and validation samples. It is ignored if its training samples lack a class,
            which the network could then never learn.
        batch_size : int
            The maximum number of samples in a training batch.

        Returns
        -------
        TrainingData
        """
        classes, y = np.unique(y, return_inverse=True)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, dtype=float)
        if validation is None or len(np.unique(y[validation.train])) < len(classes):
            validation = Split(np.arange(len(y), dtype=np.int32), np.empty(0, np.int32))
        n_batches = ceil(len(validation.train) / batch_size)

        # Holding out whole groups changes the class proportions. Reweight both subsets to those of all
        # the samples.
        class_totals = np.bincount(y, weights)
        loss_weights = np.zeros(len(y), np.float32)
        for indices, target_sum in ((validation.train, n_batches), (validation.test, 1)):
            subset_totals = np.bincount(y[indices], weights[indices], minlength=len(classes))
            subset_totals = np.where(subset_totals > 0, subset_totals, 1)
            class_factors = class_totals / subset_totals * target_sum / weights.sum()
            loss_weights[indices] = weights[indices] * class_factors[y[indices]]
        return cls(
            classes=classes,
            X=np.asarray(X, np.float32),
            y=y,
            train_indices=validation.train,
            validation_indices=validation.test,
            loss_weights=loss_weights,
            n_batches=n_batches,
        )


class TableFit(NamedTuple):
    """One network's training and test samples, as rows of a table that many networks share.

    It is compact, because thousands are sent between processes at a time.

    Attributes
    ----------
    rows : ndarray of shape (n_train + n_validation,), int
        The table rows of the training samples, and then of the validation samples.
    labels : ndarray of shape (n_train + n_validation,), int
        Indices into ``classes``.
    test_rows : ndarray of shape (n_test,), int
    classes : ndarray of shape (n_training_classes,)
    n_train, n_batches, batch_size : int
    loss_weights : ndarray of shape (2, n_training_classes), float32
        The weight in the loss of a training sample, and of a validation sample, of each class.
    mean, scale : ndarray of shape (n_features,), float32
        The statistics by which the features are z-scored.
    """

    rows: NDArray[np.integer]
    labels: NDArray[np.integer]
    test_rows: NDArray[np.integer]
    classes: NDArray
    n_train: int
    n_batches: int
    batch_size: int
    loss_weights: NDArray[np.float32]
    mean: NDArray[np.float32]
    scale: NDArray[np.float32]
