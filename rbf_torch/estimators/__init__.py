"""scikit-learn's interface over the recipe and the tables."""

from rbf_torch.estimators._estimators import RBFClassifier, RBFRegressor
from rbf_torch.estimators._features import RBFFeatures
from rbf_torch.estimators._svm import from_svm
from rbf_torch.estimators._tables import TableClassifier, TableRegressor

__all__ = ["RBFClassifier", "RBFFeatures", "RBFRegressor", "TableClassifier", "TableRegressor", "from_svm"]
