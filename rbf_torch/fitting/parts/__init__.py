"""How each part of a blend is fitted, each with a held-out prediction for every row, and how they are joined."""

from rbf_torch.fitting.parts._blend import Blend, blend, joined, widened
from rbf_torch.fitting.parts._full import fit_full_part
from rbf_torch.fitting.parts._grown import fit_grown
from rbf_torch.fitting.parts._linear import fit_linear
from rbf_torch.fitting.parts._members import fit_members
from rbf_torch.fitting.parts._problem import MOST_SCORED_ROWS, Pace, Part, Problem
from rbf_torch.fitting.parts._smooth import fit_smooth

__all__ = [
    "MOST_SCORED_ROWS",
    "Blend",
    "Pace",
    "Part",
    "Problem",
    "blend",
    "fit_full_part",
    "fit_grown",
    "fit_linear",
    "fit_members",
    "fit_smooth",
    "joined",
    "widened",
]
