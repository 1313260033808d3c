"""From a table to training tensors, and the encoding that a model must remember."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from rbf_torch.errors import InputError
from rbf_torch.tables._cells import parse_numbers
from rbf_torch.tables._datasets import bundled_table
from rbf_torch.tables._features import (
    Feature,
    NumberColumn,
    StringColumn,
    as_read,
    encode,
    feature_for,
    require_columns,
)
from rbf_torch.tables._read import read_table
from rbf_torch.tables._target import Classes, Target, target_for


@dataclass(frozen=True)
class PreparedTable:
    x: Tensor  # (N, d) float64, of the rows that have a target
    y: Tensor  # (N,) standardised values, or class numbers
    features: list[Feature]
    target: Target
    left_out: dict[str, str]  # the reason for each column
    rows_without_target: int
    cells_filled: int
    numbered_columns: int | None = None  # how many columns the table had, if it had no header

    @property
    def n_classes(self) -> int | None:
        return self.target.width if isinstance(self.target, Classes) else None


def open_table(
    path: str | Path | None,
    target: str | None,
    *,
    dataset: str | None = None,
    task: str | None = None,
    drop: Collection[str] = (),
    header: bool = True,
    strings: bool = False,
) -> PreparedTable:
    """Read and prepare a file, or else a bundled data set."""
    drop = [name.strip() for name in drop]
    if dataset is not None and path is None:
        return prepare(bundled_table(dataset), (target or "target").strip(), task=task, drop=drop, strings=strings)
    if path is None or target is None or dataset is not None:
        raise InputError("Give either a table and its target column, or the name of a bundled dataset.")
    target = target.strip()
    frame = read_table(path, [target], as_text=None if strings else [target], header=header)
    return replace(
        prepare(frame, target, task=task, drop=drop, strings=strings),
        numbered_columns=None if header else frame.shape[1],
    )


def prepare(
    frame: pd.DataFrame, target: str, *, task: str | None = None, drop: Collection[str] = (), strings: bool = False
) -> PreparedTable:
    """Decide what each column means, and encode the rows that have a target.

    With `strings`, there must be one column beside the target, which is kept as whole strings.
    """
    frame = as_read(frame)
    require_columns(frame, [target, *drop])
    if target in drop:
        raise InputError(f"Column {target!r} is the target, so it cannot be dropped. Remove it from --drop.")
    outputs = target_for(frame[target], task)
    rows = frame[outputs.is_known(frame[target])]

    features, left_out = [], {}
    for name in rows.columns.drop([target, *drop]):
        # pandas and R write their row numbers under an empty name.
        is_row_number = name == "Unnamed: 0" and rows[name].is_unique
        is_strings = strings and rows[name].notna().any()
        feature = "row numbers" if is_row_number else StringColumn(name) if is_strings else feature_for(rows[name])
        if isinstance(feature, str):
            left_out[name] = feature
        else:
            features.append(feature)
    if strings and len(features) > 1:
        raise InputError(
            f"Strings are compared in one column, and there are {len(features):,} beside the target, such as "
            f"{features[0].name!r} and {features[1].name!r}. Leave out all but one with --drop."
        )
    if not features:
        reasons = "".join(f" {name!r} is {reason}." for name, reason in list(left_out.items())[:5])
        raise InputError(
            f"No column is left to predict {target!r} from.{reasons} Add columns of numbers or categories"
            f"{', or compare strings with --similarity edit' * ('mostly unique text' in left_out.values())}."
        )

    numeric = [feature.name for feature in features if isinstance(feature, NumberColumn)]
    cells_filled = sum(int(parse_numbers(rows[name]).isna().sum()) for name in numeric)
    x, y = encode(features, rows), torch.tensor(outputs.encode(rows[target]))
    return PreparedTable(x, y, features, outputs, left_out, len(frame) - len(rows), cells_filled)
