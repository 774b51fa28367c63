"""Probability calibration, prediction sets and personalisation, all fitted on out-of-fold scores."""
