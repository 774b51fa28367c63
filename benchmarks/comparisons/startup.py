"""A default run on a tiny table, compared with importing pandas, scikit-learn and matplotlib."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from growth import write_table
from harness import LimitCheck, measure_eegfold_command, measure_python_command

IMPORTS = "import pandas, sklearn.linear_model, matplotlib.pyplot"


def run_comparisons() -> Iterator[LimitCheck]:
    """Yield the difference between the two wall times."""
    with TemporaryDirectory() as directory:
        table_path = Path(directory, "features.parquet")
        write_table(table_path, n_subjects=4, n_windows=2)
        eegfold_timing = measure_eegfold_command("run", table_path, out=Path(directory, "out"), repeats=3)
    import_timing = measure_python_command("-c", IMPORTS, repeats=3)
    yield LimitCheck(
        work="`run` on a table of 224 windows",
        baseline=f"`{IMPORTS}`",
        eegfold_timing=eegfold_timing,
        baseline_timing=import_timing,
        value=eegfold_timing.seconds - import_timing.seconds,
        limit=1.5,
        unit=" s more",
    )
