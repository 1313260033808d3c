"""k-means, k-medoids and the solves for β: tensors in, a result out."""

from rbf_torch.solvers._kernel import KernelPath, solve_bordered
from rbf_torch.solvers._kmeans import Clustering, kmeans, quick_centers, random_centers
from rbf_torch.solvers._kmedoids import Medoids, kmedoids
from rbf_torch.solvers._logistic import LogisticRegression
from rbf_torch.solvers._ridge import NormalEquations, RidgePath, require_memory, systems_that_fit

__all__ = [
    "Clustering",
    "KernelPath",
    "LogisticRegression",
    "Medoids",
    "NormalEquations",
    "RidgePath",
    "kmeans",
    "kmedoids",
    "quick_centers",
    "random_centers",
    "require_memory",
    "solve_bordered",
    "systems_that_fit",
]
