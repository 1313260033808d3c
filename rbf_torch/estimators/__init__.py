"""scikit-learn's interface over the recipe."""

from rbf_torch.estimators._estimators import RBFClassifier, RBFRegressor
from rbf_torch.estimators._features import RBFFeatures
from rbf_torch.estimators._svm import from_svm

__all__ = ["RBFClassifier", "RBFFeatures", "RBFRegressor", "from_svm"]
