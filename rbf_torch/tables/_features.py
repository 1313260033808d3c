"""How each column of a table becomes inputs of the network."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.errors import InputError
from rbf_torch.tables import _cells
from rbf_torch.tables._header import missing_column

_MOST_CATEGORIES = 100
_LONGEST_STRING = 10_000
_FEWEST_TO_JUDGE_UNITS = 20
_QUARTILES = (0.25, 0.5, 0.75)
FARTHEST = 1e9  # standard deviations: as far from every centre as anything, yet its square is finite


@dataclass(frozen=True)
class NumberColumn:
    """One input: (value − mean) / scale, with `fill` in the gaps."""

    kind: ClassVar[str] = "number"
    width: ClassVar[int] = 1
    name: str
    fill: float
    mean: float
    scale: float
    sizes: Sequence[float] = ()  # the quartiles of log |value|, where that is not 0

    def __post_init__(self) -> None:
        if not (np.isfinite([self.fill, self.mean, self.scale]).all() and self.scale > 0):
            raise InputError(f"Column {self.name!r} has numbers too large or too small to scale. Change its units.")

    def encode(self, column: pd.Series) -> np.ndarray:
        values = np.nan_to_num(_cells.numbers(column), nan=self.fill)
        return ((values - self.mean) / self.scale).clip(-FARTHEST, FARTHEST)[:, None]

    def decode(self, inputs: np.ndarray) -> np.ndarray:
        # Rounded to a millionth of the spread, or a 0 would come back as 1e-16.
        return (inputs[:, 0] * self.scale + self.mean).round(min(6 - int(np.log10(self.scale)), 300)) + 0.0

    def change_of_units(self, column: pd.Series) -> float | None:
        """A factor, beyond 2 and beyond chance, by which the values differ in size but not in relative spread."""
        logs = _log_sizes(_cells.numbers(column))
        if not self.sizes or len(logs) < _FEWEST_TO_JUDGE_UNITS:
            return None
        (low, middle, high), (new_low, new_middle, new_high) = self.sizes, np.quantile(logs, _QUARTILES)
        spread, shift = high - low, new_middle - middle
        # Among few distinct values, a small change in their shares moves a median far, but not the other quartiles.
        moved = min(abs(new_low - low), abs(shift), abs(new_high - high))
        is_alike = spread / 2 <= new_high - new_low + 1e-9 and new_high - new_low <= 2 * spread + 1e-9
        return float(np.exp(shift)) if is_alike and moved > max(np.log(2), 4 * spread / len(logs) ** 0.5) else None


@dataclass(frozen=True)
class TextColumn:
    """One input for each category, 1 or 0. A gap is the category "", and any other value is all zeros."""

    kind: ClassVar[str] = "text"
    name: str
    categories: list[str]
    has_others: bool  # rarer categories were seen too, so an unknown one is no surprise

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode(self, column: pd.Series) -> np.ndarray:
        codes = pd.Index(self.categories).get_indexer(_cells.category_keys(column))
        return codes[:, None] == np.arange(self.width)

    def decode(self, inputs: np.ndarray) -> np.ndarray:
        return np.array(self.categories, dtype=object)[inputs.argmax(1)]


@dataclass(frozen=True)
class StringColumn:
    """A model's only column, compared as whole strings. Its inputs are code points, as many as the longest has."""

    kind: ClassVar[str] = "string"
    name: str

    def encode(self, column: pd.Series) -> np.ndarray:
        strings = _cells.spellings(column)
        lengths = strings.str.len().to_numpy()
        if lengths.max(initial=0) > _LONGEST_STRING:
            raise InputError(
                f"Row {column.index[lengths.argmax()] + 1} of column {self.name!r} has {lengths.max():,} characters. "
                f"Shorten it to at most {_LONGEST_STRING:,}."
            )
        return ops.code_points(strings).numpy()

    def decode(self, inputs: np.ndarray) -> np.ndarray:
        return np.array(ops.strings_of(torch.from_numpy(inputs)), dtype=object)


Feature = NumberColumn | TextColumn | StringColumn


def feature_for(column: pd.Series) -> Feature | str:
    """How to encode the column, or the reason to leave it out."""
    name = str(column.name)
    if _cells.holds_numbers(column):
        values = _cells.numbers(column)
        known = values[~np.isnan(values)]
        if len(known) == 0:
            return "empty"
        if known.min() < known.max():
            fill = float(np.median(known))
            sizes = np.quantile(_log_sizes(known), _QUARTILES).tolist()
            return NumberColumn(name, fill, *_cells.mean_and_scale(np.nan_to_num(values, nan=fill)), sizes)

    counts = _cells.category_keys(column).value_counts()
    if len(counts) == 1:
        return "constant"
    if len(counts) == len(column) or len(counts) > max(len(column) / 2, 10):
        return "mostly unique text"
    commonest = sorted(counts.index, key=lambda key: (-counts[key], key))[:_MOST_CATEGORIES]
    return TextColumn(name, sorted(commonest), has_others=len(commonest) < len(counts))


def _log_sizes(values: np.ndarray) -> np.ndarray:
    return np.log(np.abs(values[np.abs(values) > 0]))


def spans(features: Sequence[Feature]) -> list[slice]:
    """Where each column's inputs lie among the network's."""
    if isinstance(features[0], StringColumn):
        return [slice(None)]
    bounds = itertools.accumulate((getattr(feature, "width", 0) for feature in features), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(bounds)]


def encode(features: Sequence[Feature], frame: pd.DataFrame) -> Tensor:
    """The network's inputs (N, d), in float64."""
    require_columns(frame, [feature.name for feature in features])
    return torch.from_numpy(np.hstack([feature.encode(frame[feature.name]) for feature in features], dtype=float))


def as_read(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame as if read from a file: columns named by text, and an index that counts the rows."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Columns are matched by name, so pass a pandas DataFrame, not a {type(frame).__name__}.")
    named = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
    if named.columns.has_duplicates:
        raise InputError(f"Several columns are named {named.columns[named.columns.duplicated()][0]!r}. Rename them.")
    return named.reset_index(drop=True)


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    names = list(names)
    for name in names:
        if name not in frame.columns:
            raise missing_column(name, [other for other in frame.columns if other not in names])
