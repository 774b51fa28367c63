"""``riemann`` across subjects without cleaning, compared with moabb_script.py.

Both are new processes on all cores, with one fold per subject and trials of 4 s. eegfold's time also covers
the audit, CIs, tests, explanation and report.
"""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from comparisons.whole_run import link_dataset
from harness import Comparison, measure_eegfold_command, measure_python_command

import eegfold

BASELINE_SCRIPT = Path(__file__).parents[1] / "moabb_script.py"


def run_comparisons(window_seconds: str = "4") -> Iterator[Comparison]:
    """Yield the comparison. The variant is eegfold's window length; MOABB always uses whole trials."""
    with TemporaryDirectory() as directory:
        data_directory, output_directory = Path(directory, "data"), Path(directory, "out")
        if not find_spec("moabb") or not link_dataset("eegmmidb-imagery", data_directory):
            return
        eegfold_timing = measure_eegfold_command(
            "run",
            data_directory,
            "--no-clean",
            pattern="{subject}/*.edf",
            events="T1,T2",
            window=window_seconds,
            models="riemann",
            protocols="subject:each",
            out=output_directory,
        )
        score = eegfold.load_results(output_directory).headline.value
        moabb_timing = measure_python_command(BASELINE_SCRIPT, data_directory, directory)
    yield Comparison(
        work=f"`riemann` across subjects of eegmmidb-imagery, {window_seconds} s windows, no cleaning",
        baseline="MOABB's `CrossSubjectEvaluation`",
        eegfold_timing=eegfold_timing,
        baseline_timing=moabb_timing,
        target=3,
        agreement=f"{score:.1%} against {float(moabb_timing.value.split()[-1]):.1%}",
    )
