"""The values and pictures of the page that `fit --report` writes. Its words and layout are in page.html.jinja."""

import base64
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from rbf_torch import ops
from rbf_torch.recipe import Fit, Trial
from rbf_torch.reports import _plots
from rbf_torch.reports._formatting import Metric, metric_of, rounded
from rbf_torch.reports._relevance import relevance_of_columns
from rbf_torch.tables import PreparedTable, StringColumn, TableModel, replace_file

_SAMPLE = 2_000  # rows
_MOST_CLASSES = 30
_MOST_COLUMNS = 30
_MOST_CENTERS = 1_024


def write_report(path: Path, model: TableModel, rows: PreparedTable, fit: Fit, trials: Sequence[Trial]) -> None:
    replace_file(path, report_page(model, rows, fit, trials))


def page_of(fits: Sequence[tuple[TableModel, Any]]) -> bytes:
    """From each target's model and its `TableFit`."""
    return b"".join(report_page(model, made.table, made.fit, made.trials) for model, made in fits)


def report_page(model: TableModel, table: PreparedTable, fit: Fit, trials: Sequence[Trial]) -> bytes:
    sample = ops.permutation(len(table.x), table.x.device, ops.seeded(0))[:_SAMPLE]
    x, y = table.x[sample], table.y[sample]
    target, metric, labels = model.target, metric_of(model.target), getattr(model.target, "labels", [])
    relevance = relevance_of_columns(model, x)[:_MOST_COLUMNS]
    confusion = residuals = None
    if (held_out := fit.held_out_outputs) is not None:
        outputs, targets = held_out.values.cpu().double(), held_out.y.cpu().double()
        if labels:
            confusion = _Confusion.of(target.task.predict(targets), target.task.predict(outputs), labels)
        else:
            residuals = _plots.residuals(target.decode(outputs.numpy()), target.decode(targets.numpy()))
    page = _template(metric).render(
        target=target,
        labels=labels,
        metric=metric,
        method=fit.method,
        shares=fit.shares,
        n_columns=len(table.features),
        n_rows=len(table.x),
        all_rows=table.all_rows,
        n_centers=model.network.layer.n_centers,
        left_out=table.left_out,
        held_out=fit.held_out and fit.held_out.in_units(metric.unit),
        curves=_plots.validation_curves(fit.scores, metric) if fit.scores else None,
        trials=trials,
        confusion=confusion,
        residuals=residuals,
        center_map=_center_map(model, x, y, bool(labels)),
        legend=zip(labels[:_MOST_CLASSES], itertools.cycle(_plots.CLASS_COLORS)),
        relevance=relevance,
        prototypes=model.centers(_MOST_CENTERS)[[target.name, *relevance.index]],
    )
    return page.encode()


def _template(metric: Metric) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rbf_torch", "reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        base64_png=lambda figure: base64.b64encode(_plots.as_png(figure)).decode(),
        commas="{:,}".format,
        rounded=rounded,
        score=lambda value: metric.text(value, rounded),
    )
    return environment.get_template("page.html.jinja")


@dataclass(frozen=True)
class _Confusion:
    """Of the classes with the most mistakes. Rows are the actual class, and columns the predicted one."""

    labels: list[str]
    counts: np.ndarray
    shares: np.ndarray  # of the actual class's rows

    @classmethod
    def of(cls, actual: Tensor, predicted: Tensor, labels: list[str]) -> "_Confusion":
        counts = np.zeros((len(labels),) * 2, dtype=int)
        np.add.at(counts, (actual.numpy(), predicted.numpy()), 1)
        mistakes = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
        classes = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
        shown, totals = counts[np.ix_(classes, classes)], counts[classes].sum(1, keepdims=True)
        return cls([labels[index] for index in classes], shown, shown / totals.clip(min=1))


@torch.no_grad()
def _center_map(model: TableModel, x: Tensor, y: Tensor, by_class: bool) -> Figure:
    centers = model.encoded_centers()[:_MOST_CENTERS]
    # Strings have no coordinates but their similarities to the centres.
    coordinates = model.network.layer if isinstance(model.features[0], StringColumn) else model.warped
    rows_at, centers_at = coordinates(x).cpu().double(), coordinates(centers).cpu().double()
    if by_class:
        of_rows, of_centers = y.numpy(), model.model.classes(centers).numpy()
    else:
        of_rows, of_centers = (model.target.decode(values.numpy()) for values in (y[:, None], model.outputs(centers)))
    return _plots.center_map(rows_at, centers_at, of_rows, of_centers, by_class)
