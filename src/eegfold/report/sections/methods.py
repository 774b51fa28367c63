"""The methods text, for use in a paper."""

from eegfold.report.blocks import Paragraph, ReportSection
from eegfold.report.methods.text import build_methods_text
from eegfold.results.results import Results

TITLE = "Methods"


def build_section(results: Results) -> ReportSection:
    """Build the methods text of ``results`` with its references."""
    note = "Generated from the record of this run. Add the participants, the acquisition and the data source."
    return ReportSection(TITLE, [Paragraph(note, "note"), build_methods_text(results)])
