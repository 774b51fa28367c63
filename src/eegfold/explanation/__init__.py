"""Model explanations: permutation importance, forest importance, SHAP values and ERPs."""
