"""A DataFrame with the interface of a file, so that a long one is sampled and streamed as its file would be."""

from collections.abc import Collection, Iterator

import pandas as pd

from rbf_torch.errors import InputError
from rbf_torch.tables.cells import Origin, as_read


class InMemory(Origin):
    name = "the DataFrame"

    def __init__(self, frame: pd.DataFrame, header: bool) -> None:
        if not header:  # numbered from 1, its columns would not be those that `predict` finds under its labels
            raise InputError("no_header is for files. A DataFrame's columns go by their own labels, so leave it out.")
        self._frame = as_read(frame)
        self.columns, self.n_rows = list(self._frame.columns), len(frame)

    def first_cells(self, column: str) -> list[str]:
        return [*map(str, self._frame[column].iloc[:1_000].dropna())]

    def parts(self, as_text: Collection[str] | None, n_rows: int | None = None) -> Iterator[pd.DataFrame]:
        """Its columns keep their types, since no spelling can be lost."""
        size = n_rows or max(self.n_rows, 1)
        for start in range(0, self.n_rows, size):
            part = self._frame.iloc[start : start + size]
            yield part.set_axis(pd.RangeIndex(start, start + len(part), name=self))

    def place(self, row: int) -> str:
        if isinstance(origin := self._frame.index.name, Origin):
            return origin.place(int(self._frame.index[row]))
        return f"row {row + 1} of {self.name}"
