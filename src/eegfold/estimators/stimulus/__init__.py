"""Classifiers that use the subject, trial and stimulus of each training window."""
