"""Partial dependence: the mean prediction when every row is given the same value in one column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rbf_torch.reports._examples import Examples
from rbf_torch.reports._predictions import Predictions, leading_classes
from rbf_torch.tables import Classes, DateColumn, NumberColumn, TableModel, TextColumn, spans
from rbf_torch.tables.cells import as_moments
from rbf_torch.tables.columns import PERIODS

N_LEADING = 6  # columns
_ROWS_TO_AVERAGE, _ROWS_FOR_A_GRID = 200, 20_000
_POINTS, _MOST_CATEGORIES = 32, 12
_FEWEST_POINTS_IN_A_CYCLE = 6
# For each cycle: its name, its steps, and a day since 1970 for each. That year began on a Thursday.
_CYCLES = {
    "day": ("hour of the day", np.arange(24), np.arange(24) / 24),
    "week": ("weekday", np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], object), np.arange(7) + 4.0),
    "year": ("month", np.arange(1, 13), (np.arange(12) + 0.5) * PERIODS["year"] / 12),
}


@dataclass(frozen=True)
class Effect:
    name: str
    values: np.ndarray  # (G,) numbers or moments, or the names of categories as objects
    means: np.ndarray  # (G, lines) the value, or the probability of each leading class
    deciles: np.ndarray | None = None  # of the column, to show where its rows lie
    at_gap: np.ndarray | None = None  # (lines,) if the column has empty cells


class Effects:
    """Those of a model's columns, on these rows."""

    def __init__(self, model: TableModel, examples: Examples) -> None:
        self._model, self._sample = model, examples.sample(_ROWS_TO_AVERAGE)
        self._cells = examples.sample(_ROWS_FOR_A_GRID).in_own_units(model)
        self.target = target = model.target
        self.classes = leading_classes(examples, target.width) if isinstance(target, Classes) else np.arange(0)

    def of(self, names: Sequence[str]) -> Iterator[Effect]:
        """A date may have several, and whole strings have none."""
        features = self._model.features
        columns = {feature.name: (feature, span) for feature, span in zip(features, spans(features), strict=True)}
        for feature, span in map(columns.__getitem__, names):
            inputs = np.arange(self._sample.x.shape[1])[span]
            if isinstance(feature, TextColumn):
                yield from self._of_categories(feature, inputs)
            elif isinstance(feature, NumberColumn | DateColumn):
                yield from self._along(feature, inputs)

    def _of_categories(self, feature: TextColumn, inputs: np.ndarray) -> Iterator[Effect]:
        codes = feature.values(self._cells[feature.name])
        present, counts = np.unique(codes[codes >= 0], return_counts=True)
        if len(shown := present[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]]):
            names = np.array([name or "(empty)" for name in (*feature.categories, *feature.rare)], object)[shown]
            means = self._means(inputs, feature.inputs(shown))
            order, which = np.argsort(-means[:, 0], kind="stable"), f", the commonest {len(shown)}"
            yield Effect(feature.name + which * (len(shown) < len(present)), names[order], means[order])

    def _along(self, feature: NumberColumn | DateColumn, inputs: np.ndarray) -> Iterator[Effect]:
        cells = feature.values(self._cells[feature.name])
        if not len(values := cells[~np.isnan(cells)]):
            return
        grid, deciles = _grid(values), np.quantile(values, np.arange(1, 10) / 10, method="nearest")
        at_gap = self._means(inputs, feature.inputs(np.array([np.nan])))[0] if len(values) < len(cells) else None
        if isinstance(feature, NumberColumn) or feature.is_clock:
            name, unit = (feature.name, 1) if isinstance(feature, NumberColumn) else (f"{feature.name}, hour", 24)
            yield Effect(name, unit * grid, self._means(inputs, feature.inputs(grid)), unit * deciles, at_gap)
            return
        # A cycle that is too short for the grid would show as noise. Rows keep their phase, and it is drawn apart.
        shortest = _FEWEST_POINTS_IN_A_CYCLE * np.ptp(grid) / _POINTS
        short = {cycle: [1 + 2 * k, 2 + 2 * k] for k, cycle in enumerate(feature.cycles) if PERIODS[cycle] < shortest}
        slow = np.setdiff1d(np.arange(feature.width), [*short.values()])
        means = self._means(inputs[slow], feature.inputs(grid)[:, slow])
        yield Effect(feature.name, as_moments(grid), means, as_moments(deciles), at_gap)
        for cycle, own in short.items():
            title, steps, days = _CYCLES[cycle]
            days = days + (np.median(values % 1) if cycle == "week" else 0)
            yield Effect(f"{feature.name}, by {title}", steps, self._means(inputs[own], feature.inputs(days)[:, own]))

    def _means(self, inputs: np.ndarray, settings: np.ndarray) -> np.ndarray:
        """(G, lines), with those inputs (K,) at each of the settings (G, K)."""
        sample, means = self._sample[np.arange(len(self._sample))], []  # a copy
        for setting in torch.tensor(settings, dtype=sample.x.dtype):
            sample.x[:, torch.from_numpy(inputs)] = setting
            made = Predictions.of(self._model, sample)
            lines = made.shares[:, self.classes] if made.labels else made.predicted[:, None]
            means.append(np.average(lines, 0, sample.weights))
        return np.array(means)


def _grid(values: np.ndarray) -> np.ndarray:
    """Every value if there are few, and otherwise some of the middle 98%, both evenly spaced and where rows crowd."""
    if len(distinct := np.unique(values)) <= _POINTS:
        return distinct
    crowded = np.quantile(values, np.linspace(0.01, 0.99, _POINTS // 2), method="nearest")
    low, high = crowded[[0, -1]] if np.ptp(crowded) else distinct[[0, -1]]
    return np.union1d(crowded, distinct[distinct.searchsorted(np.linspace(low, high, _POINTS // 2))])
