"""Cleaning and feature extraction of all recordings, with the cache and worker processes."""
