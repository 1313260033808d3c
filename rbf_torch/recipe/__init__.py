"""From tensors and a few settings to the best network."""

from rbf_torch.recipe._compare import Outcome, compare
from rbf_torch.recipe._copies import Copies
from rbf_torch.recipe._fit import Fit, Interrupted, fit
from rbf_torch.recipe._further import train_further, with_outputs
from rbf_torch.recipe._held_out import HeldOut
from rbf_torch.recipe._plans import Plan
from rbf_torch.recipe._search import Trial
from rbf_torch.recipe._settings import Settings
from rbf_torch.recipe._streamed import can_stream, finish_on_all

__all__ = [
    "Copies",
    "Fit",
    "HeldOut",
    "Interrupted",
    "Outcome",
    "Plan",
    "Settings",
    "Trial",
    "can_stream",
    "compare",
    "finish_on_all",
    "fit",
    "train_further",
    "with_outputs",
]
