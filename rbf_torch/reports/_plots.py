"""The report's pictures. Each is drawn on given axes, so that it can stand alone or beside others."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from sklearn import metrics

from rbf_torch.errors import InputError, printable
from rbf_torch.reports._effects import Effect, Effects
from rbf_torch.reports._formatting import rounded
from rbf_torch.reports._importance import Importance
from rbf_torch.reports._predictions import Predictions, leading_classes

Panel = Callable[[Axes], None]

# Okabe and Ito's, with grey for their yellow.
_COLORS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#888888"
_GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 0.9, "linestyle": "--", "zorder": 1}
_OVER_POINTS: dict[str, Any] = {**_GUIDE, "color": "black", "zorder": 2}
_SIZE, _PANELS_IN_A_ROW = (4.0, 3.3), 3  # inches, which fill a phone's width
_MOST_POINTS, _MOST_BARS, _BINS = 3_000, 20, 10


class _ShownFigure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows plain figures only once pyplot has been used."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def figure_of(*panels: Panel, size: tuple[float, float] = _SIZE) -> Figure:
    n_columns, n_rows = min(len(panels), _PANELS_IN_A_ROW), math.ceil(len(panels) / _PANELS_IN_A_ROW)
    figure = _ShownFigure(figsize=(size[0] * n_columns, size[1] * n_rows), layout="constrained")
    for number, draw in enumerate(panels, 1):
        axes = figure.add_subplot(n_rows, n_columns, number)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(alpha=0.25)
        draw(axes)
    for text in figure.findobj(Text):  # a user's $ signs start no formula
        text.set(parse_math=False, usetex=False)
    return figure


def as_svg(figure: Figure) -> bytes:
    """Its text stays text, which a browser can show in scripts that matplotlib's own font lacks."""
    image, metadata = io.BytesIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rbf-torch"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(image, format="svg", dpi=160, metadata=metadata)
    return image.getvalue()


def importance(found: Importance) -> Figure:
    table = found.table[:_MOST_BARS]

    def draw(axes: Axes) -> None:
        axes.barh(range(len(table)), table["importance"], xerr=table["std"], color=_COLORS[0], ecolor="0.2")
        _name_rows(axes, table.index, 32)
        axes.set_xlabel(f"{found.measure.worsening} when shuffled")
        _plain_numbers(axes.xaxis)

    return figure_of(draw, size=(6.0, 1.0 + 0.26 * len(table)))


def effects(of: Effects, names: Sequence[str]) -> dict[str, Panel]:
    """Under their names. They share one scale, so that a column of little effect looks flat."""
    found = [*of.of(names)]
    means = [mean for one in found for lines in (one.means, one.at_gap) if lines is not None for mean in lines.flat]
    return {one.name: partial(_effect, of=of, one=one, reach=[min(means), max(means)]) for one in found}


def _effect(axes: Axes, of: Effects, one: Effect, reach: list[float]) -> None:
    labels, name = [getattr(of.target, "labels", [])[k] for k in of.classes], _short(of.target.name)
    quantity = f"Predicted {name}" if not labels else "Probability" + f" of {_short(labels[0])}" * (len(labels) == 1)
    lines, colors = [], _COLORS[: one.means.shape[1]]
    if one.values.dtype == object:
        for means, color in zip(one.means.T, colors, strict=True):
            lines += axes.plot(means, range(len(means)), "o", color=color)
        axes.update_datalim(np.column_stack([reach, reach]), updatey=False)
        _name_rows(axes, one.values, 16)
        axes.set(xlabel=quantity, ylabel=_short(one.name, 34))
        _plain_numbers(axes.xaxis)
    else:
        for means, color in zip(one.means.T, colors, strict=True):
            lines += axes.plot(one.values, means, color=color, marker="." if len(means) <= 12 else None)
        axes.update_datalim(np.column_stack([reach, reach]), updatex=False)
        axes.set(xlabel=_short(one.name, 40), ylabel=quantity)
        _mark_column(axes, one, colors)
    axes.autoscale_view()
    if len(labels) > 1:
        _legend(axes, lines, [*map(_short, labels)])


def _mark_column(axes: Axes, one: Effect, colors: Sequence[str]) -> None:
    """Where its rows lie, and what an empty cell gives."""
    _plain_numbers(axes.yaxis)
    if one.values.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        _plain_numbers(axes.xaxis, integer=not (one.values % 1).any())
    if one.deciles is not None:
        axes.plot(one.deciles, np.zeros(9), "|", color="0.2", markersize=12, transform=axes.get_xaxis_transform())
    if one.at_gap is not None:
        for mean, color in zip(one.at_gap, colors, strict=True):
            axes.axhline(mean, color=color, linewidth=1, linestyle=":")
        axes.set_title("Dotted: an empty cell", loc="right", fontsize="small")


def roc(axes: Axes, made: Predictions) -> None:
    def curve(is_actual: np.ndarray, shares: np.ndarray, is_predicted: np.ndarray) -> tuple[Any, ...]:
        x, y, _ = metrics.roc_curve(is_actual, shares, sample_weight=made.weights)
        point = (made.mean(is_predicted & rows) / made.mean(rows) for rows in (~is_actual, is_actual))
        return x, y, point, f"AUROC {metrics.auc(x, y):.3f}"

    axes.plot([0, 1], [0, 1], **_GUIDE)
    _curves(axes, made, curve, "default")
    axes.set(xlabel="False positive rate", ylabel="True positive rate")


def precision_recall(axes: Axes, made: Predictions) -> None:
    def curve(is_actual: np.ndarray, shares: np.ndarray, is_predicted: np.ndarray) -> tuple[Any, ...]:
        y, x, _ = metrics.precision_recall_curve(is_actual, shares, sample_weight=made.weights)
        area = metrics.average_precision_score(is_actual, shares, sample_weight=made.weights)
        hits = made.mean(is_actual & is_predicted)
        return x, y, (hits / (made.mean(rows) or np.nan) for rows in (is_actual, is_predicted)), f"AP {area:.3f}"

    if len(made.labels) == 2:
        axes.axhline(made.mean(made.actual == 1), **_GUIDE)
    _curves(axes, made, curve, "steps-post")
    axes.set(xlabel="Recall", ylabel="Precision")


def _curves(axes: Axes, made: Predictions, curve: Callable[..., tuple[Any, ...]], style: str) -> None:
    """For each leading class against the rest, with a dot where the model's own decisions lie."""
    if np.ptp(made.actual) == 0:
        raise InputError("These rows all have the same class, so there is no curve to draw. Add rows of another.")
    lines, names = [], []
    for number, color in zip(leading_classes(made, len(made.labels)), _COLORS, strict=False):
        x, y, point, area = curve(made.actual == number, made.shares[:, number], made.predicted == number)
        lines += axes.plot(x, y, color=color, drawstyle=style, label=made.labels[number])
        axes.plot(*point, "o", color=color, markeredgecolor="white", markersize=8, zorder=3, clip_on=False)
        names.append(f"{_short(made.labels[number], 14)}: {area}")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    _legend(axes, lines, names)


def calibration(axes: Axes, made: Predictions) -> None:
    """Of the last of two classes, or else of each row's likeliest. The bars are Wilson's 95% intervals."""
    is_binary = len(made.labels) == 2
    shares = made.shares[:, 1] if is_binary else made.shares.max(1)
    is_so = made.actual == (1 if is_binary else made.shares.argmax(1))
    bins = np.unique((shares * _BINS).astype(int).clip(max=_BINS - 1), return_inverse=True)[1]
    totals = np.bincount(bins, made.weights)
    said, seen = (np.bincount(bins, made.weights * values) / totals for values in (shares, is_so))
    slack = 1.96**2 * np.bincount(bins, made.weights**2) / totals**2
    middle, half = seen + slack / 2, np.sqrt(slack * (seen * (1 - seen)).clip(0) + slack**2 / 4)
    axes.plot(said, seen, "o-", color=_COLORS[0], markersize=5)
    axes.vlines(said, (middle - half) / (1 + slack), (middle + half) / (1 + slack), _COLORS[0], alpha=0.4)
    axes.plot([0, 1], [0, 1], **_GUIDE)
    name = _short(made.labels[1]) if is_binary else "the likeliest class"
    axes.set(xlabel=f"Probability of {name}", ylabel="Share that were so", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def actual_against_predicted(axes: Axes, made: Predictions) -> None:
    _scatter(axes, made, made.actual)
    axes.plot(*[[made.predicted.min(), made.predicted.max()]] * 2, **_OVER_POINTS)
    axes.set_ylabel(f"Actual {_short(made.target.name)}")


def residuals(axes: Axes, made: Predictions) -> None:
    errors, name, none = _residuals(made)
    _scatter(axes, made, errors)
    axes.axhline(none, **_OVER_POINTS)
    axes.set_ylabel(name)


def residual_histogram(axes: Axes, made: Predictions) -> None:
    (errors, name, none), is_log = _residuals(made), made.loss == "log"
    edges = np.histogram_bin_edges(np.log(errors) if is_log else errors, min(50, 5 + len(errors) // 10))
    axes.hist(errors, (np.exp(edges) if is_log else edges).tolist(), weights=made.weights, color=_COLORS[0])
    axes.axvline(none, **_OVER_POINTS)
    axes.set(xlabel=name, ylabel="Weight of rows" if np.ptp(made.weights) else "Rows")
    axes.set_xscale("log" if is_log else "linear")
    _plain_numbers(axes.xaxis)


def _residuals(made: Predictions) -> tuple[np.ndarray, str, float]:
    """With their name, and their value where there is no error."""
    if made.loss == "log":
        return made.actual / made.predicted, "Actual ÷ predicted", 1
    return made.actual - made.predicted, "Actual − predicted", 0


def _scatter(axes: Axes, made: Predictions, y: np.ndarray) -> None:
    """A sample of the rows and the worst of all. A point's area is its weight."""
    rows = np.union1d(np.random.default_rng(0).permutation(len(y))[:_MOST_POINTS], made.worst(10))
    sizes, alpha = (12 * made.weights[rows] / made.weights.mean()).clip(1, 150), 0.6 if len(rows) < 500 else 0.3
    axes.scatter(made.predicted[rows], y[rows], sizes, _COLORS[0], alpha=alpha, linewidths=0, rasterized=True)
    scale = "log" if made.loss == "log" else "linear"
    axes.set(xlabel=f"Predicted {_short(made.target.name)}", xscale=scale, yscale=scale)
    _plain_numbers(axes.xaxis)
    _plain_numbers(axes.yaxis)


def _plain_numbers(axis: Any, *, integer: bool = False) -> None:
    """Few ticks, each of which can be read without an offset or a power."""
    if axis.get_scale() == "log":
        axis.axes.autoscale_view()
        low, high = axis.get_view_interval()
        steps = (1.0,) if high > 200 * low else (1.0, 3.0) if high > 20 * low else (1.0, 2.0, 5.0)
        axis.set_major_locator(LogLocator(subs=steps) if high > 5 * low else MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_minor_formatter(NullFormatter())
    else:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=integer))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value)))


def _tick(value: float) -> str:
    if 1e6 <= abs(value) < 1e12:
        return f"{_tick(value / 1e6)}M"
    has_commas = 1e4 <= abs(value) < 1e6  # which a year has not
    return (rounded(value, 9) if has_commas else f"{value:z.9g}").replace("-", "−")


def _name_rows(axes: Axes, names: Any, longest: int) -> None:
    axes.set_yticks(range(len(names)), [_short(name, longest) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)


def _legend(axes: Axes, lines: Sequence[Any], names: Sequence[str]) -> None:
    """The names are set afterwards, since matplotlib hides one that starts with _."""
    legend = axes.legend(lines, ["-"] * len(lines), fontsize="small", handlelength=1, labelspacing=0.25, loc="best")
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def _short(text: str, longest: int = 22) -> str:
    """Names often differ only at an end, so the middle goes."""
    text = printable(text)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[len(text) - (longest - 1) // 2 :]}"
