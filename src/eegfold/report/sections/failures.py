"""The evaluations and analyses that failed."""

import pandas as pd

from eegfold.report.blocks import ReportSection, ReportTable
from eegfold.results.results import Results

TITLE = "Failures"


def build_section(results: Results) -> ReportSection | None:
    """Build a table with one row per task, model and error, or return None if nothing failed."""
    if not results.record.failures:
        return None
    failures = pd.DataFrame([failure.model_dump() for failure in results.record.failures])
    protocols_by_error = failures.groupby(["task", "model", "error"], sort=False)["protocol"]
    frame = protocols_by_error.agg(lambda protocols: ", ".join(protocols.unique())).reset_index()
    frame = frame[["task", "model", "protocol", "error"]].rename(columns=str.capitalize)
    caption = "Failed evaluations. The other results on this page are unaffected."
    return ReportSection(TITLE, [ReportTable(frame, caption)])
