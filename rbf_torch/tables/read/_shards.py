"""A table that may be larger than memory, and may be a folder of files that several processes share out."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from rbf_torch import distributed
from rbf_torch.errors import InputError
from rbf_torch.tables.cells import (
    MOST_CLASSES,
    Conventions,
    Origin,
    Reading,
    Summaries,
    folded,
    is_frame,
    matched,
    numbered,
    required,
)
from rbf_torch.tables.read._delimited import Delimited
from rbf_torch.tables.read._folders import Partition, table_files
from rbf_torch.tables.read._formats import TableFile, no_rows, open_file, rows_in_a_part, shown_name
from rbf_torch.tables.read._in_memory import InMemory

Value = TypeVar("Value")
Progress = Callable[[int, int], None]  # takes the rows that this process has read, and about how many it has

OWN_STREAM = 0x7AB1E  # or a table that was made with numpy from the same seed would be sampled by its first column
_ROWS_OF_A_FILE = 2**40  # a row's number tells its file too


class Shards(Origin):
    """With a group, each process reads every so-manyth file, and every process must make the same calls.

    Args:
        names, remembered: As `open_file` takes them.
    """

    def __init__(
        self,
        path: str | Path | pd.DataFrame,
        names: Collection[str] | None,
        reading: Reading,
        group: distributed.Group = None,
        remembered: Conventions | None = None,
    ) -> None:
        self._frame = InMemory(path, header=names is not None) if is_frame(path) else None
        self.name, self._group = self._frame.name if self._frame else shown_name(path), group
        self._partitions: dict[Path, Partition] = {Path(): {}} if self._frame else table_files(path)
        self._paths, self._names, self._reading, self._usual = list(self._partitions), names, reading, remembered
        mine = range(len(self._paths))[slice(None) if group is None else slice(group.rank(), None, group.size())]
        self._files: dict[int, TableFile] = {}

        def survey() -> list[tuple[list[str], str | None, int]]:
            self._files = {number: self._open(number) for number in mine}
            return [
                ([*file.columns, *self._in_path(number)], file.separator, max(file.n_rows, 0))
                for number, file in self._files.items()
            ]

        surveys = [found for of_rank in self._of_each_rank(survey) for found in of_rank]
        self.columns, self.separator, _ = surveys[0]
        if len({separator for _, separator, _ in surveys} & {",", ";"}) > 1:
            raise InputError(f"Commas separate some files in {self.name}, and semicolons others. Save them all alike.")
        self.common = self.columns
        for columns, _, _ in surveys:
            found = matched(self.common, columns)
            self.common = [name for name in self.common if name in found]
        known = set(map(folded, self.columns))
        self.unread = sorted({name for columns, _, _ in surveys[1:] for name in columns if folded(name) not in known})
        self.n_rows = sum(n_rows for _, _, n_rows in surveys)  # at most

    @property
    def unparsed(self) -> list[str]:
        """The columns that come as text even where they hold numbers."""
        if any(isinstance(file, Delimited) and not file.is_plain for file in self._files.values()):
            return self.columns
        return [name for number in self._files for name in self._in_path(number)]

    def first_cells(self, column: str) -> list[str]:
        """Of the first file, and none if the column is in its path."""
        first = self._files.get(0)
        return self._of_each_rank(lambda: first.first_cells(column) if first and column in first.columns else [])[0]

    def place(self, row: int) -> str:
        number, row = divmod(row, _ROWS_OF_A_FILE)
        return (self._files.get(number) or self._open(number)).place(row)

    def parts(
        self, as_text: Collection[str] | None, n_rows: int | None, progress: Progress | None = None
    ) -> Iterator[pd.DataFrame]:
        """This process's rows, so many at a time, with the first file's names for the columns."""
        done, total = 0, sum(file.n_rows for file in self._files.values())
        for number, file in self._files.items():
            in_path = self._in_path(number)
            try:
                spelled = required(self.columns, [*file.columns, *in_path])
            except InputError as error:
                raise InputError(f"{file.name} is unlike the first file in {self.name}. {error}") from None
            texts = None if as_text is None else [spelled[name] for name in as_text if spelled[name] not in in_path]
            for part in file.parts(texts, n_rows):
                for name, value in in_path.items():
                    part[name] = pd.Series(value, part.index, "string")
                part = part if list(part.columns) == self.columns else part[list(spelled.values())]
                index = (part.index + number * _ROWS_OF_A_FILE).rename(self)
                yield part.set_axis(self.columns, axis=1).set_axis(index)
                done += len(part)
                if progress is not None:
                    progress(done, total)

    def sample(
        self,
        n_rows: int,
        target: str,
        as_text: Collection[str] | None,
        seed: int,
        progress: Progress | None,
        are_classes: Callable[[pd.Series], bool],
    ) -> pd.DataFrame:
        """About so many rows from all over the table, with one of each class. All processes get the same."""
        summaries = Summaries(target, self._reading)
        is_whole = n_rows >= self.n_rows
        size = None if is_whole else rows_in_a_part(len(self.columns))

        def mine() -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
            drawn, firsts = list[pd.DataFrame](), dict[int, pd.DataFrame]()
            for part in self.parts(as_text, size, None if is_whole else progress):
                part = summaries.removed_from(part).rename_axis(None)  # open files cannot be sent
                if is_whole:
                    drawn.append(part)
                    continue
                # Keyed by the rows' own numbers, so that the draw is the same however the files are shared out.
                lots = np.random.default_rng([seed % 2**64, part.index[0], OWN_STREAM]).random(len(part))
                drawn.append(part[lots < n_rows / self.n_rows])
                number = part.index[0] // _ROWS_OF_A_FILE
                if len(seen := firsts.get(number, part[:0])) <= MOST_CLASSES:
                    new = part.drop_duplicates(target)[: MOST_CLASSES + 1]
                    firsts[number] = pd.concat([seen, new]).drop_duplicates(target)
            return drawn, list(firsts.values())

        drawn, firsts = (
            [part for of_rank in ranks for part in of_rank] for ranks in zip(*self._of_each_rank(mine), strict=True)
        )
        if not drawn:
            raise no_rows(self.name)
        # A column that is numbers in one part only has lost spellings there, such as 007.
        words = [set(part.select_dtypes(exclude="number").columns) for part in drawn]
        if as_text is not None and (mixed := set.union(*words) - set.intersection(*words) - set(as_text)):
            return self.sample(n_rows, target, {*as_text, *mixed}, seed, progress, are_classes)
        summaries.warn()

        drawn = sorted((part for part in drawn if len(part)), key=lambda part: part.index[0]) or drawn
        frame = pd.concat(drawn) if len(drawn) > 1 else drawn[0]
        if firsts and len(classes := pd.concat(firsts).sort_index().drop_duplicates(target)) <= MOST_CLASSES:
            rare = classes[~classes[target].isin(frame[target].unique())]
            frame = pd.concat([frame, rare]) if len(rare) and are_classes(classes[target].dropna()) else frame
        return frame.set_axis(frame.index.rename(self))

    def _in_path(self, number: int) -> Partition:
        """The columns that a file has only in the names of its folders."""
        partition, columns = self._partitions[self._paths[number]], self._files[number].columns
        if self._names is None:
            return dict(zip(numbered(len(columns) + len(partition))[len(columns) :], partition.values(), strict=True))
        return {name: value for name, value in partition.items() if not matched([name], columns)}

    def _open(self, number: int) -> TableFile:
        in_path = matched(self._names or (), self._partitions[self._paths[number]])
        names = None if self._names is None else [name for name in self._names if name not in in_path]
        try:
            return self._frame or open_file(self._paths[number], names, self._reading, self._usual)
        except InputError as error:
            if len(self._paths) == 1 or str(self._paths[number]) in str(error):
                raise
            raise InputError(f"In {self._paths[number]}: {error}") from None

    def _of_each_rank(self, work: Callable[[], Value]) -> list[Value]:
        with distributed.together(self._group):
            try:
                result = work()
            except OSError as error:  # which other ranks should hear of as a mistake, too
                raise error if self._group is None else InputError(str(error)) from None
        return distributed.gathered(result, self._group)
