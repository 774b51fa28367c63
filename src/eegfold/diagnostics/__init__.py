"""The audit: checks for duplicates, leakage, fingerprints, confounds and artifacts."""
