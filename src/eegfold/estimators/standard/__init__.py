"""The standard pipelines of motor imagery and SSVEP."""
