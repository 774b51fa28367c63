"""No model's scores depend on test labels or on other test trials, under any protocol."""

import numpy as np
import pytest
from helpers.model_contract import compute_contract_scores

from eegfold.estimators.registry import MODELS
from eegfold.execution.executor import Executor, WorkerTask


@pytest.mark.parametrize("name", MODELS)
def test_scores_are_independent_of_test_labels_and_other_test_trials(name):
    scores_by_protocol = Executor(jobs=1).run_task(
        compute_contract_scores, WorkerTask(f"Model '{name}'", (name,)), isolate=MODELS[name].imports_torch
    )
    for protocol, scores in scores_by_protocol.items():
        original, unperturbed = scores.original, scores.is_unperturbed
        np.testing.assert_allclose(original.sum(axis=1), 1, atol=1e-5, err_msg=protocol)
        np.testing.assert_array_equal(scores.with_flipped_labels, original, err_msg=protocol)
        np.testing.assert_allclose(
            scores.with_perturbed_trial[unperturbed], original[unperturbed], atol=1e-6, err_msg=protocol
        )
        assert unperturbed.any()
    if name != "dummy":  # The perturbation must be large enough to change the scores of its own trial.
        assert any(
            (scores.original != scores.with_perturbed_trial).any() for scores in scores_by_protocol.values()
        )
