"""The root of the settings tree."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from eegfold.config.analyses import (
    AnalysisSettings,
    AuditSettings,
    ExplainSettings,
    ReportSettings,
    StatisticsSettings,
)
from eegfold.config.cleaning import CleaningSettings
from eegfold.config.evaluation import ComputeSettings, EvaluationSettings, ModelSettings
from eegfold.config.features import FeatureSettings, WindowSettings
from eegfold.config.search import SearchGrid
from eegfold.config.section import Section
from eegfold.config.source import SourceSettings
from eegfold.config.tasks import Task
from eegfold.config.transfer import TransferSettings

PATH_KEYS = ("path", "manifest")
"""The fields of ``SourceSettings`` that hold file system paths."""


class Study(Section):
    """All settings of a run. Study files and presets are TOML serializations of this class.

    Each attribute is one section, whose class documents its fields. ``datasets`` and ``tasks`` map a name
    to one ``SourceSettings`` or ``Task``, and ``search`` maps a dotted key to its candidate values.
    """

    format_version: Literal[1] = 1
    source: SourceSettings = SourceSettings()
    datasets: dict[str, SourceSettings] = {}
    cleaning: CleaningSettings = CleaningSettings()
    windows: WindowSettings = WindowSettings()
    features: FeatureSettings = FeatureSettings()
    tasks: dict[str, Task] = {}
    evaluation: EvaluationSettings = EvaluationSettings()
    models: ModelSettings = ModelSettings()
    transfer: TransferSettings = TransferSettings()
    search: SearchGrid = {}
    statistics: StatisticsSettings = StatisticsSettings()
    explain: ExplainSettings = ExplainSettings()
    analyses: AnalysisSettings = AnalysisSettings()
    audit: AuditSettings = AuditSettings()
    report: ReportSettings = ReportSettings()
    compute: ComputeSettings = ComputeSettings()

    @model_validator(mode="before")
    @classmethod
    def _migrate_resolved_study(cls, values: Any) -> Any:
        """Keep the windows and features of a study that was stored before ``equalize_windows`` existed."""
        match values:
            case {
                "features": {"channels": list(), "band_edges": str()} as features,
                "evaluation": {"whole_blocks": bool(), "purge_gap": float()} as evaluation,
                "windows": {"kind": str()},
            } if "equalize_windows" not in evaluation:
                return values | {
                    "features": {"filter_scope": "trial", **features},
                    "evaluation": {"equalize_windows": False, **evaluation},
                }
        return values

    @field_validator("tasks")
    @classmethod
    def _check_target_types(cls, tasks: dict[str, Task]) -> dict[str, Task]:
        """Reject a mix of target types, whose models and metrics differ."""
        if len({task.target is None for task in tasks.values()}) > 1:
            raise ValueError("give every task a target or none; run regression and classification separately")
        return tasks

    @property
    def is_regression(self) -> bool:
        """Whether the tasks predict continuous targets, and not classes."""
        return any(task.target is not None for task in self.tasks.values())

    @model_validator(mode="before")
    @classmethod
    def _migrate_stored_study(cls, values: Any) -> Any:
        """Keep the folds and tests of a complete study that was written before ``contiguous_folds``."""
        match values:
            case {
                "evaluation": {"whole_blocks": bool(), "purge_gap": float(), "seed": int()} as evaluation,
                "statistics": {"correction": str()} as statistics,
                "models": {"covariance_band": _},
            }:
                return values | {
                    "evaluation": {"contiguous_folds": False, **evaluation},
                    "statistics": {"follow_up": False, **statistics},
                }
        return values

    def map_paths(self, transform: Callable[[Path], object]) -> Self:
        """Rewrite every source and manifest path that exists on this machine.

        Parameters
        ----------
        transform : callable
            Maps a path to its replacement, which is converted to ``str``.

        Returns
        -------
        Study
            A copy with the new paths.
        """
        source = _map_source_paths(self.source, transform)
        datasets = {name: _map_source_paths(settings, transform) for name, settings in self.datasets.items()}
        return self.model_copy(update={"source": source, "datasets": datasets})


def _map_source_paths(settings: SourceSettings, transform: Callable[[Path], object]) -> SourceSettings:
    """Apply ``transform`` to the existing paths of one source."""
    new_paths = {}
    for key in PATH_KEYS:
        value = getattr(settings, key)
        if value and (path := Path(value).expanduser()).exists():
            new_paths[key] = str(transform(path))
    return settings.model_copy(update=new_paths)
