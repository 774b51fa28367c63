"""``inspect`` and ``init``: a description of a source, from its headers and events alone."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from eegfold.api.loading import resolve_study
from eegfold.api.request import Request
from eegfold.config.study import Study
from eegfold.config.tasks import Task
from eegfold.config.writer import format_study_toml
from eegfold.containers.event_counts import DROP_REASON_COLUMN, EventCounts
from eegfold.containers.findings import Finding, ValidationIssue
from eegfold.containers.source import Source
from eegfold.containers.windows import Windows, encode_groups, has_complete_column, normalize_metadata
from eegfold.epoching.trials import make_trial_table
from eegfold.io.paths import compute_relative_path
from eegfold.model_selection.applicable_protocols import select_protocols
from eegfold.model_selection.groups import GroupIndex
from eegfold.model_selection.protocols import PROTOCOLS
from eegfold.model_selection.tasks import apply_tasks
from eegfold.targets.event_counts import count_task_events
from eegfold.utils.errors import InputError, translate_write_errors
from eegfold.utils.grouping import find_first_indices
from eegfold.utils.options import format_option


class Inspection(BaseModel):
    """The description of a source, which ``eegfold inspect --json`` prints.

    Attributes
    ----------
    source : str
        The recognized format.
    subjects, recordings, trials, stimuli : int
        Counts, or 0 if the identity is not known.
    channels : list of str
    sfreq : float or None
        The lowest sampling rate, in Hz.
    duration : float or None
        The total duration of the recordings, in seconds.
    classes : dict of str to int
        The number of trials of each class of the first task, or of rows if trials are not known.
    events : dict of str to int
        The count of every event name, whether or not it defines a trial.
    event_counts : list of EventCounts
        The events that the first task matches, drops and uses. A run also rejects artifacts and duplicate
        windows, which only the samples show.
    kind : {"brief", "long", "continuous"} or None
        The resolved ``windows.kind``.
    features : int or None
        The number of precomputed features.
    protocols : list of str
        The protocols that the data supports.
    leaky : list of str
        Those of ``protocols`` that are leaky for this design.
    unsupported : dict of str to str
        The reason why each other protocol cannot be used.
    findings : list of Finding
    validation_issues : list of ValidationIssue
        The problems that would stop a run.
    """

    source: str
    subjects: int
    recordings: int
    trials: int
    stimuli: int
    channels: list[str]
    sfreq: float | None
    duration: float | None
    classes: dict[str, int]
    events: dict[str, int]
    event_counts: list[EventCounts] = []
    kind: str | None = None
    features: int | None = None
    protocols: list[str] = []
    leaky: list[str] = []
    unsupported: dict[str, str] = {}
    findings: list[Finding]
    validation_issues: list[ValidationIssue]


def inspect(source: Any, **options: Any) -> Inspection:
    """Describe a source and the protocols that it supports, without preprocessing it.

    Parameters
    ----------
    source : path-like or object
        See `run`.
    **options
        See `run`.

    Returns
    -------
    Inspection

    Raises
    ------
    InputError
        If the source cannot be read at all. Other problems are listed in ``validation_issues``.
    """
    request = Request.from_arguments(source, options)
    inspection, _ = _describe_source(request.read_source(), request.study)
    return inspection


def write_study_file(source: Any, options: dict[str, Any], out: Path) -> Inspection:
    """Write a commented study file for a source, with paths relative to that file.

    Parameters
    ----------
    source, options
        The arguments of `inspect`.
    out : Path
        The TOML file, which must not exist.

    Returns
    -------
    Inspection
    """
    if out.suffix.lower() != ".toml":
        raise InputError(f"{format_option('out', out)}: a study file's name ends in .toml.")

    def make_relative(path: Path) -> str:
        return compute_relative_path(path.expanduser(), out.parent)

    request = Request.from_arguments(source, options)
    inspection, resolved_study = _describe_source(request.read_source(), request.study)
    compute = request.compute
    if compute.cache and compute.cache.lower() != "off":
        compute = compute.model_copy(update={"cache": make_relative(Path(compute.cache))})
    study = request.study.map_paths(make_relative).model_copy(update={"compute": compute})
    text = format_study_toml(study, resolved_study)
    with translate_write_errors(out), out.open("x", encoding="utf-8") as file:
        file.write(text)
    return inspection


def _describe_source(source: Source, study: Study) -> tuple[Inspection, Study]:
    """Describe ``source``, and resolve ``study`` unless a validation issue prevents it."""
    issues, findings, resolved_study = list(source.validation_issues), list(source.findings), study
    if not issues:
        try:
            resolved_study, settings_findings = resolve_study(source, study)
            findings += settings_findings
        except InputError as error:
            issues.append(ValidationIssue(error.code or "invalid_settings", str(error)))

    is_resolved = not issues
    windows, recordings = source.windows, source.recordings
    metadata = _approximate_metadata(source, resolved_study) if windows is None else windows.rows
    try:
        task_name, task_fields = _describe_first_task(metadata, study)
    except InputError as error:
        task_name, task_fields = "", {"classes": _count_classes(metadata)}
        issues = issues or [ValidationIssue(error.code or "invalid_task", str(error))]

    # A subject whose recordings have no trials is not in the metadata.
    identities = [recording.identity for recording in recordings if "subject" in recording.identity]
    subjects = {(identity.get("dataset"), identity["subject"]) for identity in identities}
    sfreqs = [recording.sfreq for recording in recordings if np.isfinite(recording.sfreq)]
    inspection = Inspection(
        source=source.description,
        subjects=max(_count_groups(metadata, "subject"), len(subjects)),
        recordings=len(recordings) or _count_groups(metadata, "recording"),
        trials=_count_groups(metadata, "trial"),
        stimuli=_count_groups(metadata, "stimulus"),
        channels=_list_channels(source, resolved_study),
        sfreq=min(sfreqs, default=None) if windows is None else windows.sfreq,
        duration=float(np.nansum([recording.duration for recording in recordings])) if sfreqs else None,
        events=sum((Counter(recording.events) for recording in recordings), Counter()),
        event_counts=_count_events(source, resolved_study, study.tasks.get(task_name, Task()), is_resolved),
        kind=resolved_study.windows.kind,
        features=None if windows is None else windows.features.shape[1],
        findings=findings if windows is None else findings + windows.findings,
        validation_issues=issues,
        **task_fields,
    )
    return inspection, resolved_study


def _count_events(source: Source, study: Study, task: Task, is_resolved: bool) -> list[EventCounts]:
    """Count the events by outcome. Trials are checked against the signal only if ``study`` is resolved."""
    if not source.recordings:
        return []
    from eegfold.epoching.drop_reasons import predict_drop_reasons
    from eegfold.features.plan import FeaturePlan

    table = make_trial_table(source.recordings)
    table[DROP_REASON_COLUMN] = ""
    if is_resolved:
        plan = FeaturePlan.from_study(study)
        table[DROP_REASON_COLUMN] = np.concatenate(
            [predict_drop_reasons(recording, study, plan.sfreq, plan.grid) for recording in source.recordings]
        )
    return count_task_events(table, source.dropped_events, task)


def _list_channels(source: Source, study: Study) -> list[str]:
    if (windows := source.windows) is not None:
        return list(windows.channels or windows.columns["channel"].dropna().unique())
    recorded_channels = dict.fromkeys(name for recording in source.recordings for name in recording.channels)
    return list(study.features.channels or recorded_channels)


def _count_classes(metadata: pd.DataFrame) -> dict[str, int]:
    if has_complete_column(metadata, "trial"):
        metadata = metadata.iloc[find_first_indices(encode_groups(metadata, "trial"))]
    return metadata["label"].value_counts(sort=False).to_dict()


def _count_groups(metadata: pd.DataFrame, identity: str) -> int:
    return len(np.unique(encode_groups(metadata, identity)[metadata[identity].notna()]))


def _approximate_metadata(source: Source, study: Study) -> pd.DataFrame:
    """List the first and last window of each trial, which support the same protocols as all windows do."""
    settings, recordings = (
        study.windows,
        [recording for recording in source.recordings if len(recording.trials)],
    )
    if not recordings:
        return normalize_metadata(pd.DataFrame())
    trial_tables = [recording.trials for recording in recordings]
    onset = np.concatenate(
        [trials["clock" if "clock" in trials else "onset"].to_numpy(float) for trials in trial_tables]
    )
    duration = np.nan_to_num(np.concatenate([trials["duration"].to_numpy(float) for trials in trial_tables]))
    start, stop = onset + (settings.tmin or 0), onset + (duration if settings.tmax is None else settings.tmax)
    length = np.minimum(settings.length or np.inf, stop - start)
    has_several_windows = stop - start >= length + (settings.step or np.inf) - 1e-6
    table = make_trial_table(recordings)
    first_windows = table.assign(start=start, stop=start + length)
    last_windows = table.assign(start=stop - length, stop=stop)[has_several_windows]
    return normalize_metadata(pd.concat([first_windows, last_windows]).sort_index(kind="stable"))


def _describe_first_task(metadata: pd.DataFrame, study: Study) -> tuple[str, dict[str, Any]]:
    """Return the name of the first task, and the fields of `Inspection` that depend on it."""
    windows = Windows(np.empty((len(metadata), 0), dtype=np.float32), metadata, pd.DataFrame())
    windows_by_task, _ = apply_tasks(windows, study.tasks)
    task_metadata = next(iter(windows_by_task.values())).rows
    selection = select_protocols(GroupIndex(task_metadata), study.evaluation, list(PROTOCOLS))
    return next(iter(windows_by_task)), {
        "classes": {} if study.is_regression else _count_classes(task_metadata),
        "protocols": [splits.protocol.name for splits in selection.applicable],
        "leaky": [splits.protocol.name for splits in selection.applicable if splits.leaks],
        "unsupported": selection.skipped,
    }
