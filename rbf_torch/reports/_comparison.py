"""The files that `rbf-torch compare` writes."""

import contextlib
import statistics
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullLocator, StrMethodFormatter

from rbf_torch.recipe import Outcome
from rbf_torch.reports._formatting import Metric, rounded
from rbf_torch.reports._plots import as_png
from rbf_torch.tables import replace_files

_RUN = ["method", "n_centers", "seed"]
_MARKERS = "osD^v"


class Comparison:
    """Outcomes in the target's own units."""

    FILES = ("results.csv", "curves.csv", "summary.md", "error_vs_time.png", "error_vs_centers.png")

    def __init__(self, outcomes: Sequence[Outcome], metric: Metric) -> None:
        self._error, self._label = metric.error_name.lower().replace(" ", "_"), f"Test {metric.error_name}"
        fields = [*_RUN, "gamma", "alpha", "objective", "seconds"]
        self.results = pd.DataFrame(
            {**{name: getattr(run, name) for name in fields}, self._error: run.error * metric.unit} for run in outcomes
        )
        self.curves = pd.DataFrame(
            {**{name: getattr(run, name) for name in _RUN}, "seconds": seconds, self._error: error * metric.unit}
            for run in outcomes
            for seconds, error in run.curve
        )

    def summary(self) -> list[str]:
        """The lines of a Markdown table of mean ± standard deviation over the seeds."""

        def spread(values: pd.Series) -> str:
            mean = rounded(values.mean(), 4)
            return mean if len(values) == 1 else f"{mean} ± {rounded(statistics.stdev(values), 2)}"

        rows = [["Centres", "Method", self._label, "Training objective", "Seconds"]]
        for (size, method), runs in self.results.groupby(["n_centers", "method"], sort=False):
            scores = [spread(runs[self._error]), spread(runs["objective"])]
            rows.append([str(size), method, *scores, f"{runs['seconds'].mean():.2f}"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]

    def write(self, folder: Path) -> None:
        contents = [
            self.results.to_csv(index=False).encode(),
            self.curves.to_csv(index=False).encode(),
            "\n".join([*self.summary(), ""]).encode(),
            as_png(self._error_against_time()),
            as_png(self._error_against_size()),
        ]
        new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            replace_files({folder / name: content for name, content in zip(self.FILES, contents, strict=True)})
        except BaseException:
            for path in new_folders:
                with contextlib.suppress(OSError):
                    path.rmdir()
            raise

    def _error_against_time(self) -> Figure:
        size = self.curves["n_centers"].max()
        axes = self._axes(f"{size:,} centres, a line for each seed", "Seconds, with k-means")
        for index, (method, runs) in enumerate(self.curves.query("n_centers == @size").groupby("method", sort=False)):
            for _, curve in runs.groupby("seed"):
                # Its curve up to the solve is that of "gradient".
                shown = curve.tail(2) if method == "gradient, then ridge" else curve
                axes.plot(shown["seconds"], shown[self._error], color=f"C{index}", linewidth=1, alpha=0.6)
            ends = runs.groupby("seed").tail(1)
            axes.plot(ends["seconds"], ends[self._error], _MARKERS[index], color=f"C{index}", label=method, mfc="none")
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(_PlainNumbers())
        axes.legend()
        return axes.figure  # type: ignore[return-value]

    def _error_against_size(self) -> Figure:
        axes = self._axes("Mean ± standard deviation over the seeds", "Centres, M")
        for marker, (method, runs) in zip(_MARKERS, self.results.groupby("method", sort=False), strict=True):
            errors = runs.groupby("n_centers")[self._error].agg(["mean", "std"]).fillna(0)
            axes.errorbar(
                errors.index, errors["mean"], errors["std"], marker=marker, mfc="none", capsize=3, label=method
            )
        sizes = self.results["n_centers"].unique()
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.legend()
        return axes.figure  # type: ignore[return-value]

    def _axes(self, title: str, x_label: str) -> Axes:
        axes = Figure(figsize=(7, 4.5), layout="constrained").subplots()
        axes.set(title=title, xlabel=x_label, ylabel=self._label, xscale="log")
        if self.curves[self._error].min() > 0:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(_PlainNumbers())
            axes.yaxis.set_minor_formatter(_PlainNumbers(minor_thresholds=(2, 0.5)))
        axes.grid(alpha=0.3, which="both")
        return axes


class _PlainNumbers(LogFormatter):
    """Labels the ticks that matplotlib would on a logarithmic axis, as 0.2 and not 2e-01."""

    def __call__(self, value: float, position: int | None = None) -> str:
        return super().__call__(value, position) and rounded(value, 6)
