"""Comparison of finished runs: paired differences within a data set, and pooling across data sets."""
