"""Networks joined with solvers: the closed-form head, and the choice of M, γ and λ."""

from rbf_torch.fitting._candidates import Score
from rbf_torch.fitting._refine import Refinement, refine
from rbf_torch.fitting._ridge import RidgeFit, cross_validated_alpha, fit_ridge
from rbf_torch.fitting._rows import Rows
from rbf_torch.fitting._select import MOST_CENTERS, Selection, fit_network, select, starting_centers

__all__ = [
    "MOST_CENTERS",
    "Refinement",
    "RidgeFit",
    "Rows",
    "Score",
    "Selection",
    "cross_validated_alpha",
    "fit_network",
    "fit_ridge",
    "refine",
    "select",
    "starting_centers",
]
