"""Labels for the models, protocols, calibrations and tasks of a run."""

from eegfold.estimators.registry import MODELS
from eegfold.report.blocks import Block, Heading
from eegfold.results.records import TaskRecord
from eegfold.results.results import Results

CALIBRATION_NAMES = {
    "none": "no calibration",
    "causal": "causal alignment",
    "unlabelled": "unsupervised alignment",
    "few-shot": "few-shot calibration",
}


def get_registry_name(results: Results, model: str) -> str | None:
    """Get the key in ``MODELS`` of the model with display name ``model``, or None for a user's estimator."""
    model_record = results.record.models.get(model)
    return model_record.registry_name if model_record else None


def is_baseline(results: Results, model: str) -> bool:
    """Return whether the model with display name ``model`` is a baseline."""
    specification = MODELS.get(get_registry_name(results, model) or "")
    return specification is not None and specification.is_baseline


def is_leaky(task: TaskRecord, protocol: str) -> bool:
    """Return whether ``protocol`` leaks label information in ``task``."""
    return any(record.leaks for record in task.protocols if record.protocol == protocol)


def format_model_label(results: Results, model: str) -> str:
    """Format the display name ``model``, followed by ``(baseline)`` if it is one."""
    return f"{model} (baseline)" if is_baseline(results, model) else model


def format_protocol_label(task: TaskRecord, protocol: str) -> str:
    """Format the name ``protocol``, followed by ``(leaky)`` if it is leaky in ``task``."""
    return f"{protocol} (leaky)" if is_leaky(task, protocol) else protocol


def format_calibrated_model(model: str, calibration: str) -> str:
    """Format ``model`` with its ``calibration``, if any: ``lda with unsupervised alignment``."""
    return model if calibration == "none" else f"{model} with {CALIBRATION_NAMES[calibration]}"


def format_task_suffix(results: Results, task: TaskRecord) -> str:
    """Format the name of ``task`` as a suffix for a title. It is empty if the run has one task."""
    return f": {task.name}" if len(results.record.tasks) > 1 else ""


def make_task_heading(results: Results, task: TaskRecord) -> list[Block]:
    """Make a list with a heading for ``task``. It is empty if the run has one task."""
    return [Heading(f"Task: {task.name}")] if len(results.record.tasks) > 1 else []
