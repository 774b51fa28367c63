"""The metadata of the trials, and findings about trials and windows that were dropped."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.recording import Recording
from eegfold.utils.errors import InputError
from eegfold.utils.options import format_option, format_setting
from eegfold.utils.text import format_count, format_list

_MAX_REJECTED_FRACTION = 0.25
_MAX_SHORT_TRIAL_FRACTION = 0.1
_MIN_LOSS_DIFFERENCE = 0.1
"""The smallest difference between the lost fractions of two classes that is reported."""


def make_trial_table(recordings: Sequence[Recording]) -> pd.DataFrame:
    """Make the metadata table of the trials of ``recordings``, in their order.

    Parameters
    ----------
    recordings : sequence of Recording
        At least one.

    Returns
    -------
    DataFrame
        One row per trial, with its identities, label and extra columns, but without times. Missing
        identities come from ``recording.identity``. Trials without a name are numbered from 1 in each
        recording.
    """
    table = pd.concat([recording.trials for recording in recordings], ignore_index=True)
    table = table.drop(columns=["onset", "duration", "clock", "start", "stop"], errors="ignore")
    counts = [len(recording.trials) for recording in recordings]
    defaults = {
        name: pd.Series([recording.identity.get(name) for recording in recordings]).repeat(counts).array
        for name in dict.fromkeys(name for recording in recordings for name in recording.identity)
    }
    # The prefix keeps a generated name distinct from the source's own trial names.
    trial_names: list[int | str] = []
    for recording, count in zip(recordings, counts, strict=True):
        numbers = range(1, count + 1)
        trial_names += [f"#{number}" for number in numbers] if "trial" in recording.trials else numbers
    defaults["trial"] = pd.Series(trial_names).array
    for name, default in defaults.items():
        table[name] = (
            table[name].astype(object).where(table[name].notna(), default) if name in table else default
        )
    return table.assign(
        recording=pd.array([recording.name for recording in recordings], "str").repeat(counts)
    )


def count_trials_by_class(labels: pd.Series) -> dict[str, int]:
    """Count the trials of each class.

    Parameters
    ----------
    labels : Series
        One label per trial.

    Returns
    -------
    dict of str to int
        Missing labels are counted under ``"unlabelled"``.
    """
    return dict(Counter(labels.astype(object).fillna("unlabelled").astype(str).tolist()))


def check_dropped_trials(trials: pd.DataFrame, study: Study) -> list[Finding]:
    """Report trials that were too short, a high rejection rate, and loss that depends on the class.

    Parameters
    ----------
    trials : DataFrame
        One row per trial, with ``recording``, ``label``, ``n_windows`` (before rejection) and
        ``n_kept_windows``.
    study : Study
        A resolved study.

    Returns
    -------
    list of Finding

    Raises
    ------
    InputError
        If no window is left.
    """
    short_trials = trials[trials["n_windows"] == 0]
    cause = (
        "too short, or too close to a gap or an end of the recording, for a window of "
        f"{study.windows.length:g} s"
    )
    recording_names = format_list(trials["recording"].unique(), 3)
    if len(short_trials) == len(trials):
        raise InputError(
            f"{recording_names}: every trial is {cause}. Change {format_option('window')}, "
            f"{format_option('tmin')} or {format_option('tmax')}."
        )
    threshold_setting = format_setting("cleaning.reject", "MICROVOLTS")
    if not trials["n_kept_windows"].any():
        raise InputError(
            f"{recording_names}: every window was rejected as an artifact or overlaps a bad segment. "
            f"Check the unit ({format_option('unit')}), raise the threshold with {threshold_setting}, "
            f"or disable cleaning with {format_option('clean', False)}."
        )

    findings = []
    if len(short_trials):
        message = (
            f"Dropped {len(short_trials):,} of {format_count(len(trials), 'trial')} as {cause} "
            f"(in {format_list(short_trials['recording'].unique(), 3)})."
        )
        is_frequent = len(short_trials) > _MAX_SHORT_TRIAL_FRACTION * len(trials)
        findings.append(
            Finding("trials", "warning" if is_frequent else "info", message, code="trials_too_short")
        )
    rejected_fraction = 1 - trials["n_kept_windows"].sum() / trials["n_windows"].sum()
    if rejected_fraction > _MAX_REJECTED_FRACTION:
        message = (
            f"{rejected_fraction:.0%} of the windows were rejected as artifacts, so the scores apply only to "
            f"the cleanest data. See the report's Quality section, or set a threshold with "
            f"{threshold_setting}."
        )
        findings.append(Finding("trials", "warning", message, code="many_windows_rejected"))
    return findings + _check_class_loss(trials)


def report_empty_recordings(names: Sequence[str]) -> list[Finding]:
    """Report the recordings that yielded no window.

    Parameters
    ----------
    names : sequence of str
        Their names.

    Returns
    -------
    list of Finding
        Empty if ``names`` is.
    """
    if not names:
        return []
    message = f"No window remains from {format_count(len(names), 'recording')}: {format_list(names)}."
    return [Finding("trials", "warning", message, code="recordings_without_windows")]


def _check_class_loss(trials: pd.DataFrame) -> list[Finding]:
    """Report a class that lost more data than another, by more than 3 standard errors.

    The observations are trials and not windows, because one artifact affects several windows.
    """
    lost_fractions = 1 - trials["n_kept_windows"] / trials["n_windows"].clip(lower=1)
    by_class = lost_fractions.groupby(trials["label"], observed=True)
    mean_losses = by_class.mean()
    if len(mean_losses) < 2:
        return []
    worst_class, best_class = mean_losses.idxmax(), mean_losses.idxmin()
    max_loss, min_loss = mean_losses[worst_class], mean_losses[best_class]
    standard_error = (by_class.var().fillna(0) / by_class.size())[[worst_class, best_class]].sum() ** 0.5
    if max_loss - min_loss < max(_MIN_LOSS_DIFFERENCE, 3 * standard_error) and max_loss < 1:
        return []
    if max_loss < 1 and _is_fixed_loss(trials, worst_class, best_class):
        return []
    message = (
        f"Class '{worst_class}' lost {max_loss:.0%} of its data to rejection or to trials that were too "
        f"short, and '{best_class}' lost {min_loss:.0%}. Artifacts or timing that correlate with the class "
        "can raise a score without any neural signal."
    )
    return [Finding("confound", "warning", message, code="uneven_class_loss")]


def _is_fixed_loss(trials: pd.DataFrame, worst_class: object, best_class: object) -> bool:
    """Return whether ``worst_class`` lost a larger fraction only because it has less data to lose it from.

    A fixed loss, such as the first 2 s, is counted per recording if each has one class, and else per trial.
    """
    short_fractions = (trials["n_windows"] == 0).groupby(trials["label"], observed=True).mean()
    if short_fractions[worst_class] - short_fractions[best_class] >= _MIN_LOSS_DIFFERENCE:
        return False
    counts = trials.set_index(["label", "recording"])[["n_windows", "n_kept_windows"]]
    if trials.groupby("recording", observed=True)["label"].nunique().max() == 1:
        counts = counts.groupby(["label", "recording"], observed=True).sum()
    means = counts.groupby("label", observed=True).mean()
    lost_counts = means["n_windows"] - means["n_kept_windows"]
    excess_fraction = (lost_counts[worst_class] - lost_counts[best_class]) / means["n_windows"][worst_class]
    is_shorter = means["n_windows"][worst_class] < means["n_windows"][best_class]
    return bool(is_shorter and excess_fraction < _MIN_LOSS_DIFFERENCE)
