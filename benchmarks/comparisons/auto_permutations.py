"""The permutation test of ``auto`` compared with refitting it, on simulated recordings and one thread.

The baseline refits a few permutations, and its time is extrapolated. Both sides reuse the views.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import OPTIONS, Comparison, measure_function

import eegfold
from eegfold.api.preparation import open_run
from eegfold.api.request import Request
from eegfold.metrics.scoring import make_scorer
from eegfold.stats.fast_permutation import score_fast_permutations
from eegfold.stats.permutation import PermutationScheme

N_PERMUTATIONS = 999
N_REFITS = 5


def prepare_test(data_directory: str, refit: bool) -> Callable[[], np.ndarray]:
    """Return a function that scores the permutations, and returns the first ``N_REFITS`` null scores."""
    from eegfold.execution.fitting import fit_and_predict

    options = {"pattern": "simulated-{subject}_raw.fif", "events": "familiar,unfamiliar", "clean": False}
    options |= {"models": "auto", "protocols": "subject", "jobs": 1}
    with open_run(Request.from_arguments(Path(data_directory), options), progress=False) as run:
        [evaluation] = run.plan.evaluations
    job, task = evaluation.job, evaluation.task
    scheme = PermutationScheme.from_groups(task.groups)
    permutations = scheme.draw_permutations(N_PERMUTATIONS, np.random.default_rng(0))

    def score_refit(labels: np.ndarray) -> float:
        result = fit_and_predict(
            {"": job.windows}, "", job.pipeline, [(split, labels) for split in job.splits]
        )
        predictions = evaluation.make_predictions(result.scores)
        test_indices = np.concatenate([split.test for split in job.splits])
        predictions["label"] = (
            predictions["label"]
            .dtype.categories.take(labels[test_indices])
            .astype(predictions["label"].dtype)
        )
        return make_scorer(predictions, evaluation.sampling, "trial").compute_metric(task.metric).value

    score_refit(task.groups.labels)  # Triggers the lazy imports.
    if refit:
        return lambda: np.array([score_refit(row[scheme.group_codes]) for row in permutations[:N_REFITS]])
    return lambda: score_fast_permutations(evaluation, job.splits, scheme.group_codes, permutations)[
        :N_REFITS
    ]


def run_comparisons() -> Iterator[Comparison]:
    """Yield the comparison."""
    n_subjects = OPTIONS.scale_count(10, minimum=3)
    with TemporaryDirectory() as directory:
        eegfold.Simulation(subjects=n_subjects, classes=2, labels="trial", seed=11).write(directory)
        eegfold_timing = measure_function(prepare_test, directory, False, repeats=3)
        refit_timing = measure_function(prepare_test, directory, True)
    max_difference = np.abs(eegfold_timing.value - refit_timing.value).max()
    yield Comparison(
        work=f"`auto` with {N_PERMUTATIONS} permutations, {n_subjects} simulated subjects, one thread",
        baseline=f"refitting it, scaled from {N_REFITS} permutations",
        eegfold_timing=eegfold_timing,
        baseline_timing=replace(refit_timing, seconds=refit_timing.seconds * N_PERMUTATIONS / N_REFITS),
        target=200,
        agreement=f"those null scores differ by at most {max_difference:.0e}",
    )
