"""Permutation tests, feature-wise t-tests, model comparison and hyperparameter sensitivity."""
