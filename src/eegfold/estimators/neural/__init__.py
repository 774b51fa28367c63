"""Neural classifiers in PyTorch, which is imported only to fit or to predict."""
