"""An RBF support vector classifier that reaches libsvm's solution with matrix products."""
