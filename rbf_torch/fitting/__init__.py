"""Networks joined with solvers: heads, models of all the rows, the choice of M, γ and λ, and what to trust."""

from rbf_torch.fitting._calibration import Calibration, calibrate
from rbf_torch.fitting._candidates import Score
from rbf_torch.fitting._contributions import largest_contributions
from rbf_torch.fitting._intervals import Intervals
from rbf_torch.fitting._logistic import LogisticFit, fit_logistic, logistic_head
from rbf_torch.fitting._novelty import Novelty
from rbf_torch.fitting._options import require_ridge_memory
from rbf_torch.fitting._refine import Refinement, refine
from rbf_torch.fitting._ridge import RidgeFit, fit_ridge, left_out_outputs
from rbf_torch.fitting._row_models import interpolant, interpolate, nearest_neighbors, neighbor_gamma, uniform_vote
from rbf_torch.fitting._select import MOST_CENTERS, Selection, fit_network, select, solved_network
from rbf_torch.fitting._units import Units

__all__ = [
    "MOST_CENTERS",
    "Calibration",
    "Intervals",
    "LogisticFit",
    "Novelty",
    "Refinement",
    "RidgeFit",
    "Score",
    "Selection",
    "Units",
    "calibrate",
    "fit_logistic",
    "fit_network",
    "fit_ridge",
    "interpolant",
    "interpolate",
    "largest_contributions",
    "left_out_outputs",
    "logistic_head",
    "nearest_neighbors",
    "neighbor_gamma",
    "refine",
    "require_ridge_memory",
    "select",
    "solved_network",
    "uniform_vote",
]
