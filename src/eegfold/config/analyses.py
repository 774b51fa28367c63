"""Settings of the analyses that follow cross-validation: statistics, explanations, audit and report."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from eegfold.config.evaluation import ParameterGrid
from eegfold.config.section import Names, Section, split_commas

AnalysisName = Literal["time-resolved", "temporal-generalization", "searchlight", "learning-curve"]

AUTOMATIC_STOP_AFTER = 10
"""The default of ``stop_after`` for a headline that is refitted although ``permutations`` is 0."""


class StatisticsSettings(Section):
    """Significance tests."""

    permutations: NonNegativeInt = 0
    """Number of label permutations for the run's models. Each permutation repeats every fit.

    Each also reassigns the folds and repeats any tuning. A nested selection is tested if all of its models
    are in `models`. Under a leave-one-out protocol such as `trial:each`, the mean recall per window is
    tested too. A default run keeps the fast test of its headline.
    """
    stop_after: PositiveInt | None = None
    """Stop once this many permutations (such as 20) reach the observed score. By default, all are run.

    Every model and score of the test must have that many. If the 20th was permutation l, p = 20/l, which
    is valid (Besag and Clifford 1991). A score at chance then takes about 40 permutations, and its p is
    good to about a fifth of its size; one with p below 0.02 takes all 1,000. Permutations run in batches
    of up to 20, so their reported number can exceed l. The fast test and the ridge test never stop early.
    """
    models: Names | None = None
    """The models to test by permutation. By default, or if none of them is run, all except the baselines.

    Given without `permutations`, it makes a finding estimate the time.
    """
    tasks: Names | None = None
    """The tasks to test by permutation. By default, or if none of them applies, all tasks."""
    ridge_test: bool = False
    """Also test an unweighted ridge classifier with 1,000 permutations, whichever models are run.

    Its `method` is `surrogate`, and the verdict does not use it. It equals scikit-learn's
    `RidgeClassifier(alpha, fit_intercept=False)` on z-scored, uncalibrated rows, with a trial's decision
    values averaged. `alpha` is the number of features times the windows per trial, and is never tuned. So
    its `observed` is not the score of the model `ridge`, whose row replaces it if that is refitted. Labels
    are permuted within folds or, if that leaves few permutations, on folds that are reassigned once.
    """
    follow_up: bool = True
    """If the CI of a cross-subject headline includes chance, also test its model within subjects and with
    unsupervised alignment.

    Within subjects, it uses the first leakage-free one of `within-trial`, `block` and `recording`. A score
    counts if its own permutation test passes a Bonferroni correction for both scores and all tasks, and no
    artifact control explains it. `follow_up_scores` in `run.json` has both. This needs a classifier that
    is fixed in advance and has a fast test.
    """
    correction: Literal["holm", "bonferroni"] = "holm"
    """The multiple-comparison correction across tasks: `holm` or `bonferroni`."""
    sensitivity: dict[str, ParameterGrid] = {}
    """Hyperparameter values to score on the headline's test folds, such as
    `{svm-rbf = {C = [0.1, 1, 10]}}`. This is a sensitivity analysis, not an estimate of performance.

    It applies to models that are in the run. Choosing a setting from it would use the test folds;
    `models.tune` does not.
    """


class ExplainSettings(Section):
    """Feature importance and other explanations of the score.

    Models are refitted on training windows of the headline's protocol, with its calibration. A
    leave-one-out protocol is regrouped into five folds for this.
    """

    importance: bool = True
    """Measure the permutation importance of each band and channel for the headline model.

    The features of one band or channel are permuted together among a split's test windows, or among all
    its windows if it tests one class. The importance is the decrease in the score of the true class, with
    equal weight for each class, and is 0 on average for uninformative features. Its 95% CI uses the
    headline's groups, without correction for multiple comparisons. Features that name no channel or band
    are permuted singly, or in 200 groups of adjacent columns.

    `lda` (`ridge` above 2,000 features) replaces a model that is slow to refit, neural, or works on
    signals, as `auto` usually does; the table and the caption name the model. The work is limited to 3 to
    25 splits, 6,000 training windows for each, and about 2,000 test windows in all.
    """
    forest: bool = False
    """Fit a random forest, and plot its feature importances by band and as scalp maps.

    This is the impurity importance on up to five training sets. It always adds up to 100%, so trust it
    only if the forest scores above chance and the permutation importance agrees.
    """
    shap: Names = ()
    """Models that get SHAP beeswarm plots: linear models and, with the `explain` extra, trees and `dnn`.

    Each is fitted on the split that tests the most classes, with `models.params` and `models.tune`, and
    need not be in the run. It explains up to 200 test windows, and keeps each class's 12 features with the
    largest mean absolute value. Under a per-subject protocol, that is one subject's model.

    `logreg`, `ridge`, `lda` and `svm-linear` get exact values of the class's linear score, and `dnn` those
    of shap's `DeepExplainer` for its logit, both against 100 training windows. `TreeExplainer` decomposes
    the probability of `tree`, `forest` and `extra-trees`, and the raw score of the four boosters. Deep
    forests on large data are slow.
    """
    erp: bool = False
    """Plot the ERP of each class as waveforms and as scalp maps over time.

    Trials are rebuilt from their cleaned windows, from `windows.tmin` to at most 2 s; a rejected window
    leaves a gap in its own trial only. The mean before the event is subtracted, so give a negative `tmin`,
    which is then also part of the scored windows. Standard errors are over subjects or, with one subject,
    over trials. Feature tables and recordings without events have no ERPs.

    A difference wave is a class's ERP minus the first class's. Its pointwise 95% CI is over subjects or,
    with one subject, over the trials, blocks or stimuli that carry the labels, and is paired if most have
    both classes.
    """
    tasks: Names | None = None
    """The tasks that get ERP and SHAP plots. By default, the first task."""


class AnalysisSettings(Section):
    """Analyses on request: when and where the target is decodable, and how much data it needs."""

    names: Annotated[tuple[AnalysisName, ...], BeforeValidator(split_commas)] = ()
    """Any of `time-resolved`, `temporal-generalization`, `searchlight` and `learning-curve`."""
    time_input: Literal["amplitude", "features"] | None = None
    """What is decoded at each time: each channel's `amplitude`, or the `features` of the window at that time.
    By default, the amplitude for ERP epochs and for trials of one window.

    The searchlight uses the ERP features and each band's cosine transform in the first case, and each
    trial's mean features in the second. A time needs data from half of each class's trials. Data without
    events, or with one row per trial, has no time course; its searchlight needs features that name a
    channel or band.
    """
    max_times: Annotated[int, Field(ge=2, le=2000)] = 256
    """Consecutive samples or windows are averaged, so that `time-resolved` has at most this many times."""
    max_generalization_times: Annotated[int, Field(ge=2, le=128)] = 64
    """The same limit for each axis of `temporal-generalization`."""
    permutations: Annotated[int, Field(ge=19, le=10_000)] = 1000
    """Number of permutations for the cluster tests and the searchlight."""
    ci_width: PositiveFloat = 0.1
    """`learning-curve` estimates the number of subjects for a 95% CI of this width, in the units of the
    headline's metric: 0.1 is ±5 percentage points.

    It extrapolates the variance between at least three tested subjects, for the same score and trials per
    subject. If the CI also rests on stimuli, their variance remains, and no number of subjects may be
    enough.
    """


class AuditSettings(Section):
    """Checks for data leakage and confounds."""

    enabled: bool = True
    """Check for near-duplicates, fingerprints and confounds, and run the stimulus probe."""
    drop_copies: bool = True
    """Keep one of each set of identical windows or trials, or none if their labels disagree.

    They are dropped before any split. Rows that may be equal by chance are kept: those with few or coarse
    features, and those of a flat signal. If this is false, the audit reports duplicates that cross a
    split.
    """


class ReportSettings(Section):
    """The report of a run."""

    anonymize: bool = False
    """Replace the names of subjects, sessions and files in the report, its figures and its tables.

    They become `anon-1`, `session-1` and `file-1`, in an order unrelated to their names. Findings about
    files and identities are reduced to their code. The names of classes, stimuli, data sets and columns
    stay.
    """
