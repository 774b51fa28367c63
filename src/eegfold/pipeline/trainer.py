"""Fitting a model, with scaling, class balancing and tuning, on training windows only."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eegfold.containers.schema import TARGET_COLUMN
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows, is_regression
from eegfold.estimators.specification import BuildContext, ModelSpec
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocols import Protocol
from eegfold.model_selection.tuning import N_INNER_FOLDS, make_inner_splits, select_best_params
from eegfold.pipeline.adjustment import adjust_inputs, fit_input_regression, fit_score_regression
from eegfold.pipeline.classifier import FittedClassifier
from eegfold.pipeline.segments import expand_to_windows, make_training_design
from eegfold.utils.matrices import make_row_chunks

_N_EARLY_STOPPING_FOLDS = 5

type _FitArguments = tuple[NDArray, NDArray, dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Trainer:
    """Everything that determines a fit, apart from the training windows.

    Attributes
    ----------
    model : ModelSpec
    protocol : Protocol
        Inner splits, for tuning and early stopping, hold out the same kind of group as this protocol.
    balanced : bool
        Whether every class gets the same total weight.
    seed : int
        Seeds the estimator and the inner splits.
    purge_gap : float
        The purge gap of the inner splits, in seconds.
    contiguous_folds : bool
        Whether inner folds consist of consecutive trials if these overlap in time.
    param_grid : dict
        The candidate values of each hyperparameter to tune. If it is empty, nothing is tuned.
    device : str
        The value of ``compute.device``.
    calibration : str
        The calibration under which the model is evaluated.
    """

    model: ModelSpec
    protocol: Protocol
    balanced: bool = True
    seed: int = 0
    purge_gap: float = 0.0
    contiguous_folds: bool = True
    param_grid: dict[str, list[Any]] = field(default_factory=dict)
    device: str = "cpu"
    calibration: str = "none"

    def fit(self, windows: Windows) -> FittedClassifier:
        """Fit a classifier on ``windows``."""
        return self.fit_batch([windows])[0]

    def fit_batch(self, training_sets: Sequence[Windows], overwrite: bool = False) -> list[FittedClassifier]:
        """Fit one classifier per training set, in a single batched call if the estimator supports that.

        Parameters
        ----------
        training_sets : sequence of Windows
        overwrite : bool
            Z-score their features in place, which halves the memory that a linear model needs.

        Returns
        -------
        list of FittedClassifier
        """
        if self.param_grid:
            return [self.fix_params(self._tune_params(windows)).fit(windows) for windows in training_sets]
        prepared_fits = [self._prepare_fit(windows, overwrite) for windows in training_sets]
        classifiers = [classifier for classifier, _ in prepared_fits]
        fit_arguments = [arguments for _, arguments in prepared_fits]
        estimators = [classifier.estimator for classifier in classifiers]
        if self.model.get_fit_batch_size:
            type(estimators[0]).fit_batch(estimators, fit_arguments)
        else:
            for estimator, (X, y, fit_params) in zip(estimators, fit_arguments, strict=True):
                estimator.fit(X, y, **fit_params)
        return [
            classifier
            if windows.covariates is None or classifier.input_regression
            else replace(
                classifier, score_regression=fit_score_regression(classifier.predict_scores(windows), windows)
            )
            for classifier, windows in zip(classifiers, training_sets, strict=True)
        ]

    @property
    def has_fast_permutations(self) -> bool:
        """Whether ``predict_permutations`` is available. It cannot repeat hyperparameter tuning."""
        return self.model.has_fast_permutations and not self.param_grid

    def predict_permutations(
        self, windows: Windows, split: Split, group_codes: NDArray[np.int64], permutations: NDArray
    ) -> Iterator[NDArray[np.floating]]:
        """Score the test windows of one split for many permutations of the labels, without refitting.

        Parameters
        ----------
        windows : Windows
        split : Split
        group_codes : ndarray of shape (n_windows,)
            The column of ``permutations`` from which each window takes its label.
        permutations : ndarray of shape (n_permutations, n_groups), dtype uint8
            Class codes, or float targets for regression.

        Yields
        ------
        ndarray of shape (n_classes, n_test, batch_size)
            The class scores for consecutive rows of ``permutations``.
        """
        training_set, test_set = windows.take(split.train), windows.take(split.test)
        classifier, (X, _, fit_params) = self._prepare_fit(training_set, overwrite=False)
        if test_set.segments is not None:
            design, rows = fit_params["design"], test_set.segments.find_rows()
            batches = classifier.estimator.predict_permutations(
                X,
                group_codes[split.train][design.window_indices],
                permutations,
                classifier.prepare_inputs(test_set),
                n_classes=len(classifier.classes),
                design=design,
            )
            return expand_to_windows(batches, rows)
        return classifier.estimator.predict_permutations(
            X,
            group_codes[split.train],
            permutations,
            classifier.prepare_inputs(test_set),
            n_classes=len(classifier.classes),
            balanced=self.balanced,
        )

    def make_validation_split(self, groups: GroupIndex) -> Split | None:
        """Split training windows for early stopping, or return None if they have too few groups."""
        return next(iter(self._make_inner_splits(groups, _N_EARLY_STOPPING_FOLDS)), None)

    def fix_params(self, params: dict[str, Any]) -> Trainer:
        """Return a copy that uses the hyperparameters ``params`` and tunes nothing."""
        return replace(self, param_grid={}, model=self.model.override_params(params))

    def _prepare_fit(self, windows: Windows, overwrite: bool) -> tuple[FittedClassifier, _FitArguments]:
        """Return a classifier whose estimator is still unfitted, and the arguments of its ``fit``."""
        from sklearn.utils.validation import has_fit_parameter

        fit_params: dict[str, Any] = {}
        if self.model.uses_segments:
            fit_params["design"] = make_training_design(windows, self.protocol, self.seed)
            windows = windows.take(fit_params["design"].window_indices)
        model, labels = self.model, windows.rows["label"].cat
        input_regression = None
        if windows.covariates is not None and (model.uses_segments or model.input_type == "features"):
            input_regression = fit_input_regression(windows)
            windows = adjust_inputs(windows, input_regression)
        # Labels are re-encoded as consecutive integers, as some libraries reject a gap for an absent class.
        class_indices, y, class_counts = np.unique(
            labels.codes.to_numpy(), return_inverse=True, return_counts=True
        )
        classes, n_target_groups, target_mean, target_scale = tuple(labels.categories), 1, 0.0, 1.0
        if is_regression(windows.rows):
            groups, y = GroupIndex(windows.rows), windows.rows[TARGET_COLUMN].to_numpy(float)
            n_target_groups = groups.count_groups(groups.get_coarsest_label_level(within="dataset"))
            classes, class_indices, class_counts = (), class_indices[:0], np.array([len(y)])
            # A user's regressor may rely on the target's unit or sign.
            if model.registry_name is not None and not model.is_plugin:
                target_mean, target_scale = float(y.mean()), float(y.std()) or 1.0
                y = (y - target_mean) / target_scale
        n_classes = len(class_indices)
        context = BuildContext(
            seed=self.seed,
            n_train=len(y),
            n_classes=n_classes,
            n_target_groups=n_target_groups,
            class_names=tuple(classes[index] for index in class_indices),
            columns=windows.columns,
            sfreq=windows.sfreq,
            channels=windows.channels,
            device=self.device,
            calibration=self.calibration,
        )
        estimator = model.build_estimator(context)

        class_weights = np.ones(n_classes)
        is_imbalanced = class_counts.min() != class_counts.max()
        if model.uses_segments and classes:
            estimator.balanced &= self.balanced
        elif self.balanced and is_imbalanced and not _has_class_weight(estimator):
            balancing_weights = len(y) / (n_classes * class_counts)
            if has_fit_parameter(estimator, "sample_weight"):
                fit_params["sample_weight"] = balancing_weights[y]
            else:
                class_weights = balancing_weights
        if model.uses_metadata:
            fit_params["metadata"] = windows.rows
        if model.uses_early_stopping:
            fit_params["validation"] = self.make_validation_split(GroupIndex(windows.rows))

        feature_mean = feature_scale = None
        if model.standardize and model.input_type == "features":
            feature_mean, feature_scale = compute_mean_and_scale(windows.features)
        classifier = FittedClassifier(
            model=model,
            estimator=estimator,
            classes=classes,
            class_indices=class_indices,
            class_weights=class_weights,
            feature_mean=feature_mean,
            feature_scale=feature_scale,
            target_mean=target_mean,
            target_scale=target_scale,
        )
        inputs = classifier.prepare_inputs(windows, overwrite)
        return replace(classifier, input_regression=input_regression), (inputs, y, fit_params)

    def _make_inner_splits(self, groups: GroupIndex, n_folds: int) -> list[Split]:
        """Split the training windows; the list is empty if they have too few groups."""
        return make_inner_splits(
            groups,
            self.protocol,
            n_folds,
            seed=self.seed,
            purge_gap=self.purge_gap,
            contiguous_folds=self.contiguous_folds,
        )

    def _tune_params(self, windows: Windows) -> dict[str, Any]:
        """Select the best combination of ``param_grid`` by inner cross-validation."""
        splits = self._make_inner_splits(GroupIndex(windows.rows), N_INNER_FOLDS)
        if not splits:
            raise ValueError(
                f"the training windows have too few groups to tune under protocol '{self.protocol.name}'"
            )

        def fit_and_score(params: dict[str, Any], split: Split) -> NDArray:
            classifier = self.fix_params(params).fit(windows.take(split.train))
            return classifier.predict_scores(windows.take(split.test))

        labels = (
            windows.rows[TARGET_COLUMN] if is_regression(windows.rows) else windows.rows["label"].cat.codes
        )
        return select_best_params(self.param_grid, splits, labels.to_numpy(), fit_and_score)


def _has_class_weight(estimator: Any) -> bool:
    """Return whether the estimator weights its classes. Balancing it again would favour the small classes."""
    return any(value for name, value in estimator.get_params().items() if name.endswith("class_weight"))


def compute_mean_and_scale(features: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Compute the mean and standard deviation of each column. A constant column gets a scale of 1."""
    means = features.mean(axis=0, dtype=float).astype(np.float32)
    squared_sums = np.zeros(features.shape[1])
    for chunk in make_row_chunks(*features.shape):
        centered = features[chunk] - means
        squared_sums += np.einsum("ij,ij->j", centered, centered, dtype=float)
    stds = np.sqrt(squared_sums / len(features))
    return means, np.where(stds > 1e-7 * np.abs(means), stds, 1).astype(np.float32)
