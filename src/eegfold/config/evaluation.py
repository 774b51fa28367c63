"""Settings of the cross-validation protocols, the models and the compute resources."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    PlainValidator,
    PositiveInt,
    StringConstraints,
)

from eegfold.config.features import Band
from eegfold.config.section import Names, Section
from eegfold.containers.metric_specs import METRIC_SPECS


def parse_folds(value: Any) -> int | float | str:
    """Parse a value of the ``folds`` setting.

    Parameters
    ----------
    value : int, float or str

    Returns
    -------
    int, float or str
        A number of folds, a test fraction in (0, 1), or ``"each"`` for leave-one-group-out.

    Raises
    ------
    ValueError
        If ``value`` is none of these.
    """
    if str(value).lower() == "each":
        return "each"
    message = "give a number of folds from 2, a test fraction between 0 and 1, or 'each'"
    try:
        number = float(value)
    except (TypeError, ValueError) as error:
        raise ValueError(message) from error
    if 0 < number < 1:
        return number
    if number >= 2 and number.is_integer():
        return int(number)
    raise ValueError(message)


def _validate_metric(name: str) -> str:
    """Normalize the name of a metric, and require it to be known."""
    if (metric := name.strip().lower().replace("-", "_")) not in METRIC_SPECS:
        raise ValueError(f"give one of {', '.join(METRIC_SPECS)}")
    return metric


def _convert_to_toml_value(value: Any) -> Any:
    """Convert a hyperparameter for TOML: None becomes "none", and NumPy values become Python values."""
    if value is None:
        return "none"
    if isinstance(value, list | tuple):
        return [_convert_to_toml_value(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


Folds = Annotated[int | float | Literal["each"], PlainValidator(parse_folds)]
ProtocolName = Annotated[str, StringConstraints(to_lower=True, strip_whitespace=True)]
ParameterValue = Annotated[JsonValue, BeforeValidator(_convert_to_toml_value)]
ParameterGrid = dict[str, Annotated[list[ParameterValue], Field(min_length=1)]]


class EvaluationSettings(Section):
    """How the data is split for cross-validation."""

    protocols: Names | None = None
    """The cross-validation protocols to run. By default, every standard protocol that the data supports.

    A protocol can have its own folds, as in `trial,trial:each`.
    """
    goal: str | None = None
    """The protocol of the headline score. By default, the strictest leakage-free protocol."""
    metric: Annotated[str, AfterValidator(_validate_metric)] | None = None
    """The metric of the headline score, its test and any nested selection, such as `roc_auc`. By default
    `balanced_accuracy`, or `r2` for regression.

    The audit, `models.tune`, the calibration curve and the scores of single subjects keep their own
    metrics.
    """
    folds: Folds | None = None
    """A number of folds, `each` for leave-one-group-out, or a test fraction. By default 5, or fewer
    if there are few groups.

    A protocol that you named is refused if it has fewer groups than folds. With under ten groups that each
    have one label, the default is as many folds as the rarest class has groups, if two or more: leaving
    out single groups would score null data far below chance. Folds are random, and distribute each class,
    and each subject's trials of it, as evenly as the groups allow.

    `subject-stimulus` pairs every fold of subjects with every fold of stimuli, so 5 folds are 25 fits and
    each window is tested once. `chronological` cuts each subject's trials into one more period than there
    are folds, and tests each period on all before it; recordings are in the natural order of their names.
    """
    protocol_folds: dict[ProtocolName, Folds] = {}
    """Overrides `folds` for individual protocols, such as `{subject = 0.2}`."""
    most_folds: Annotated[int, Field(ge=2)] | None = None
    """The maximum number of folds for `each`. With more groups, each fold holds out several."""
    whole_blocks: bool = False
    """If each block has one label, the requested `trial` protocols hold out blocks instead of trials."""
    equalize_windows: bool = True
    """If the number of windows per trial depends on the class, truncate the longer trials to match.

    A mean of eight windows varies less than a mean of two, so the count alone can give a score above
    chance on noise. `run` and `train` test for this within each subject, and then give all classes the
    same counts and times since the onset. The finding `window_counts_equalized` counts the excluded
    windows. A regression matches the counts across ever finer quantiles of its target. `load`, `features`
    and `predict` keep every window.
    """
    purge_gap: NonNegativeFloat = 0.0
    """Training windows within this many seconds of a test window are dropped.

    Those that share samples with one always are, except under `given` and the shuffled protocols.
    """
    contiguous_folds: bool = True
    """If trials overlap in time or lie within `purge_gap`, each fold consists of consecutive trials.

    This applies to `trial` and `within-trial`, and to their inner splits. Each recording is divided into
    one period per fold, or each subject's data if the recordings are short. A test fraction takes the last
    trials. If the classes come in blocks, each class is divided separately.
    """
    rebalance: bool = True
    """If holding out a subject's trials leaves that subject's other classes over-represented in training,
    drop training trials to correct it.

    Holding out one of a subject's two recordings leaves only the other class in training, which scores far
    below chance. The correction applies if a model that guesses by the subject's training labels would be
    biased by over 2 points, or by over 10 within a session, recording or block. The subject then has the
    same class counts in every split that tests it. If this is false, and for predefined folds, there is a
    warning instead.
    """
    strata: Names | None = None
    """The identities and metadata columns within whose levels the classes are compared, or `none` for pooled
    scores. By default the subject, and the columns that are associated with the label.

    Subjects are strata if they have several classes in different proportions, and otherwise data sets, on
    the same condition. Columns are added from the strongest association down, each tested given the strata
    so far (generalised Cochran-Mantel-Haenszel). One needs p < 0.05 after Bonferroni correction, or p <
    0.2 if the strata keep 80% of the degrees of freedom. Numbers with over ten values are cut into
    quantile bins, about √n for strata of n groups. Missing values form a level.

    A column is not used if it is a task's column or an identifier, holds or groups the class names, gives
    the label by a threshold, or varies within the groups whose labels are permuted. Nor is one that would
    isolate a class, or leave less than 20% of the label's variance or than six balanced groups have; the
    audit reports those.
    """
    covariates: Names | None = None
    """Numeric or categorical columns to adjust for, such as `age,sex`. They are regressed out in each
    training set, and only samples with nearly equal values are compared.

    Each is a column of a table, manifest, participants file or `rows`, and never a feature. Names and
    categories ignore letter case. Numbers may have decimal commas; a category that is coded as a number is
    treated as one, unless it is zero-padded. Windows with a missing value are excluded, with a warning. A
    category that training lacks gets the mean effect. A covariate that determines the label is refused, as
    is a `metric` that pools all samples.
    """
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The random seed of the splits, the models and the preprocessing."""


class ModelSettings(Section):
    """The classifiers to fit."""

    names: Names | None = None
    """Registered model names, or `all`. By default `auto`, with `lda` and `knn` as comparisons.

    `all` is every built-in model that the data and the installed extras allow. Regression has `ridge` in
    place of `lda`. Any model in `params` or `tune` is a comparison too. Above 15,000 windows, the default
    `knn` is omitted.
    """
    headline: str | None = None
    """The model that gives the headline, fixed in advance; the others are comparisons. By default `auto` if
    no model is named, and otherwise nested selection among the named models."""
    auto_input: Literal["signals", "features"] | None = None
    """What `auto` decodes. By default the signals, unless there are none or `features.sets` or
    `features.bands` is given."""
    balanced: bool = True
    """Give every class the same total weight in training.

    Models that take no sample weights have their scores divided by the training priors. Classes are always
    balanced under leave-one-out.
    """
    coverage: Annotated[float, Field(ge=0.5, lt=1)] = 0.9
    """The fraction of new trials whose prediction set, or interval, should contain the truth."""
    params: dict[str, dict[str, ParameterValue]] = {}
    """Hyperparameters by model, such as `{knn = {n_neighbors = 9}}`.

    The text `"none"` is Python's None.
    """
    tune: dict[str, ParameterGrid] = {}
    """Grids to search by nested cross-validation, such as `{svm-rbf = {C = [0.1, 1, 10]}}`.

    Each outer fit tries every combination on three inner folds that hold out the same kind of group as the
    protocol, and keeps the one with the best balanced accuracy.
    """
    covariance_band: Band = (8.0, 30.0)
    """The frequency band in Hz of the covariance matrices that `riemann`, `csp` and `mdm` use."""
    filter_bank: Literal["off", "flicker", "bands"] | Annotated[tuple[Band, ...], Field(min_length=1)] = "off"
    """Bands that each give `riemann`, `mdm` and `fbcsp` a covariance matrix: `flicker` (around each flicker
    frequency), `bands` (delta to gamma), or a list in Hz. With `off`, `fbcsp` uses six from 8 to 32 Hz.

    A list is written `[[8, 12], [16, 24]]`, and `flicker` is ±0.5 Hz. The matrices cover whole trials.
    """
    flicker_frequencies: dict[str, Annotated[float, Field(ge=1)]] = {}
    """The flicker frequency in Hz of each class that has one, such as `{left = 13, right = 17}`. By default,
    they are read from class names such as `13Hz`.

    `left 13,5 Hz` and `9.25` are read too. A class without one, such as rest, is told from the others by a
    threshold that is fitted on the training trials. Otherwise the highest score wins, as published.
    """
    by_protocol: dict[ProtocolName, Names] = {}
    """A subset of the models for an expensive protocol, such as `{"trial:each" = ["lda"]}`."""


class ComputeSettings(Section):
    """Compute resources and the cache."""

    jobs: PositiveInt | None = None
    """The number of worker processes. By default, one per core."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda` or `mps`. `auto` selects the CPU: a GPU is used only on request."""
    scheduler: str | None = None
    """The address of a Dask scheduler whose workers run the computation."""
    cache: str | None = None
    """The cache directory, or `off`. By default, EEGFOLD_CACHE or the user's cache directory."""
    cache_gb: NonNegativeFloat = 10.0
    """The size in GB to which the cache is pruned after a run.

    Large and long-unused entries go first. The cache stops growing when the disk has under 1 GB left.
    """
