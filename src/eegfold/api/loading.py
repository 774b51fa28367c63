"""``load``: preprocessing and feature extraction, without any fitting."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from eegfold.api.request import Request
from eegfold.config.cleaning import CleaningSettings
from eegfold.config.features import FeatureSettings, WindowSettings
from eegfold.config.study import Study
from eegfold.containers.findings import Finding
from eegfold.containers.source import Source
from eegfold.containers.windows import Windows
from eegfold.execution.context import ExecutionContext, open_execution_context
from eegfold.features.views.segments import infer_segment
from eegfold.utils.channels import find_channel_index
from eegfold.utils.errors import InputError, make_unknown_name_error
from eegfold.utils.text import format_list


def load(source: Any, *, signals: bool = False, progress: bool = True, **options: Any) -> Windows:
    """Read and preprocess a source, cut it into windows and extract their features.

    Parameters
    ----------
    source : path-like or object
        See `run`.
    signals : bool, default=False
        Whether to also keep the preprocessed samples of each window.
    progress : bool, default=True
        Whether to show progress on stderr.
    **options
        See `run`.

    Returns
    -------
    Windows
        With ``features`` of shape (n_windows, n_features) and, on request, ``signals`` of shape
        (n_windows, n_channels, n_samples) in µV.

    Raises
    ------
    InputError
        If the source or an option is invalid.
    """
    if options.get("search"):
        raise InputError("load fits no model, so it cannot search. Give search= to run or train.")
    request = Request.from_arguments(source, options)
    with open_execution_context(request.compute, progress) as context:
        opened_source = request.read_source()
        study, findings = resolve_study(opened_source, request.study)
        return make_windows(opened_source, study, findings, context, signals=signals)


def resolve_study(
    source: Source, study: Study, estimators: Mapping[str, Any] | None = None
) -> tuple[Study, list[Finding]]:
    """Fill in the defaults that depend on the data.

    Parameters
    ----------
    source : Source
    study : Study
    estimators : mapping, optional
        ``Request.estimators``.

    Returns
    -------
    study : Study
        With its cleaning, window and feature settings resolved.
    findings : list of Finding

    Raises
    ------
    InputError
        If the source has a validation issue, or the settings do not fit it.
    """
    source.raise_if_invalid()
    if study.models.auto_input is None:
        has_signals = source.windows is None or source.windows.signals is not None
        uses_signals = has_signals and not (study.features.sets or study.features.bands)
        models = study.models.model_copy(update={"auto_input": "signals" if uses_signals else "features"})
        study = study.model_copy(update={"models": models})
    if source.windows is not None:
        return _drop_inapplicable_settings(study, source.windows)
    from eegfold.estimators.standard.selection import prefers_whole_trials
    from eegfold.features.defaults import resolve_study_defaults

    return resolve_study_defaults(source.recordings, study, prefers_whole_trials(study, estimators or {}))


def make_windows(
    source: Source,
    study: Study,
    findings: list[Finding],
    context: ExecutionContext,
    *,
    signals: bool,
    controls: bool = False,
) -> Windows:
    """Extract the windows of a source's recordings, or select from its precomputed features.

    Parameters
    ----------
    source : Source
    study, findings
        The result of `resolve_study`.
    context : ExecutionContext
    signals : bool
        Whether to keep the preprocessed samples of each window.
    controls : bool
        Whether to extract the control signals of the audit.

    Returns
    -------
    Windows
        Its findings include those of ``source`` and ``findings``.
    """
    if source.windows is None:
        from eegfold.execution.extraction.windows import extract_windows

        windows = extract_windows(
            source.recordings, study, signals=signals, controls=controls, context=context
        )
    else:
        windows = _select_features(source.windows, study.features)
    return replace(windows, findings=[*source.findings, *findings, *windows.findings])


def _drop_inapplicable_settings(study: Study, windows: Windows) -> tuple[Study, list[Finding]]:
    """Reset the cleaning, window and feature settings that cannot apply to precomputed features."""
    requested_sets = study.features.sets
    has_sets = requested_sets and set(requested_sets) <= set(windows.columns["kind"])
    sections = {
        "cleaning": CleaningSettings(
            enabled=False if study.cleaning.enabled is False else None,
            rules_version=study.cleaning.rules_version,
        ),
        # The ERP analysis needs tmin to locate the event within the signals.
        "windows": WindowSettings(
            tmin=None if windows.signals is None else study.windows.tmin, segment=study.windows.segment
        ),
        "features": FeatureSettings(
            sets=requested_sets if has_sets else None,
            channels=study.features.channels,
            # The faced preset states this scope, which is that of the released features.
            filter_scope="trial" if has_sets and study.features.filter_scope == "trial" else None,
        ),
    }
    ignored_keys = [
        f"{name}.{key}"
        for name, section in sections.items()
        for key, value in section
        if value != getattr(getattr(study, name), key)
    ]
    findings = []
    if ignored_keys:
        message = (
            "The source holds precomputed features, so these settings have no effect: "
            f"{format_list(ignored_keys)}."
        )
        findings.append(Finding("settings", "warning", message, code="settings_ignored"))
    if study.windows.segment is None and windows.signals is not None:
        sections["windows"] = sections["windows"].model_copy(update={"segment": infer_segment(windows)})
    return study.model_copy(update=sections), findings


def _select_features(windows: Windows, settings: FeatureSettings) -> Windows:
    """Keep the precomputed features, and any signals, of the sets and channels in ``settings``."""
    columns, channels = windows.columns, windows.channels
    mask = columns["kind"].isin(settings.sets) if settings.sets else pd.Series(True, columns.index)
    if settings.channels:
        available_channels, selected_channels = list(columns["channel"].dropna().unique()), []
        for name in settings.channels:
            if (index := find_channel_index(name, available_channels)) is None:
                raise make_unknown_name_error("channel in features.channels", name, available_channels)
            selected_channels.append(available_channels[index])
        mask &= columns["channel"].isin(selected_channels)
        if windows.signals is None:
            channels = tuple(selected_channels)
        else:
            # Models on signals, such as auto, would otherwise still decode the excluded channels.
            indices = [index for index, name in enumerate(channels) if name in selected_channels]
            if len(indices) < len(channels):
                channels = tuple(channels[index] for index in indices)
                windows = replace(windows, signals=windows.signals[:, indices], channels=channels)
    if mask.all():
        return windows
    return replace(
        windows,
        features=windows.features[:, mask.to_numpy()],
        columns=columns[mask].reset_index(drop=True),
        channels=channels,
    )
