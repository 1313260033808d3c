"""From tensors and a few settings to the best `Model`."""

from rbf_torch.recipe._compare import compare
from rbf_torch.recipe._convergence import Convergence
from rbf_torch.recipe._fine_tuning import fine_tune, train_further, with_outputs
from rbf_torch.recipe._fit import fit
from rbf_torch.recipe._held_out import HeldOut
from rbf_torch.recipe._plans import Plan
from rbf_torch.recipe._race import Outcome
from rbf_torch.recipe._result import Copies, Fit, Interrupted
from rbf_torch.recipe._scheme import Scheme as Scheme
from rbf_torch.recipe._scheme import blocks_of as blocks_of
from rbf_torch.recipe._search import Trial
from rbf_torch.recipe._settings import Settings
from rbf_torch.recipe._streamed import can_stream, finish_on_all

__all__ = [
    "Convergence",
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
    "fine_tune",
    "finish_on_all",
    "fit",
    "train_further",
    "with_outputs",
]
