"""The schema of ``run.json``. Renaming a field changes the stored format; see ``results/migrations.py``."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from eegfold.containers.event_counts import EventCounts
from eegfold.utils.errors import make_unknown_name_error

FORMAT_VERSION = 3


class _Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class ProtocolRecord(_Record):
    """One cross-validation protocol as it was applied to a task.

    Attributes
    ----------
    protocol : str
        The protocol's name.
    n_splits : int
    leaks : tuple of str
        The label levels whose groups occur in both training and test sets; ``"samples"`` if overlapping
        windows do; ``"unknown"`` if trials are not known. Empty for a leakage-free protocol.
    independent_groups : tuple of str
        The identities over which confidence intervals are computed.
    """

    protocol: str
    n_splits: int
    leaks: tuple[str, ...]
    independent_groups: tuple[str, ...]


class ReferenceScore(_Record):
    """The score of the headline's model, with the same metric and level, under another protocol."""

    protocol: str
    value: float


class LevelScore(_Record):
    """One metric of a regression headline's predictions at one level, with its 95% CI and its baseline."""

    level: str
    metric: str
    value: float
    ci_low: float
    ci_high: float
    chance: float


class SearchRecord(_Record):
    """The search over settings behind a headline.

    Attributes
    ----------
    selected : dict of str to str
        For each searched setting, the formatted value of the candidate that is best on all the data.
    best_value : float
        That candidate's score, which is optimistic.
    best_null_mean : float or None
        The mean over the permutations of the best candidate's score, if there is a test.
    n_samples, n_excluded_samples : int
        The number of trials that every candidate keeps, on which all are scored, and of those that only some
        candidates keep. They count windows if the trials are not known.
    derived_settings : dict
        That candidate's values of the defaults that differ between candidates. The study file omits them,
        so that it repeats the search.
    """

    selected: dict[str, str]
    best_value: float
    best_null_mean: float | None
    n_samples: int
    n_excluded_samples: int
    derived_settings: dict[str, JsonValue] = {}

    def format_selected(self) -> str:
        """Format the selected settings for a sentence."""
        return ", ".join(f"{key} = {value}" for key, value in self.selected.items())


class InflatedComparison(_Record):
    """A comparison model's ``leaky_value`` under a leaky ``protocol``, and ``value`` under the headline's."""

    model: str
    protocol: str
    leaky_value: float
    value: float


class FollowUpScore(_Record):
    """A score of the headline's model within subjects, or across subjects with unsupervised alignment.

    Attributes
    ----------
    protocol, calibration : str
    value, ci_low, ci_high : float
        The headline's metric and its 95% CI.
    p_value : float or None
        From its own permutation test, adjusted for the follow-up tests of all tasks. None if the score is
        too close to chance to be tested.
    is_confirmed : bool
        Whether the test is significant, and no artifact control explains the score.
    is_permuted : bool
        False if permuting would be slow, so that ``p_value`` is the level at which the CI excludes chance.
    """

    protocol: str
    calibration: str
    value: float
    ci_low: float
    ci_high: float
    p_value: float | None
    is_confirmed: bool
    is_permuted: bool = True


class UnadjustedScore(_Record):
    """The headline's metric with its 95% CI, from only the covariates or the EEG, without adjustment."""

    predictors: Literal["covariates", "eeg"]
    value: float
    ci_low: float
    ci_high: float
    chance: float


class Headline(_Record):
    """The score to report for a task.

    Attributes
    ----------
    protocol, model, calibration, metric : str
        The evaluation that gave the score, and its metric.
    level : {"trial", "window", "between-subject", "within-subject"}
        What one prediction refers to.
    value, chance : float
        The score and its chance level, as fractions. For regression, ``chance`` is the training mean's score.
    ci_low, ci_high : float
        The 95% CI. It includes ``chance`` unless the permutation test, if there is one, is significant.
    n_candidates : int
        1 for a model that was fixed in advance. Otherwise ``value`` is the score of nested selection among
        this many models, and ``model`` is the one that is selected on all the data.
    n_comparisons : int
        The number of further models, which had no influence on the headline.
    selected_model_value : float or None
        Under nested selection, the score of ``model`` itself, which is optimistic. Version 1 files lack it:
        their ``value`` is that score, with a Bonferroni-corrected CI.
    search : SearchRecord or None
        If given, the candidates are whole pipelines, and all other scores are the selected one's.
    level_scores : tuple of LevelScore
        For regression, every metric between subjects, within subjects and overall, as far as they apply.
    p_value : float or None
        From the permutation test of this score, adjusted for the number of tasks. None if there is no test.
    test_hint : str or None
        If there is no test, a sentence on how to get one.
    is_baseline : bool
        True if only baseline models were run. The report shows the score, but not as a result.
    leaky_reference : ReferenceScore or None
        The score on the predefined folds if they leak, or else the highest score under a leaky protocol.
    leakage_free_reference : ReferenceScore or None
        The score under the leakage-free protocol closest to that one, unless that is the headline's. The
        difference between the two references is the effect of the leakage alone.
    cross_subject_reference, given_folds_reference : ReferenceScore or None
        The scores under the protocols ``subject`` and ``given``, unless they are the headline's.
    inflated_comparison : InflatedComparison or None
        The model that gains most under a leaky protocol, if it gains clearly more than the headline's model.
    """

    protocol: str
    model: str
    calibration: str
    level: str
    metric: str
    value: float
    ci_low: float
    ci_high: float
    chance: float
    n_candidates: int
    n_comparisons: int = 0
    selected_model_value: float | None = None
    search: SearchRecord | None = None
    level_scores: tuple[LevelScore, ...] = ()
    p_value: float | None = None
    test_hint: str | None = None
    is_baseline: bool = False
    leaky_reference: ReferenceScore | None = None
    leakage_free_reference: ReferenceScore | None = None
    cross_subject_reference: ReferenceScore | None = None
    given_folds_reference: ReferenceScore | None = None
    inflated_comparison: InflatedComparison | None = None

    @property
    def is_nested(self) -> bool:
        """Whether ``value`` is the score of nested selection among several models."""
        return self.selected_model_value is not None

    @property
    def model_value(self) -> float:
        """The score of ``model`` itself, with which the references are comparable."""
        return self.value if self.selected_model_value is None else self.selected_model_value


class TaskRecord(_Record):
    """The design and the headline of one task.

    Attributes
    ----------
    name : str
    classes : dict of str to int
        The number of trials of each class, or of windows if trials are not known. Empty for regression.
    target : str or None
        The column of a regression task.
    counts : dict of str to int
        The number of groups of each known identity, and of windows under the key ``"window"``.
    label_levels : tuple of str
        The identities within whose groups the label is constant, such as ``"trial"``.
    protocols : list of ProtocolRecord
        From the least strict to the strictest.
    skipped_protocols : dict of str to str
        The reason why each other protocol could not be applied.
    events : list of EventCounts
        What became of each event of the source. Empty for precomputed features, and in version 1.
    headline : Headline or None
        None if no model could be fitted.
    follow_up_scores : list of FollowUpScore
        Empty unless a cross-subject headline is not clearly above chance.
    blocking_reasons : tuple of str
        One sentence for each finding that rules out a conclusion from the headline.
    strata : tuple of str
        The identities and metadata columns within whose levels the task was scored. Empty for pooled scores.
    covariates : tuple of str
        The further columns for which the scores are adjusted.
    unadjusted_scores : list of UnadjustedScore
        Empty without ``covariates``.
    """

    name: str
    classes: dict[str, int]
    counts: dict[str, int]
    label_levels: tuple[str, ...]
    protocols: list[ProtocolRecord]
    skipped_protocols: dict[str, str]
    events: list[EventCounts] = []
    headline: Headline | None = None
    follow_up_scores: list[FollowUpScore] = []
    blocking_reasons: tuple[str, ...] = ()
    strata: tuple[str, ...] = ()
    target: str | None = None
    covariates: tuple[str, ...] = ()
    unadjusted_scores: list[UnadjustedScore] = []

    def get_protocol(self, name: str) -> ProtocolRecord:
        """Return the record of the protocol ``name``, or raise ``InputError`` if it was not applied."""
        records = {record.protocol: record for record in self.protocols}
        if name not in records:
            raise make_unknown_name_error("protocol", name, records)
        return records[name]


class ModelRecord(_Record):
    """One model of a run.

    Attributes
    ----------
    summary : str
        A one-line description; for a user's estimator, its repr.
    registry_name : str or None
        The name in eegfold's registry, which may differ from the model's name in the results. None for a
        user's estimator.
    input_type : {"features", "signals"}
    params : dict of str to str
        The repr of each hyperparameter that eegfold or the study set. For a user's estimator, also
        ``class_weight`` if the user set it.
    """

    summary: str
    registry_name: str | None = None
    input_type: Literal["features", "signals"] = "features"
    params: dict[str, str] = {}


class FailureRecord(_Record):
    """An evaluation that gave no score. For a failed analysis, ``model`` is the analysis's name."""

    task: str
    protocol: str
    model: str
    error: str


class RunRecord(_Record):
    """The content of ``run.json``.

    Attributes
    ----------
    format_version : int
    created : str
        The time of the run, in ISO 8601.
    source : str
        The recognized format of the data.
    preset : str or None
    n_features : int
    channels : tuple of str
    sfreq : float or None
        The sampling rate in Hz.
    models : dict of str to ModelRecord
    tasks : list of TaskRecord
    failures : list of FailureRecord
    libraries : dict of str to str
        The version of each library that affects the results.
    input_hashes : dict of str to str
        The SHA-256 of each input file.
    timings : dict of str to float
        The wall-clock seconds of each stage.
    fit_seconds : dict of str to float
        The seconds of each model's fits, summed over the workers.
    """

    format_version: Literal[3] = 3
    created: str
    source: str
    preset: str | None = None
    n_features: int
    channels: tuple[str, ...]
    sfreq: float | None
    models: dict[str, ModelRecord]
    tasks: list[TaskRecord]
    failures: list[FailureRecord]
    libraries: dict[str, str]
    input_hashes: dict[str, str]
    timings: dict[str, float]
    fit_seconds: dict[str, float]
