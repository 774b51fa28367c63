"""The feature sets, their settings and their computation."""
