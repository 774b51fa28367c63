"""Planning a run, and cross-validating every model under every protocol."""
