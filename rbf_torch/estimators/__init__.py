"""scikit-learn's interface over the recipe."""

from rbf_torch.estimators._estimators import RBFClassifier, RBFRegressor
from rbf_torch.estimators._svm import from_svm

__all__ = ["RBFClassifier", "RBFRegressor", "from_svm"]
