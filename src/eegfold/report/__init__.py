"""The self-contained HTML report, generated from stored results without refitting."""
