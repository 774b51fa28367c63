"""The events that were found, matched, dropped and used."""

import pandas as pd

from eegfold.containers.event_counts import (
    DROP_REASON_NAMES,
    EventCounts,
    condense_event_counts,
    sum_event_counts,
)
from eegfold.report.blocks import Block, ReportSection, ReportTable
from eegfold.results.results import Results

TITLE = "Events"


def build_section(results: Results) -> ReportSection | None:
    """Build one table per task, or return None if the source had no events or the run did not count them."""
    blocks: list[Block] = []
    for task in results.record.tasks:
        if task.events:
            suffix = f" of task {task.name}" if len(results.record.tasks) > 1 else ""
            caption = (
                f"Events{suffix}. Each event that was found is either used or dropped for one reason. "
                "Matched events are those that the settings select as trials. A whole recording or a run of "
                "one label counts as one event."
            )
            rows = [*condense_event_counts(task.events), sum_event_counts(task.events, "Total")]
            table = ReportTable(
                _tabulate_counts(rows),
                caption,
                name=f"events{suffix}",
                csv_frame=_tabulate_counts(task.events),
                n_footer_rows=1,
            )
            blocks.append(table)
    return ReportSection(TITLE, blocks) if blocks else None


def _tabulate_counts(rows: list[EventCounts]) -> pd.DataFrame:
    """Make a table with one column for each reason that occurs."""
    reasons = [reason for reason in DROP_REASON_NAMES if any(reason in row.dropped for row in rows)]
    return pd.DataFrame(
        {
            "Class or event": row.name,
            "Found": row.found,
            "Matched": row.matched,
            **{f"Dropped: {DROP_REASON_NAMES[reason]}": row.dropped.get(reason, 0) for reason in reasons},
            "Used": row.used,
        }
        for row in rows
    )
