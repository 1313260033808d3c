"""Results as tables, plots and pages."""

from typing import TYPE_CHECKING

import lazy_loader

from rbf_torch.reports._compare import compare
from rbf_torch.reports._formatting import Metric, amount, metric_of

# matplotlib is slow to load, and printing a score needs none of it.
if TYPE_CHECKING:
    from rbf_torch.reports._comparison import Comparison
    from rbf_torch.reports._page import report_page, write_report
else:
    __getattr__, _, _ = lazy_loader.attach(
        __name__, submod_attrs={"_comparison": ["Comparison"], "_page": ["report_page", "write_report"]}
    )

__all__ = ["Comparison", "Metric", "amount", "compare", "metric_of", "report_page", "write_report"]
