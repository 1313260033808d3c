"""A model like the saved one, and rows that it has not seen. The saved one may know its own rows by heart."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from rbf_torch import ops, recipe
from rbf_torch.data import Rows
from rbf_torch.errors import InputError, collected_warnings
from rbf_torch.reports._examples import Examples
from rbf_torch.tables import PreparedTable, TableFit, TableModel

_FEWEST_ROWS, _MOST_ROWS = 5, 5_000  # to leave out
_LEAST_SHARE_OF_TIME = 0.25


@dataclass(frozen=True)
class SecondFit:
    model: TableModel
    unseen: Examples
    n_rows: int  # that it was fitted to
    time_limit: float | None

    @classmethod
    def of(cls, model: TableModel, made: TableFit) -> Self:
        table, settings = made.table, made.options.settings()
        if (limit := settings.time_limit) is not None:
            left = limit - model.summary.get("seconds", 0)
            settings = replace(settings, time_limit=max(left, _LEAST_SHARE_OF_TIME * limit))
        if made.fit.shares:  # with fewer rows, "auto" might not blend
            settings = replace(settings, method=made.fit.method)
        kept, unseen = _split(table, settings)
        weights = made.goal.weighted(table.y, table.weights)
        roles: dict[str, Any] = {
            "sample_weight": None if weights is None else weights[kept],
            "groups": _if_varied(table.groups, kept),
            "time": _if_varied(table.time, kept),
        }
        x, y = table.x[kept], table.y[kept]
        with collected_warnings():  # the user does not get this model
            fit = recipe.fit(x, y, settings, task=model.target.task, layout=table.layout, **roles)
        second = replace(model, network=fit.network, warp=fit.warp, calibration=fit.calibration, summary={})
        return cls(second, unseen, len(kept), settings.time_limit)


def _if_varied(labels: Tensor | None, kept: Tensor) -> Tensor | None:
    """Of two groups only one is left, which the recipe could not split by."""
    return None if labels is None or len(labels[kept].unique()) < 2 else labels[kept]


def _split(table: PreparedTable, settings: recipe.Settings) -> tuple[Tensor, Examples]:
    """The numbers of the rows to fit, and a fifth of them apart, as the recipe holds rows out."""
    task, n_rows = table.target.task, len(table.x)
    blocks = recipe.blocks_of(table.groups, table.time, n_rows)
    rows = Rows(table.x, task.encode(table.y, table.x.dtype), table.weights, blocks=blocks)
    if not settings.as_is:
        rows = rows.grouped(drop_copies=False, exact=settings.units.takes_strings)
    rows = rows.with_x(torch.arange(n_rows)[:, None])  # so that each side tells which rows it got
    rows = rows if rows.weights is None else rows[rows.weights > 0]
    if (count := min(rows.n_groups // 5, _MOST_ROWS)) < _FEWEST_ROWS:
        raise InputError(f"It needs at least {5 * _FEWEST_ROWS} distinct rows.")
    kept, apart = recipe.Scheme(task, table.time is not None).split(rows, count, ops.seeded(settings.seed))
    numbers = apart.x[:, 0]
    return kept.x[:, 0].sort().values, Examples.of(table.x[numbers], table.y[numbers], apart.weights)
