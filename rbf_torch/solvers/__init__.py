"""k-means, k-medoids and the solves for β: tensors in, a result out."""

from rbf_torch.solvers._alphas import Alpha, given_alphas
from rbf_torch.solvers._budget import MOST_STEPS, Job, require_memory, systems_that_fit
from rbf_torch.solvers._conjugate import ConjugateGradients
from rbf_torch.solvers._iterative import IterativePath, solve_iteratively
from rbf_torch.solvers._kernel import BorderedSystem, KernelPath
from rbf_torch.solvers._logistic import LogisticRegression
from rbf_torch.solvers._preconditioners import (
    IndefiniteError,
    LowRank,
    Preconditioner,
    Square,
    WithConstant,
    pivoted_cholesky,
)
from rbf_torch.solvers._ridge import NormalEquations, RidgePath, RidgeSolution, Tile, factorize, ridge
from rbf_torch.solvers._saddle import SaddlePoint
from rbf_torch.solvers._stepping import RidgeSystem, Solver
from rbf_torch.solvers.kmeans import Clustering, Medoids, kmeans, kmedoids, quick_centers, random_centers

__all__ = [
    "MOST_STEPS",
    "Alpha",
    "BorderedSystem",
    "Clustering",
    "ConjugateGradients",
    "IndefiniteError",
    "IterativePath",
    "Job",
    "KernelPath",
    "LogisticRegression",
    "LowRank",
    "Medoids",
    "NormalEquations",
    "Preconditioner",
    "RidgePath",
    "RidgeSolution",
    "RidgeSystem",
    "SaddlePoint",
    "Solver",
    "Square",
    "Tile",
    "WithConstant",
    "factorize",
    "given_alphas",
    "kmeans",
    "kmedoids",
    "pivoted_cholesky",
    "quick_centers",
    "random_centers",
    "require_memory",
    "ridge",
    "solve_iteratively",
    "systems_that_fit",
]
