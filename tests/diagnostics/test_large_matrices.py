"""The chunked computations and the memory use of the audit."""

import tracemalloc

import numpy as np
import pandas as pd
from scipy.stats import zscore

from eegfold.config.study import Study
from eegfold.containers.split import Split
from eegfold.containers.windows import Windows, normalize_metadata
from eegfold.diagnostics.context import AuditContext
from eegfold.diagnostics.fingerprints import check_fingerprints
from eegfold.diagnostics.leakage import check_duplicates
from eegfold.execution.scheduler import FitScheduler
from eegfold.model_selection.groups import GroupIndex
from eegfold.utils.matrices import make_row_chunks, standardize_groups


def test_chunked_standardization_matches_scipy():
    rng = np.random.default_rng(0)
    values = rng.normal(100, 3, (5000, 300)).astype(np.float32)
    group_codes = rng.integers(4, size=5000)
    assert len(make_row_chunks(*values.shape)) > 2
    standardized = standardize_groups(values.copy(), group_codes)
    for code in range(4):
        in_group = group_codes == code
        np.testing.assert_allclose(standardized[in_group], zscore(values[in_group].astype(float)), atol=1e-4)


def test_duplicate_and_fingerprint_checks_hold_one_copy_of_features():
    indices = np.arange(30_000)
    features = np.random.default_rng(0).standard_normal((len(indices), 200), dtype=np.float32)
    features[-30:] = 2 * features[:30]
    trials = indices // 30
    metadata = normalize_metadata(
        pd.DataFrame({"subject": indices // 3000, "trial": trials, "label": trials % 2})
    )
    context = AuditContext(
        windows=Windows(features, metadata, pd.DataFrame({"band": ["alpha"] * 200})),
        groups=GroupIndex(metadata),
        splits=[Split(indices[:15_000], indices[15_000:])],
        splits_name="this split",
        study=Study(),
        scheduler=FitScheduler(),
    )
    check_duplicates(context)  # Trigger the lazy imports, which also allocate memory.
    tracemalloc.start()
    try:
        _, near_duplicates = check_duplicates(context)
        list(check_fingerprints(context))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert near_duplicates.note == "30 windows"
    assert peak_bytes < 1.8 * features.nbytes
