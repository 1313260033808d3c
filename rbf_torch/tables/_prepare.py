"""From a table to training tensors, and the encoding that a model must remember."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.errors import InputError
from rbf_torch.tables._columns import Columns, conformed, decide
from rbf_torch.tables._datasets import bundled_table
from rbf_torch.tables._features import DateColumn, Feature, NumberColumn, TextColumn, encode
from rbf_torch.tables._names import as_read, matched, required
from rbf_torch.tables._notation import Habits, Notation
from rbf_torch.tables._read import rows_in_a_part
from rbf_torch.tables._reading import Reading
from rbf_torch.tables._shards import Progress, Shards
from rbf_torch.tables._target import Classes, Target, Values, may_be_classes

_BYTES_FOR_A_NUMBER = 48  # in the table, its encoding, and the recipe's splits of that
_NUMBERS_IN_A_SAMPLE, _ROWS_IN_A_SAMPLE = 2**24, (100_000, 1_000_000)


class AllRows:
    """A large table's rows as encoded (x, y) batches, read anew each time. With a group, this process's share."""

    def __init__(self, shards: Shards, columns: Columns, notation: Notation, progress: Progress | None) -> None:
        self._shards, self._features, self._target, self._progress = shards, columns.features, columns.target, progress
        self._notation = Notation(notation.reading, notation.habits)
        self._part = rows_in_a_part(max(columns.n_inputs + columns.target.width, len(shards.columns)))
        self.n_rows = shards.n_rows  # of all processes, and at most
        self.n_used = self.n_skipped = 0  # by this process, in its last pass

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        columns, target = [*self._features, self._target], self._target
        as_text = [column.name for column in columns if column.kind not in ("number", "regression")]
        self.n_used = self.n_skipped = 0
        for part in self._shards.parts(as_text, self._part, self._progress):
            known = conformed(part, [target], self._notation)[target.name]
            rows = conformed(part[target.is_known(known)], columns, self._notation)
            self.n_used, self.n_skipped = self.n_used + len(rows), self.n_skipped + len(part) - len(rows)
            if len(rows):
                yield encode(self._features, rows), torch.tensor(target.encode(rows[target.name]))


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
    habits: Habits = field(default_factory=Habits)
    remarks: Mapping[str, str] = field(default_factory=dict)  # on columns that were not plain, such as "day first"
    all_rows: AllRows | None = None  # if x and y are only a sample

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
    reading: Reading | None = None,
    max_rows: int | str | None = None,
    seed: int = 0,
    group: ops.Group = None,
    progress: Progress | None = None,
) -> PreparedTable:
    """Read and prepare a file, a folder of files with the same columns, or else a bundled data set.

    Args:
        max_rows: A longer table gives a random sample of about so many rows, and `all_rows` to stream the rest.
            "auto" is 100,000 to 1,000,000, by the table's width. None takes all, if they fit in memory.
        seed: Fixes the sample.
        group: Processes that share out the files. All get the same sample.
        progress: Called in each pass over a sampled table, with the rows read so far and about how many there are.
    """
    drop, reading = [name.strip() for name in drop], reading or Reading()
    if max_rows not in (None, "auto"):
        checks.require_count("The most rows to hold", max_rows, 10)
    if dataset is not None and path is None:
        frame, name = bundled_table(dataset), (target or "target").strip()
        return prepare(frame, name, task=task, drop=drop, strings=strings, reading=reading)
    if path is None or target is None or dataset is not None:
        raise InputError("Give either a table and its target column, or the name of a bundled dataset.")

    shards = Shards(path, [target.strip()] if header else None, reading, group)
    (target,) = required([target.strip()], shards.columns).values()
    given = matched(reading.types, shards.columns)
    as_text = {column for name, column in given.items() if reading.types[name] != "number"}
    is_told = task == Classes.kind or target in as_text

    def are_classes(cells: Iterable[object]) -> bool:
        return is_told or may_be_classes([*map(str, cells)])

    if are_classes(shards.first_cells(target)):
        as_text.add(target)
    free = min(ops.gathered(checks.free_memory(torch.device("cpu")), group))
    n_rows = _rows_to_hold(max_rows, shards.n_rows, len(shards.columns) - 1, free)
    frame = shards.sample(n_rows, target, None if strings else as_text, seed, progress, are_classes)

    notation, n_read = Notation(reading), len(frame)
    columns = decide(frame, target, task, drop, strings, notation, min(n_rows / shards.n_rows, 1))
    n_skipped = n_read - len(columns.rows)
    texts = set(frame.select_dtypes(exclude=["number", "datetime", "datetimetz"]).columns)
    del frame
    # Categories and classes may have made the rows far wider.
    n_kept = _rows_to_hold(max_rows, len(columns.rows), columns.n_inputs + columns.target.width - 1, free)
    is_thinned = n_kept < 0.9 * len(columns.rows)
    if is_thinned:
        columns = _thinned(columns, n_kept, seed)
    if n_rows < shards.n_rows:  # the other rows may hold other categories
        features = [replace(f, has_others=True) if isinstance(f, TextColumn) else f for f in columns.features]
        columns = replace(columns, features=features)
    all_rows = AllRows(shards, columns, notation, progress) if is_thinned or n_rows < shards.n_rows else None
    typed = (column for column in (*columns.features, columns.target) if column.name in texts)
    if n_rows < shards.n_rows and any(isinstance(column, NumberColumn | DateColumn | Values) for column in typed):
        with ops.together(group):
            for _ in all_rows or ():  # a stray word is found now, and not after the search
                pass
    numbered_columns = None if header else len(shards.columns)
    return replace(_encoded(columns, notation, n_skipped), numbered_columns=numbered_columns, all_rows=all_rows)


def prepare(
    frame: pd.DataFrame,
    target: str,
    *,
    task: str | None = None,
    drop: Collection[str] = (),
    strings: bool = False,
    reading: Reading | None = None,
) -> PreparedTable:
    """Decide what each column means, and encode the rows that have a target.

    With `strings`, there must be one column beside the target, which is kept as whole strings.
    """
    notation = Notation(reading or Reading())
    columns = decide(as_read(frame), target, task, drop, strings, notation)
    return _encoded(columns, notation, len(frame) - len(columns.rows))


def _encoded(columns: Columns, notation: Notation, n_skipped: int) -> PreparedTable:
    features, target, rows = columns.features, columns.target, columns.rows
    filled = sum(int(rows[f.name].isna().sum()) for f in features if isinstance(f, NumberColumn | DateColumn))
    x, y = encode(features, rows), torch.tensor(target.encode(rows[target.name]))
    return PreparedTable(
        x, y, features, target, columns.left_out, n_skipped, filled, None, notation.habits, notation.remarks
    )


def _rows_to_hold(max_rows: int | str | None, n_rows: int, width: int, free: int) -> int:
    fitting = max(free // (_BYTES_FOR_A_NUMBER * (width + 1)), 10)
    if max_rows == "auto":
        return min(int(np.clip(_NUMBERS_IN_A_SAMPLE // max(width, 1), *_ROWS_IN_A_SAMPLE)), fitting)
    wanted = min(int(max_rows or n_rows), n_rows)
    if wanted > 2 * fitting:  # with no room for even the table and its encoding
        raise InputError(
            f"{wanted:,} rows of {width + 1:,} numbers do not fit in the {free / 2**30:.1f} GiB of free memory. "
            f"Use --max-rows {fitting}, which holds a sample."
        )
    return wanted


def _thinned(columns: Columns, n_rows: int, seed: int) -> Columns:
    rows = columns.rows
    is_kept = np.random.default_rng(seed % 2**64).random(len(rows)) < n_rows / len(rows)
    if isinstance(columns.target, Classes):
        is_kept |= ~rows[columns.target.name].duplicated().to_numpy()
    return replace(columns, rows=rows[is_kept])
