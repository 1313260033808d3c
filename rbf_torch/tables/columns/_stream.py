"""The rows of a table that is too long to hold, in the terms that were decided on a sample of it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbf_torch.tables.cells import Notation, Summaries
from rbf_torch.tables.columns._features import DateColumn, NumberColumn, encode, spans
from rbf_torch.tables.columns._outliers import FAR, warn_of_wild
from rbf_torch.tables.columns._schema import Schema, conformed
from rbf_torch.tables.columns._target import Values
from rbf_torch.tables.read import Progress, Shards, rows_in_a_part

_HARMLESS = 1_000  # standard deviations of an input, which sets no scale any more. The rest of a long tail lies there


class AllRows:
    """A large table's rows as encoded (x, y) batches, read anew each time. With a group, this process's share."""

    def __init__(
        self,
        shards: Shards,
        columns: Schema,
        sample: tuple[Tensor, Tensor],
        notation: Notation,
        progress: Progress | None,
    ) -> None:
        self._shards, self._features, self._target, self._progress = shards, columns.features, columns.target, progress
        self._notation = Notation(notation.reading, notation.conventions)
        self._part = rows_in_a_part(max(columns.n_inputs + columns.target.width, len(shards.columns)))
        self._reach = {
            name: max(FAR * _largest(scaled), _HARMLESS * (name != self._target.name))
            for name, scaled in self._scaled(*sample)
        }
        self._has_warned = set[str]()
        self.n_rows = shards.n_rows  # of all processes, and at most
        self.n_used = self.n_skipped = 0  # by this process, in its last pass

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        columns, target = [*self._features, self._target], self._target
        as_text = [column.name for column in columns if column.kind not in ("number", "regression")]
        summaries = Summaries(target.name, self._notation.reading)  # which the sample has warned of
        self.n_used = self.n_skipped = 0
        for part in map(summaries.removed_from, self._shards.parts(as_text, self._part, self._progress)):
            known = conformed(part, [target], self._notation)[target.name]
            rows = conformed(part[target.is_known(known)], columns, self._notation)
            self.n_skipped += len(part) - len(rows)
            if len(rows):
                x, y = self._tame(rows, encode(self._features, rows), torch.tensor(target.encode(rows[target.name])))
                self.n_used += len(x)
                if len(x):
                    yield x, y

    def _tame(self, rows: pd.DataFrame, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Without the rows whose wild cells the sample missed."""
        are_kept = np.ones(len(x), bool)
        for name, scaled in () if self._notation.reading.as_is else self._scaled(x, y):
            if _largest(scaled) > self._reach[name]:
                are_kept &= ~(are_wild := (scaled.abs() > self._reach[name]).numpy())
                if name not in self._has_warned:
                    self._has_warned.add(name)
                    warn_of_wild(rows[name], are_wild, "Such a row is left out")
        return (x, y) if are_kept.all() else (x[are_kept], y[are_kept])

    def _scaled(self, x: Tensor, y: Tensor) -> Iterator[tuple[str, Tensor]]:
        for feature, span in zip(self._features, spans(self._features), strict=True):
            if isinstance(feature, NumberColumn | DateColumn):
                yield feature.name, x[:, span.start]
        if isinstance(self._target, Values):
            yield self._target.name, y


def _largest(values: Tensor) -> float:
    return float(values.abs().max())
