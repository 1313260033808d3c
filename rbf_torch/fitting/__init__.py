"""Networks joined with solvers: the closed-form head, and the choice of M, γ and λ."""

from rbf_torch.fitting._candidates import Score
from rbf_torch.fitting._ridge import RidgeFit, fit_ridge
from rbf_torch.fitting._rows import Rows
from rbf_torch.fitting._select import MOST_CENTERS, Selection, fit_network, select

__all__ = ["MOST_CENTERS", "RidgeFit", "Rows", "Score", "Selection", "fit_network", "fit_ridge", "select"]
