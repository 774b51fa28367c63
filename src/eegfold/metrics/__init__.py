"""Classification metrics with confidence intervals, computed from a predictions table."""
