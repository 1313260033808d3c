"""Reading a table for a model that exists, so with its columns known."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from rbf_torch.errors import InputError
from rbf_torch.tables.cells import Notation, Reading, matched, numbered, required, required_by_model
from rbf_torch.tables.columns import Feature, NumberColumn, Target, conformed
from rbf_torch.tables.read import Progress, Shards, no_rows, one_at_a_time, rows_in_a_part

if TYPE_CHECKING:
    from rbf_torch.tables._model import TableModel


def in_parts(
    model: "TableModel", path: str | Path, keep: Collection[str], reading: Reading, progress: Progress | None
) -> Iterator[pd.DataFrame]:
    shards, names = _opened(model, path, reading)
    required_by_model([feature.name for feature in model.features], names, model.target.name)
    required(keep, names)
    width = sum(getattr(feature, "width", 1) for feature in model.features) + model.target.width
    return _parts(model, shards, names, keep, rows_in_a_part(max(width, len(names))), progress)


@one_at_a_time()
def whole(model: "TableModel", path: str | Path, reading: Reading) -> pd.DataFrame:
    """Numbers and dates are converted now, while a fault's line and the file's separator are known."""
    shards, names = _opened(model, path, reading)
    frame, notation = pd.concat(_parts(model, shards, names, (), None, None)), Notation(reading, model.habits)

    def convert(columns: list[Feature] | list[Target]) -> None:
        spelled = matched([column.name for column in columns], frame.columns)
        present = [column for column in columns if column.name in spelled]
        for name, column in conformed(frame, present, notation).items():
            frame[spelled[name]] = column

    convert(model.features)
    with contextlib.suppress(InputError):  # only `evaluate` needs the target, and it names the fault itself
        convert([model.target])
    return frame.reset_index(drop=True)


def _opened(model: "TableModel", path: str | Path, reading: Reading) -> tuple[Shards, list[str]]:
    """The table, and the names that the model has for its columns."""
    if model.numbered_columns is None:
        shards = Shards(
            path, [column.name for column in (*model.features, model.target)], reading, remembered=model.habits
        )
        shards.columns = shards.common  # only the model's must be in every file
        return shards, shards.columns
    shards, names = Shards(path, None, reading, remembered=model.habits), numbered(model.numbered_columns)
    if len(shards.columns) == len(names) - 1:
        return shards, [name for name in names if name != model.target.name]
    if len(shards.columns) != len(names):
        raise InputError(
            f"{shards.name} has {len(shards.columns)} columns. The model was fitted with --no-header, so give it the "
            f"same {len(names)} columns in the same order, or all but the target."
        )
    return shards, names


def _parts(
    model: "TableModel",
    shards: Shards,
    names: list[str],
    keep: Collection[str],
    n_rows: int | None,
    progress: Progress | None,
) -> Iterator[pd.DataFrame]:
    columns = [*model.features, model.target]
    texts = [column.name for column in columns if not isinstance(column, NumberColumn)]
    typed = {*matched(texts, names).values(), *matched(keep, names).values()}
    as_text = [column for column, name in zip(shards.columns, names, strict=True) if name in typed]
    is_empty = True
    for part in shards.parts(as_text, n_rows, progress):
        is_empty = False
        yield part.set_axis(names, axis=1)
    if is_empty:
        raise no_rows(shards.name)
