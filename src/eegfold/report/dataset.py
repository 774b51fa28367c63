"""The description of a run's data, for the page header and the methods text."""

from eegfold.results.results import Results
from eegfold.utils.text import format_count


def is_simulated(results: Results) -> bool:
    """Return whether the source's description, or a file or recording name, marks the data as simulated."""
    if "simulated" in results.record.source.lower():
        return True
    paths = [
        *results.record.input_hashes,
        *(quality.recording for quality in results.quality),
        *results.predictions["recording"].dropna().unique(),
    ]
    return any(path.lower().rpartition("/")[2].startswith("simulated") for path in paths)


def get_largest_task_counts(results: Results) -> dict[str, int]:
    """Get the numbers of windows, trials, subjects and so on of the task with the most windows."""
    return max((task.counts for task in results.record.tasks), key=lambda counts: counts["window"])


def describe_dataset(results: Results) -> str:
    """Describe the source and size of the data in one line."""
    record, counts = results.record, get_largest_task_counts(results)
    parts = [record.source]
    for identity in ("subject", "stimulus", "trial", "window"):
        if identity in counts:
            parts.append(format_count(counts[identity], identity))
    if record.channels:
        parts.append(format_count(len(record.channels), "channel"))
    parts.append(format_count(record.n_features, "feature"))
    if record.preset:
        parts.append(f"preset {record.preset}")
    return " · ".join(parts)
