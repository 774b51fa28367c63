"""The peak memory of a default run on simulated tables of FACED's size and of ten times that size.

The slope between the two is the number of copies of the feature matrix. The variant is a value of
``--models``.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from growth import MAX_MATRIX_COPIES, N_SUBJECTS, write_table
from harness import OPTIONS, LimitCheck, Timing, measure_eegfold_command


def measure_run(n_subjects: int, options: dict[str, str]) -> tuple[float, Timing]:
    """Return the size of the feature matrix in GB, and the measurement of a run on it."""
    with TemporaryDirectory() as directory:
        table_path = Path(directory, "features.parquet")
        matrix_gb = write_table(table_path, n_subjects)
        return matrix_gb, measure_eegfold_command("run", table_path, out=Path(directory, "out"), **options)


def run_comparisons(models: str = "") -> Iterator[LimitCheck]:
    """Yield the number of matrix copies."""
    n_subjects, options = OPTIONS.scale_count(N_SUBJECTS, minimum=2), {"models": models} if models else {}
    (small_gb, small), (large_gb, large) = (
        measure_run(size, options) for size in (n_subjects, 10 * n_subjects)
    )
    n_copies = (large.peak_gb - small.peak_gb) / (large_gb - small_gb)
    yield LimitCheck(
        work=f"peak memory of {f'`{models}`' if models else 'the default run'} on {large_gb:.2f} GB",
        baseline=f"itself on {small_gb:.2f} GB",
        eegfold_timing=large,
        baseline_timing=small,
        value=n_copies,
        limit=MAX_MATRIX_COPIES,
        unit="× the matrix",
        note=f"plus a constant of {large.peak_gb - n_copies * large_gb:.2f} GB",
    )
