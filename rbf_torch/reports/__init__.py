"""Results as tables, plots and pages."""

from rbf_torch.reports._comparison import Comparison
from rbf_torch.reports._page import report_page, write_report

__all__ = ["Comparison", "report_page", "write_report"]
