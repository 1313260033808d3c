"""Results as tables, plots and pages."""

from typing import TYPE_CHECKING

import lazy_loader

from rbf_torch.reports._compare import compare
from rbf_torch.reports._formatting import (
    METRIC_NAMES,
    Metric,
    amount,
    confusion_lines,
    metric_of,
    score_lines,
    score_text,
)

# matplotlib is slow to load, and printing a score needs none of it.
if TYPE_CHECKING:
    from rbf_torch.reports._comparison import Comparison
    from rbf_torch.reports._explain import (
        permutation_importance,
        plot_calibration,
        plot_effects,
        plot_importance,
        plot_precision_recall,
        plot_residuals,
        plot_roc,
        prototypes,
    )
    from rbf_torch.reports._html import summary_html
    from rbf_torch.reports._page import page_of, report_page, write_report
else:
    __getattr__, _, _ = lazy_loader.attach(
        __name__,
        submod_attrs={
            "_comparison": ["Comparison"],
            "_explain": [
                "permutation_importance",
                "plot_calibration",
                "plot_effects",
                "plot_importance",
                "plot_precision_recall",
                "plot_residuals",
                "plot_roc",
                "prototypes",
            ],
            "_html": ["summary_html"],
            "_page": ["page_of", "report_page", "write_report"],
        },
    )

__all__ = [
    "METRIC_NAMES",
    "Comparison",
    "Metric",
    "amount",
    "compare",
    "confusion_lines",
    "metric_of",
    "page_of",
    "permutation_importance",
    "plot_calibration",
    "plot_effects",
    "plot_importance",
    "plot_precision_recall",
    "plot_residuals",
    "plot_roc",
    "prototypes",
    "report_page",
    "score_lines",
    "score_text",
    "summary_html",
    "write_report",
]
