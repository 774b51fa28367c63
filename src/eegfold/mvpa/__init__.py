"""Multivariate pattern analysis: time-resolved decoding, temporal generalisation and the searchlight."""
