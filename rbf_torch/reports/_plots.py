"""The report's pictures. None holds a user's text, which the page shows itself, in any script."""

import io
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from torch import Tensor

from rbf_torch.fitting import Score
from rbf_torch.reports._formatting import Metric, rounded

_PAIRS = [to_hex(colormaps["tab20"](index)) for index in range(20)]
CLASS_COLORS = _PAIRS[::2] + _PAIRS[1::2]
_MOST_POINTS = 3_000


def as_png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()


def validation_curves(scores: Sequence[Score], metric: Metric) -> Figure:
    """The best error at each M, at each γ for the best M, and at each λ for the best of both."""
    label, shown = f"Validation {metric.axis_label}", metric.on_axis
    figure, best = Figure(figsize=(9, 3), layout="constrained"), min(scores, key=attrgetter("rank"))
    names = {"n_centers": "Centres, M", "gamma": "Width, γ", "alpha": "Penalty, λ"}
    for axes, (field, name) in zip(figure.subplots(1, 3), names.items(), strict=True):
        value = attrgetter(field)
        errors = {value(score): shown(score.error) for score in sorted(scores, key=attrgetter("rank"), reverse=True)}
        axes.plot(*zip(*sorted(errors.items()), strict=True), marker=".")
        axes.plot(value(best), shown(best.error), "o", color="C3", mfc="none", markersize=10)
        axes.set(xlabel=name, ylabel=label if field == "n_centers" else None, xscale="log" if min(errors) else "linear")
        axes.xaxis.set_minor_locator(NullLocator())
        if field != "alpha":
            ticks = _spaced_ticks(sorted(errors))
            axes.set_xticks(ticks, [rounded(tick, 2 if field == "gamma" else 9) for tick in ticks])
        elif max(errors.values()) > 3 * shown(best.error) > 0:  # the ends of the path would flatten its middle
            axes.set_ylim(0.9 * shown(best.error), 3 * shown(best.error))
        axes.grid(alpha=0.3)
        scores = [score for score in scores if value(score) == value(best)]
    return figure


def _spaced_ticks(values: list[float]) -> list[float]:
    """Those whose labels have room on a logarithmic axis."""
    ticks = values[:1]
    for value in values[1:]:
        if values[0] == 0 or value / ticks[-1] >= (values[-1] / values[0]) ** 0.24:
            ticks.append(value)
    return ticks


def residuals(predicted: np.ndarray, actual: np.ndarray) -> Figure:
    figure, errors = Figure(figsize=(9, 3.4), layout="constrained"), actual - predicted
    against, histogram = figure.subplots(1, 2, sharey=True, width_ratios=[3, 1])
    against.scatter(predicted[:_MOST_POINTS], errors[:_MOST_POINTS], s=8, alpha=0.5, linewidths=0)
    against.axhline(0, color="black", linewidth=0.8)
    against.set(xlabel="Predicted", ylabel="Actual − predicted")
    histogram.hist(errors, bins=min(60, 5 + len(errors) // 8), orientation="horizontal")
    histogram.set(xlabel="Rows")
    return figure


def center_map(rows: Tensor, centers: Tensor, of_rows: np.ndarray, of_centers: np.ndarray, by_class: bool) -> Figure:
    """Rows and centres along the rows' two principal directions, coloured by values or class numbers."""
    origin = rows.mean(0)
    directions = torch.linalg.svd(rows - origin, full_matrices=False).Vh[:2].mT
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    axes, has_plane = figure.subplots(), directions.shape[1] == 2
    low, high = np.quantile(of_rows, [0.02, 0.98])
    styles: list[dict[str, Any]] = [
        {"s": 9, "alpha": 0.35, "linewidths": 0, "label": "Row"},
        {
            "s": 34 if len(centers) < 300 else 16,
            "marker": "D",
            "edgecolors": "black",
            "linewidths": 0.6,
            "label": "Centre",
        },
    ]
    for points, targets, style in zip((rows, centers), (of_rows, of_centers), styles, strict=True):
        places, targets = ((points[:_MOST_POINTS] - origin) @ directions).numpy(), targets[:_MOST_POINTS]
        colors: dict[str, Any] = (
            {"c": [CLASS_COLORS[target % len(CLASS_COLORS)] for target in targets]}
            if by_class
            else {"c": targets, "vmin": low, "vmax": high}
        )
        drawn = axes.scatter(places[:, 0], places[:, 1] if has_plane else targets, **colors, **style)
    if not by_class:
        figure.colorbar(drawn, label="Target")
    axes.set(xlabel="First principal direction", ylabel="Second principal direction" if has_plane else "Target")
    for handle in axes.legend(loc="upper right").legend_handles:
        handle.set(array=None, facecolor="grey")  # type: ignore[union-attr]
    return figure
