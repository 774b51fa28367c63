"""Cross-validation protocols: their splits, their leakage checks, and hyperparameter tuning."""
