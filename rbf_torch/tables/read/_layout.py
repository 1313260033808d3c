"""Where a table lies in its text: its separator, its header and its footer."""

import csv
import itertools
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from rbf_torch.errors import InputError, warn
from rbf_torch.tables.cells import LONGEST_CELL, MOST_COLUMNS, matched
from rbf_torch.tables.read._aligned import mixes_blanks, space_splitter, spaced_rows
from rbf_torch.tables.read._decoding import Excerpt, Text
from rbf_torch.tables.read._footer import footer
from rbf_torch.tables.read._header import Row, first_row, labels, lacks_first_name, rows_of

_CELLS_IN_THE_HEAD = 20_000


class Layout:
    """`name` is what messages call the file. With `names` of None, it has no header.

    Attributes:
        first: The header, or else the first row of data.
        start: The lines before the data.
        footer: The lines after it, from the bottom up.
        head: The cells of its first rows.
    """

    def __init__(self, text: Text, name: str, names: Collection[str] | None, *, keeps_empty_rows: bool) -> None:
        first, self.is_aligned = _first_row(text, name, names), False
        n_found = len(matched(names, first.cells)) if names else len(first.cells) - 1
        may_be_aligned = n_found == 0 or mixes_blanks(text.head, first, name)
        if may_be_aligned and (spacing := space_splitter(text.head, text.opened, names)):
            self._copy, text = as_csv_text(spaced_rows(text.opened(), *spacing), name)
            first, self.is_aligned = next(row for row in rows_of(text.head, ",", '"') if row.filled), True
        below_first = itertools.islice(rows_of(text.head[first.end :], first.separator, first.quote), 10)
        if names is not None and lacks_first_name(first.cells, [row.cells for row in below_first if row.cells]):
            first = replace(first, cells=["", *first.cells])
        if names is None and (title := "".join(text.head[: first.start]).strip()):
            warn(f"Ignored the title of {name}, {title[:60]!r}.")
        if len(first.cells) > MOST_COLUMNS:
            raise too_many_columns(name)
        self.name, self.text, self.first, self.columns = name, text, first, labels(first, names, name)
        self.separator = " " if self.is_aligned else first.separator
        self.start = first.start if names is None else first.end

        below = max(text.n_lines - self.start, 0)
        self.footer = list(footer(text.tail[max(len(text.tail) - below, 0) :], first))
        if keeps_empty_rows and not any(row.filled for row in self.footer):
            self.footer = list(itertools.takewhile(lambda row: len(row.cells) == 1, self.footer))
        self.keeps_empty_rows, self.n_lines = keeps_empty_rows, below - len(self.footer)
        # In a table of one column, a blank line is a row whose cell is empty.
        self.skips_blank_lines = len(self.columns) > 1 or not keeps_empty_rows
        outside = [*text.head[: self.start], *text.tail[len(text.tail) - len(self.footer) :]]
        self.n_rows = self.n_lines - self.skips_blank_lines * (text.n_blank_lines - outside.count("\n"))  # at most

        rows = rows_of(text.head[self.start :], first.separator, first.quote)
        self.head = [row.cells for row in itertools.islice(rows, 2 + _CELLS_IN_THE_HEAD // len(self.columns))]
        # Separators may end each line, so the first row sets how many cells a row has.
        self.n_cells = max(len(next(filter(None, self.head), ())), len(self.columns))

    def opened(self) -> Excerpt:
        """The lines of data."""
        return self.text.opened(self.start, len(self.footer))

    def rows(self) -> Iterator[Row]:
        """Those that pandas counts. This is slow, so it serves only to tell where a fault is."""
        with self.opened() as file:
            lines = (line if line.strip(" \t\n") or self.first.separator in line else "\n" for line in file)
            rows = rows_of(lines, self.first.separator, self.first.quote)
            yield from (row for row in rows if row.cells or not self.skips_blank_lines)

    def line_of(self, row: Row) -> int:
        return self.start + row.start + 1

    def place(self, row: int) -> str:
        found = next(itertools.islice(self.rows(), row, None), None)
        return f"line {self.start + row + 1 if found is None else self.line_of(found)} of {self.name}"


def as_csv_text(rows: Iterable[list[str]], name: str) -> tuple[Any, Text]:
    """A temporary folder, which lasts as long as it is held, and the text of the rows in it."""
    folder = tempfile.TemporaryDirectory(prefix="rbf-torch-")
    path = Path(folder.name, "table.csv")
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
    return folder, Text.surveyed(path, name, "utf-8")


def too_many_columns(name: str) -> InputError:
    return InputError(f"{name} has over {MOST_COLUMNS:,} columns, which is the limit. Keep those that matter most.")


def _first_row(text: Text, name: str, names: Collection[str] | None) -> Row:
    if any(max(map(line.count, ",;\t|")) >= max(MOST_COLUMNS, len(line) // 50) for line in text.head[:100]):
        raise too_many_columns(name)
    if (first := first_row(text.head, names)) is not None:
        return first
    if max(map(len, text.head), default=0) > LONGEST_CELL:
        raise InputError(f"{name} starts with a cell of over {LONGEST_CELL:,} characters. Save the table as CSV.")
    raise InputError(f"{name} is empty. A table needs a header, and rows under it.")
