"""k-means and ridge: tensors in, a result out."""

from rbf_torch.solvers._kmeans import Clustering, kmeans, quick_centers, random_centers
from rbf_torch.solvers._ridge import NormalEquations, RidgePath, require_memory, systems_that_fit

__all__ = [
    "Clustering",
    "NormalEquations",
    "RidgePath",
    "kmeans",
    "quick_centers",
    "random_centers",
    "require_memory",
    "systems_that_fit",
]
