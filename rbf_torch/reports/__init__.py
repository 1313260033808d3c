"""Results as tables and plots."""

from rbf_torch.reports._comparison import Comparison

__all__ = ["Comparison"]
