"""The findings of a run, in order of severity."""

from eegfold.containers.findings import Severity
from eegfold.report.blocks import Block, Collapsible, Paragraph, ReportSection
from eegfold.results.results import Results
from eegfold.utils.text import format_count

TITLE = "Findings"

_MAX_VISIBLE_WARNINGS = 8


def build_section(results: Results) -> ReportSection:
    """Build the list of findings. Notes, and warnings beyond the first few, are collapsed."""
    warnings = [Paragraph(message, "warning") for message in _get_messages(results, "warning")]
    if failures := results.record.failures:
        message = f"{format_count(len(failures), 'evaluation')} failed; see the Failures section."
        warnings.insert(0, Paragraph(message, "warning"))

    blocks: list[Block] = [Paragraph(message, "serious") for message in _get_messages(results, "serious")]
    blocks += warnings[:_MAX_VISIBLE_WARNINGS]
    if hidden_warnings := warnings[_MAX_VISIBLE_WARNINGS:]:
        blocks.append(Collapsible(format_count(len(hidden_warnings), "more warning"), hidden_warnings))
    if not blocks:
        blocks.append(Paragraph("The run raised no warnings."))
    if notes := [Paragraph(message) for message in _get_messages(results, "info")]:
        blocks.append(Collapsible(format_count(len(notes), "note"), notes))
    return ReportSection(TITLE, blocks)


def _get_messages(results: Results, severity: Severity) -> list[str]:
    """Get the messages of the findings with this ``severity``."""
    return [finding.message for finding in results.findings if finding.severity == severity]
