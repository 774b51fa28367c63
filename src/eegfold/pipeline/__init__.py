"""Fitting a model on training windows, and scoring new windows with it."""
