"""Classifiers, their specifications and the model registry."""
