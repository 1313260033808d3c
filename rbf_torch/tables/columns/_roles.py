"""Columns that say how rows belong together or how much they count, and hints that a table has such a column."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.errors import InputError
from rbf_torch.tables.cells import (
    as_days,
    as_numbers,
    bad_cell,
    category_key,
    distinct,
    has_number_dtype,
    is_gap,
    required,
)
from rbf_torch.tables.columns._features import DateColumn, Feature, NumberColumn, spans

_NAME_OF_GROUPS = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(patient|subject|user|participant)[\W_]?(id|no|nr|number)?$)|[a-z](Id|ID)$"
)
_NAME_OF_TIME = re.compile(
    r"(?i)(^|[\W_])(time(stamp)?|date(time)?|ts)($|[\W_])|^(day|week|month|year|hour|step|period)s?$"
)
_FEWEST_MOMENTS = 10
_FEWEST_ROWS, _FEWEST_LEVELS, _MOST_ROWS = 100, 20, 20_000
_PROBES = 256
_MOST_INPUTS = 2_000


@dataclass(frozen=True)
class Roles:
    """The names of the columns for `--groups`, `--time` and `--weight`. Only the time is also an input."""

    groups: str | None = None
    time: str | None = None
    weight: str | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def spelled(self, columns: Collection[str], target: str) -> "Roles":
        """As the table spells them."""
        found = {role: name and required([name], columns)[name] for role, name in vars(self).items()}
        for role, name in found.items():
            if name == target or (name and role != "weight" and name == found["weight"]):
                other = "target" if name == target else "weight"
                raise InputError(f"Column {name!r} is the {other}, so it cannot be --{role} too. Name another.")
        return Roles(**found)

    def no_inputs(self, dropped: Collection[str]) -> dict[str, str]:
        """The columns that are not inputs, each with the reason."""
        reasons = {self.time: "the time"} if self.time in dropped else {}
        return {
            name: why
            for name, why in (reasons | {self.groups: "the groups", self.weight: "the weights"}).items()
            if name
        }

    def kinds(self, inferred: Mapping[str, str]) -> dict[str, str]:
        """How those columns must be read."""
        if self.time and inferred[self.time] not in ("number", "date"):
            raise InputError(
                f"--time needs dates or numbers, and column {self.time!r} holds text. "
                f"Name another, or use --type {_quoted(f'{self.time}=date')} to find the cell that is no date."
            )
        kinds = {self.weight: "number"} | ({} if self.groups == self.time else {self.groups: "text"})
        return {name: kind for name, kind in kinds.items() if name}


def groups_in(column: pd.Series) -> Tensor:
    if (gaps := column.isna().to_numpy() if has_number_dtype(column) else is_gap(column)).any():
        raise bad_cell(column, gaps, "the groups", "Name each row's group, or give such a row a name of its own.")
    return _varied(column, "--groups", _levels(column))


def times_in(column: pd.Series) -> Tensor:
    """Of a converted column."""
    values = as_numbers(column) if has_number_dtype(column) else as_days(column)
    if (gaps := np.isnan(values)).any():
        raise bad_cell(column, gaps, "the time", "Fill it, or drop the row.")
    return _varied(column, "--time", values)


def weights_in(column: pd.Series) -> Tensor:
    """With a mean of 1."""
    values = as_numbers(column)
    if (is_bad := ~(values >= 0)).any():
        raise bad_cell(column, is_bad, "the weights", "Give each row a weight of 0 or more. 0 leaves it out.")
    if not values.any():
        raise InputError(f"Every weight in column {column.name!r} is 0. Give some rows a weight above zero.")
    return torch.tensor(values / values.max() / (values / values.max()).mean())


def _levels(column: pd.Series) -> np.ndarray:
    """A number for each row, which is equal for the spellings of one name."""
    if has_number_dtype(column):
        return pd.factorize(column)[0]
    codes, texts = distinct(column)
    return pd.factorize(texts.map(category_key).str.casefold())[0][codes]


def _varied(column: pd.Series, flag: str, values: np.ndarray) -> Tensor:
    if (values == values[0]).all():
        raise InputError(
            f"Column {column.name!r} is {str(column.iloc[0]).strip()[:40]!r} in every row, so no rows can be held out "
            f"by it. Add rows with another value, or leave {flag} out."
        )
    return torch.tensor(values)


def hints(rows: pd.DataFrame, features: Sequence[Feature], unused: Sequence[str], x: Tensor) -> Iterator[str]:
    """Why a score on random rows may not hold. `unused` names the columns of `rows` that are no features."""
    if len(rows) < _FEWEST_ROWS:
        return
    if name := next((feature.name for feature in features if _is_running_time(feature, rows[feature.name])), None):
        yield (
            f"The rows follow column {name!r} in time, but the score is of rows taken at random, so later rows may "
            f"score far worse. To score on the latest rows, use --time {_quoted(name)}."
        )
    inputs = dict.fromkeys(unused, slice(0)) | {f.name: span for f, span in zip(features, spans(features), strict=True)}
    names = [*unused, *(feature.name for feature in features if not isinstance(feature, DateColumn))]
    names = [name for name in names if _NAME_OF_GROUPS.search(name) or x.shape[1] <= _MOST_INPUTS]
    for name in sorted(names, key=lambda name: not _NAME_OF_GROUPS.search(name)):
        if _is_repeated_identifier(rows[name].iloc[:_MOST_ROWS], x[:_MOST_ROWS], inputs[name]):
            yield (
                f"Column {name!r} looks like an identifier that repeats, and rows that share it vouch for each other, "
                f"so new ones may score far worse. To hold each out whole, use --groups {_quoted(name)}."
            )
            return


def _is_running_time(feature: Feature, column: pd.Series) -> bool:
    if isinstance(feature, DateColumn) and not feature.is_clock:
        values = as_days(column)
    elif isinstance(feature, NumberColumn) and _NAME_OF_TIME.search(feature.name):
        values = as_numbers(column)
    else:
        return False
    steps = np.diff(values[~np.isnan(values)])
    signs = np.sign(steps[steps != 0])
    return len(signs) + 1 >= _FEWEST_MOMENTS and abs(signs.mean()) > 0.8


def _is_repeated_identifier(column: pd.Series, x: Tensor, own: slice) -> bool:
    """Many values, of which none is common. Either its name says so, or a row's nearest other row shares it."""
    is_named = bool(_NAME_OF_GROUPS.search(str(column.name)))
    if has_number_dtype(column) and (as_numbers(column.iloc[:100]) % 1 > 0).any():
        return False
    counts = np.bincount(levels := _levels(column) + 1)
    if len(counts) <= _FEWEST_LEVELS or counts.max() > 0.08 * len(levels) or (counts[levels] > 1).mean() < 0.5:
        return False
    if is_named:
        return True
    others = torch.cat([x[:, : own.start or 0], x[:, own.stop :]], 1)
    if others.shape[1] == 0:
        return False
    probes = torch.arange(0, len(others), 1 + len(others) // _PROBES)
    nearest = ops.squared_distances(others[probes], others).scatter(1, probes[:, None], torch.inf).argmin(1)
    return bool((levels[nearest] == levels[probes]).mean() > 0.7)


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[\w.=-]+", name) else repr(name)
