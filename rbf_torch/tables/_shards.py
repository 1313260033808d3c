"""A table that may be larger than memory, and may be a folder of files that several processes share out."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from rbf_torch import ops
from rbf_torch.errors import InputError
from rbf_torch.tables._cells import Source
from rbf_torch.tables._limits import MOST_CLASSES
from rbf_torch.tables._names import matched, required
from rbf_torch.tables._read import TableFile, no_rows, open_file, rows_in_a_part, shown_name
from rbf_torch.tables._reading import Reading

Value = TypeVar("Value")
Progress = Callable[[int, int], None]  # takes the rows that this process has read, and about how many it has

_ROWS_OF_A_FILE = 2**40  # a row's number tells its file too


def table_files(path: str | Path) -> list[Path]:
    """The file, or a folder's files by name. Writers of shards leave marks such as _SUCCESS among them."""
    if str(path) == "-" or not Path(path).is_dir():
        return [Path(path)]
    files = sorted(file for file in Path(path).iterdir() if file.name[0] not in "._")
    if folder := next(filter(Path.is_dir, files), None):
        raise InputError(
            f"{path} holds the folder {folder.name}, which would not be read. Put all files in one folder."
        )
    if not (files := [file for file in files if file.stat().st_size]):
        raise InputError(f"The folder {path} holds no table. Name a file, or a folder of files with the same columns.")
    return files


class Shards(Source):
    """With a group, each process reads every so-manyth file, and every process must make the same calls."""

    def __init__(
        self, path: str | Path, names: Collection[str] | None, reading: Reading, group: ops.Group = None
    ) -> None:
        self.name, self._group, paths = shown_name(path), group, table_files(path)
        self._paths, self._names, self._reading = paths, names, reading
        mine = range(len(paths))[slice(None) if group is None else slice(group.rank(), None, group.size())]
        self._files: dict[int, TableFile] = {}

        def survey() -> list[tuple[list[str], str | None, int]]:
            self._files = {number: self._open(number) for number in mine}
            return [(file.columns, file.separator, max(file.n_rows, 0)) for file in self._files.values()]

        surveys = [found for of_rank in self._together(survey) for found in of_rank]
        self.columns, self.separator, _ = surveys[0]
        if len({separator for _, separator, _ in surveys} & {",", ";"}) > 1:
            raise InputError(f"Commas separate some files in {self.name}, and semicolons others. Save them all alike.")
        self.common = self.columns
        for columns, _, _ in surveys:
            found = matched(self.common, columns)
            self.common = [name for name in self.common if name in found]
        self.n_rows = sum(n_rows for _, _, n_rows in surveys)  # at most

    def first_cells(self, column: str) -> list[str]:
        return self._together(lambda: self._files[0].first_cells(column) if 0 in self._files else [])[0]

    def place(self, row: int) -> str:
        number, row = divmod(row, _ROWS_OF_A_FILE)
        return (self._files.get(number) or self._open(number)).place(row)

    def parts(
        self, as_text: Collection[str] | None, n_rows: int | None, progress: Progress | None = None
    ) -> Iterator[pd.DataFrame]:
        """This process's rows, so many at a time, with the first file's names for the columns."""
        done, total = 0, sum(file.n_rows for file in self._files.values())
        for number, file in self._files.items():
            try:
                spelled = required(self.columns, file.columns)
            except InputError as error:
                raise InputError(f"{file.name} is unlike the first file in {self.name}. {error}") from None
            texts = None if as_text is None else [spelled[name] for name in as_text]
            for part in file.parts(texts, n_rows):
                part = part if file.columns == self.columns else part[list(spelled.values())]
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
        is_whole = n_rows >= self.n_rows
        size = None if is_whole else rows_in_a_part(len(self.columns))

        def mine() -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
            drawn, firsts = list[pd.DataFrame](), dict[int, pd.DataFrame]()
            for part in self.parts(as_text, size, None if is_whole else progress):
                part = part.rename_axis(None)  # open files cannot be sent
                if is_whole:
                    drawn.append(part)
                    continue
                # Keyed by the rows' own numbers, so that the draw is the same however the files are shared out.
                lots = np.random.default_rng([seed % 2**64, part.index[0]]).random(len(part))
                drawn.append(part[lots < n_rows / self.n_rows])
                number = part.index[0] // _ROWS_OF_A_FILE
                if len(seen := firsts.get(number, part[:0])) <= MOST_CLASSES:
                    new = part.drop_duplicates(target)[: MOST_CLASSES + 1]
                    firsts[number] = pd.concat([seen, new]).drop_duplicates(target)
            return drawn, list(firsts.values())

        drawn, firsts = (
            [part for of_rank in ranks for part in of_rank] for ranks in zip(*self._together(mine), strict=True)
        )
        if not drawn:
            raise no_rows(self.name)
        # A column that is numbers in one part only has lost spellings there, such as 007.
        words = [set(part.select_dtypes(exclude="number").columns) for part in drawn]
        if as_text is not None and (mixed := set.union(*words) - set.intersection(*words) - set(as_text)):
            return self.sample(n_rows, target, {*as_text, *mixed}, seed, progress, are_classes)

        drawn = sorted((part for part in drawn if len(part)), key=lambda part: part.index[0]) or drawn
        frame = pd.concat(drawn) if len(drawn) > 1 else drawn[0]
        if firsts and len(classes := pd.concat(firsts).sort_index().drop_duplicates(target)) <= MOST_CLASSES:
            rare = classes[~classes[target].isin(frame[target].unique())]
            frame = pd.concat([frame, rare]) if len(rare) and are_classes(classes[target].dropna()) else frame
        return frame.set_axis(frame.index.rename(self))

    def _open(self, number: int) -> TableFile:
        try:
            return open_file(self._paths[number], self._names, self._reading)
        except InputError as error:
            if len(self._paths) == 1 or str(self._paths[number]) in str(error):
                raise
            raise InputError(f"In {self._paths[number]}: {error}") from None

    def _together(self, work: Callable[[], Value]) -> list[Value]:
        """Each process's result. A mistake in any is raised in all, so that none waits for it."""
        result: Value | Exception
        try:
            result = work()
        except (InputError, OSError) as error:
            result = error
        results = ops.gathered(result, self._group)
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results  # type: ignore[return-value]
