"""k-means, k-medoids and the solves for β: tensors in, a result out."""

from rbf_torch.solvers._kernel import KernelPath, solve_bordered
from rbf_torch.solvers._kmeans import Clustering, kmeans, quick_centers, random_centers
from rbf_torch.solvers._kmedoids import Medoids, kmedoids
from rbf_torch.solvers._logistic import LogisticRegression
from rbf_torch.solvers._ranks import failing_together, from_first_rank, rank_in, require_same
from rbf_torch.solvers._ridge import NormalEquations, RidgePath, require_memory, systems_that_fit
from rbf_torch.solvers._sample import draw_sample, sample_size
from rbf_torch.solvers._source import RowSource

__all__ = [
    "Clustering",
    "KernelPath",
    "LogisticRegression",
    "Medoids",
    "NormalEquations",
    "RidgePath",
    "RowSource",
    "draw_sample",
    "failing_together",
    "from_first_rank",
    "kmeans",
    "kmedoids",
    "quick_centers",
    "random_centers",
    "rank_in",
    "require_memory",
    "require_same",
    "sample_size",
    "solve_bordered",
    "systems_that_fit",
]
