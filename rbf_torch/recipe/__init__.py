"""From tensors and a few settings to the best network."""

from rbf_torch.recipe._closed_form import Fit, Settings, fit
from rbf_torch.recipe._held_out import HeldOut

__all__ = ["Fit", "HeldOut", "Settings", "fit"]
