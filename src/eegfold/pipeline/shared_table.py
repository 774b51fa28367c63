"""The fits of a stackable network as rows of one shared table, with the result of ``Trainer.fit_batch``.

Planning needs only CPUs and training only the device, so different processes can do each.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.split import Split
from eegfold.containers.windows import Windows
from eegfold.estimators.neural.training_data import TableFit, TrainingData
from eegfold.estimators.specification import BuildContext
from eegfold.model_selection.groups import GroupIndex
from eegfold.pipeline.decoding import DecodingPipeline
from eegfold.pipeline.trainer import Trainer, compute_mean_and_scale
from eegfold.transfer.smoothing import pool_within_trials


def plan_table_fits(
    trainer: Trainer, windows: Windows, fits: Sequence[tuple[Split, NDArray | None]]
) -> list[TableFit]:
    """Derive each fit's scaling, validation rows and loss weights from its training rows.

    Parameters
    ----------
    trainer : Trainer
    windows : Windows
    fits : sequence of (Split, ndarray of shape (n_windows,) or None)
        Each split, with the class codes that replace the true labels, if any. Consecutive fits with the
        same training rows share most of the work.

    Returns
    -------
    list of TableFit
    """
    true_labels = windows.rows["label"].array
    row_dtype = np.min_scalar_type(-len(windows))

    table_fits = []
    previous_rows = None
    for split, labels in fits:
        if previous_rows is None or not np.array_equal(split.train, previous_rows):
            previous_rows = split.train
            groups = GroupIndex(windows.rows.iloc[split.train].reset_index(drop=True))
            batch_size = trainer.model.build_estimator(BuildContext(n_train=len(split.train))).batch_size
            mean, scale = compute_mean_and_scale(windows.features[split.train])
        codes = (true_labels.codes if labels is None else labels)[split.train]
        data = TrainingData.from_arrays(
            np.empty((len(codes), 0)),
            codes,
            1 / np.bincount(codes)[codes] if trainer.balanced else None,
            trainer.make_validation_split(groups.replace_labels(codes)),
            batch_size=batch_size,
        )
        subsets = data.train_indices, data.validation_indices
        loss_weights = np.zeros((2, len(data.classes)), np.float32)
        for class_weights, indices in zip(loss_weights, subsets, strict=True):
            class_weights[data.y[indices]] = data.loss_weights[indices]
        indices = np.concatenate(subsets)
        table_fits.append(
            TableFit(
                rows=split.train[indices].astype(row_dtype),
                labels=data.y[indices].astype(true_labels.codes.dtype),
                test_rows=split.test.astype(row_dtype),
                classes=data.classes,
                n_train=len(data.train_indices),
                n_batches=data.n_batches,
                batch_size=batch_size,
                loss_weights=loss_weights,
                mean=mean,
                scale=scale,
            )
        )
    return table_fits


def score_table_fits(
    pipeline: DecodingPipeline, windows: Windows, windows_digest: str, fits: Sequence[TableFit]
) -> list[NDArray[np.float32]]:
    """Train the networks of ``plan_table_fits``, and score their test rows as ``predict_scores`` would.

    Raises
    ------
    FloatingPointError
        If a network returns NaN or infinity.
    """
    trainer = pipeline.trainer
    context = BuildContext(seed=trainer.seed, columns=windows.columns, device=trainer.device)
    outputs = trainer.model.build_estimator(context).predict_table_fits(
        windows.features, fits, windows_digest
    )
    n_classes = len(windows.rows["label"].cat.categories)
    fit_scores = []
    for fit, probabilities in zip(fits, outputs, strict=True):
        if not np.isfinite(probabilities).all():
            raise FloatingPointError("the model returned class scores that are not finite")
        scores = np.zeros((len(probabilities), n_classes), np.float32)
        scores[:, fit.classes] = probabilities
        if pipeline.study.transfer.pooling != "none":
            scores = pool_within_trials(
                scores, windows.rows.iloc[fit.test_rows], pipeline.uses_causal_pooling
            )
        fit_scores.append(scores)
    return fit_scores
