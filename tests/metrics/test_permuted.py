"""The headline's metric as a setting, and its values for many labelings at once."""

import numpy as np
import pandas as pd
import pytest
from helpers.stats_studies import make_windows
from sklearn.metrics import roc_auc_score

import eegfold
from eegfold.containers.schema import STRATUM_COLUMN
from eegfold.containers.windows import normalize_metadata
from eegfold.metrics.classification import METRICS
from eegfold.metrics.permuted import PermutationScorer
from eegfold.metrics.scorer import SamplingDesign, Scorer


@pytest.mark.parametrize(("n_folds", "n_strata"), [(4, 1), (4, 3), (30, 1), (20, 2)])
def test_values_equal_those_of_the_scorer(n_folds, n_strata):
    rng = np.random.default_rng(0)
    indices, classes = np.arange(48), list("abc")
    labels = rng.integers(3, size=(3, 48))
    scores = rng.integers(6, size=(3, 48, 3)).astype(np.float32) / 8  # With many ties.
    metadata = normalize_metadata(pd.DataFrame({"subject": indices // 8, "label": classes * 16}))
    metadata = metadata.assign(**{"fold": indices % n_folds, STRATUM_COLUMN: indices * n_strata // 48})
    sampling = SamplingDesign(("subject",))
    references = [
        Scorer(
            metadata.assign(
                label=pd.Categorical.from_codes(codes, classes),
                **{f"score_{name}": scores[code, :, index] for code, name in enumerate(classes)},
            ),
            sampling,
            "window",
        )
        for index, codes in enumerate(labels)
    ]
    for metric in METRICS:
        scorer = PermutationScorer.from_metadata(metric, metadata, metadata["fold"].to_numpy(), sampling)
        expected = [reference.compute_metric(metric).value for reference in references]
        assert scorer.score_outputs(labels, scorer.reduce_scores(scores)) == pytest.approx(expected), metric


def test_metric_option_sets_the_headline_and_its_test():
    results = eegfold.run(
        make_windows(5, effect=1.5),
        models="lda,naive-bayes",
        protocols="subject",
        metric="roc_auc",
        settings={"models.headline": "lda", "audit.enabled": False, "explain.importance": False},
        jobs=1,
    )
    predictions = results.predictions.query("model == 'lda'")
    trials = predictions.groupby(["fold", "trial", "label"], observed=True)["score_b"].mean().reset_index()
    expected = np.mean([roc_auc_score(rows["label"], rows["score_b"]) for _, rows in trials.groupby("fold")])
    [test] = results.tests.itertuples()
    assert (results.headline.value, test.observed) == pytest.approx((expected, expected))
    assert (test.metric, test.permutations, test.method) == ("roc_auc", 1000, "fast")
    assert test.null_mean == pytest.approx(0.5, abs=0.02)
    assert "ROC AUC per trial" in results.verdict
    assert results.analyses["model_differences"]["metric"].tolist() == ["roc_auc"]
