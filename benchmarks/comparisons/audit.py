"""The growth of the audit's CPU time from 2,000 to 20,000 stimuli, on a simulated table and one process.

The variant is the number of windows per trial.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from harness import OPTIONS, LimitCheck, measure_function

from eegfold.api.preparation import open_run
from eegfold.api.request import Request
from eegfold.diagnostics.analysis import run_audit
from eegfold.evaluation.cross_validation import cross_validate

N_SUBJECTS, N_FEATURES = 5, 32


def simulate_table(n_stimuli: int, n_windows: int) -> pd.DataFrame:
    """Simulate subjects who each see every stimulus once, in a random order."""
    rng = np.random.default_rng(0)
    subject, trial, window = np.indices((N_SUBJECTS, n_stimuli, n_windows)).reshape(3, -1)
    stimulus = rng.permuted(np.tile(np.arange(n_stimuli), (N_SUBJECTS, 1)), axis=1)[subject, trial]
    features, label = rng.normal(size=(len(trial), N_FEATURES)), stimulus % 2
    for codes, std in ((subject, 0.5), (stimulus, 0.3), (label, 0.1)):
        features += rng.normal(0, std, (codes.max() + 1, N_FEATURES))[codes]
    start = (n_windows + 1.0) * trial + window
    table = pd.DataFrame(features.astype(np.float32)).add_prefix("feature")
    return table.assign(
        subject=subject, trial=trial, stimulus=stimulus, start=start, stop=start + 1, label=label
    )


def prepare_audit(n_stimuli: int, n_windows: int) -> Callable[[], int]:
    """Cross-validate ``lda``, and return a function that audits it and counts the findings."""
    from threadpoolctl import threadpool_limits

    def prepare_size(size: int) -> Callable[[], int]:
        options = {"models": "lda", "protocols": "subject,subject-stimulus", "jobs": 1}
        request = Request.from_arguments(simulate_table(size, n_windows), options)
        with open_run(request, progress=False) as run:
            cv_result = cross_validate(run.plan, run.scheduler)
        return lambda: len(run_audit(cv_result, run.scheduler).findings)

    prepare_size(40)()  # Triggers the lazy imports.
    threadpool_limits(1)
    return prepare_size(n_stimuli)


def run_comparisons(n_windows: str = "2") -> Iterator[LimitCheck]:
    """Yield the ratio of the two CPU times."""
    n_stimuli = OPTIONS.scale_count(2000, minimum=20)
    small, large = (
        measure_function(prepare_audit, size, int(n_windows)) for size in (n_stimuli, 10 * n_stimuli)
    )
    yield LimitCheck(
        work=f"the audit of {10 * n_stimuli:,} stimuli",
        baseline=f"itself on {n_stimuli:,}",
        eegfold_timing=large,
        baseline_timing=small,
        value=large.cpu_seconds / small.cpu_seconds,
        limit=12,
        unit="× the time",
        note=f"{large.cpu_seconds:.1f} against {small.cpu_seconds:.1f} CPU s",
    )
