"""Text with a separator between its cells."""

import contextlib
import csv
import itertools
import tempfile
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from rbf_torch.errors import InputError, warn
from rbf_torch.tables._cells import Source, most_bytes
from rbf_torch.tables._footer import footer
from rbf_torch.tables._header import Row, first_row, labels, lacks_first_name, rows_of
from rbf_torch.tables._layouts import space_splitter, spaced_rows
from rbf_torch.tables._limits import LONGEST_CELL, MOST_COLUMNS
from rbf_torch.tables._names import matched
from rbf_torch.tables._numbers import Numbers
from rbf_torch.tables._reading import Reading
from rbf_torch.tables._text import Text

_CELLS_IN_THE_HEAD = 20_000
_MOST_COLUMNS_IN_BLOCKS = 1_000  # more make the blocks too short


class Delimited(Source):
    """`name` is what messages call the file. With `names` of None, it has no header."""

    def __init__(self, text: Text, name: str, names: Collection[str] | None, reading: Reading) -> None:
        if any(max(map(line.count, ",;\t|")) >= max(MOST_COLUMNS, len(line) // 50) for line in text.head[:100]):
            raise too_many_columns(name)
        first = first_row(text.head, names)
        if first is None and max(map(len, text.head), default=0) > LONGEST_CELL:
            raise InputError(f"{name} starts with a cell of over {LONGEST_CELL:,} characters. Save the table as CSV.")
        if first is None:
            raise InputError(f"{name} is empty. A table needs a header, and rows under it.")
        self.separator = first.separator
        n_found = len(first.cells) - 1 if names is None else len(matched(names, first.cells))
        self._is_spaced = False
        if n_found == 0 and (spacing := space_splitter(text.head, text.opened, names)):
            self._copy, text = as_csv_text(spaced_rows(text.opened(), *spacing), name)
            first = next(row for row in rows_of(text.head, ",", '"') if row.filled)
            self.separator, self._is_spaced = " ", True
        below_first = itertools.islice(rows_of(text.head[first.end :], first.separator, first.quote), 10)
        if names is not None and lacks_first_name(first.cells, [row.cells for row in below_first if row.cells]):
            first = replace(first, cells=["", *first.cells])
        if names is None and (title := "".join(text.head[: first.start]).strip()):
            warn(f"Ignored the title of {name}, {title[:60]!r}.")
        if len(first.cells) > MOST_COLUMNS:
            raise too_many_columns(name)

        self.name, self.columns = name, labels(first, names, name)
        self._text, self._first, self._start = text, first, first.start if names is None else first.end
        below = max(text.n_lines - self._start, 0)
        self._footer = list(footer(text.tail[max(len(text.tail) - below, 0) :], first))
        self.n_rows = below - len(self._footer)  # at most
        self._has_warned = False

        rows = rows_of(text.head[self._start :], first.separator, first.quote)
        self._head = [row.cells for row in itertools.islice(rows, 2 + _CELLS_IN_THE_HEAD // len(self.columns))]
        self.is_plain = self._has_plain_numbers(reading)

    def first_cells(self, column: str) -> list[str]:
        at = self.columns.index(column)
        return [cells[at] for cells in self._head if at < len(cells)]

    def parts(self, as_text: Collection[str] | None, n_rows: int | None = None) -> Iterator[pd.DataFrame]:
        """Frames of so many rows, or one of all. Columns `as_text`, or with None all, are kept as they were typed."""
        n_empty = sum(len(row.cells) > 1 and not row.filled for row in self._footer)
        self._require_full_rows()
        joined: str | bool = False
        for frame in (self._in_parts(as_text, n_rows) if n_rows else self._whole(as_text)) if self.n_rows else ():
            frame.index.name = self
            self._require_short_cells(frame)
            joined = joined or (not self._has_warned and len(frame) < self.n_rows and self._joined_rows(frame))
            filled = _without_empty_rows(frame)
            n_empty += len(frame) - len(filled)
            if len(filled):
                yield filled
        if not self._has_warned:
            self._has_warned = True
            if n_empty:
                warn(f"Ignored {n_empty:,} empty row(s) of {self.name}.")
            if joined:
                warn(f"A quote at {joined} joins lines that look like rows into one cell. If they are, remove it.")
            if notes := [row.filled[0] for row in self._footer if row.filled]:
                warn(f"Ignored the footer of {self.name}, from {notes[-1][:60]!r} on.")

    def place(self, row: int) -> str:
        found = next(itertools.islice(self._rows(), row, None), None)
        return f"line {self._start + (row if found is None else found.start) + 1} of {self.name}"

    def _rows(self) -> Iterator[Row]:
        """Those that pandas counts. This is slow, so it serves only to tell where a fault is."""
        with self._text.opened(self._start, len(self._footer)) as file:
            lines = (line if line.strip(" \t\n") or self._first.separator in line else "\n" for line in file)
            yield from (row for row in rows_of(lines, self._first.separator, self._first.quote) if row.cells)

    def _has_plain_numbers(self, reading: Reading) -> bool:
        """Whether pandas may parse them. It is fastest, but reads 1.234 as a fraction whatever stands beside it."""
        cells = pd.Series([cell for cells in self._head for cell in cells if "," in cell or "." in cell], dtype=object)
        is_comma = Numbers(cells[[("," in cell) for cell in cells]]).decimal == ","
        is_point = reading.decimal == "." or self.separator != ";" or Numbers(cells).decimal == "."
        return is_point and not is_comma and reading.decimal != ","

    def _whole(self, as_text: Collection[str] | None) -> list[pd.DataFrame]:
        """In blocks, pandas is faster and needs less memory, but may find a column's type to differ between them."""
        mixed = pd.errors.DtypeWarning
        with contextlib.suppress(mixed), warnings.catch_warnings(action="error", category=mixed):
            return [self._at_once(as_text, in_blocks=len(self.columns) <= _MOST_COLUMNS_IN_BLOCKS)]
        return [self._at_once(as_text, in_blocks=False)]

    def _at_once(self, as_text: Collection[str] | None, *, in_blocks: bool) -> pd.DataFrame:
        # Given a path, pandas parses on several threads.
        if self._text.is_as_stored and self._start <= 1 and self._first.start == 0 and not self._footer:
            return self._read_csv(self._text.path, as_text, skiprows=self._start, low_memory=in_blocks)
        with self._text.opened(self._start, len(self._footer)) as file:
            return self._read_csv(file, as_text, low_memory=in_blocks)

    def _in_parts(self, as_text: Collection[str] | None, n_rows: int) -> Iterator[pd.DataFrame]:
        with self._text.opened(self._start, len(self._footer)) as file, contextlib.suppress(StopIteration):
            reader = self._read_csv(file, as_text, low_memory=False, iterator=True)
            while True:
                with self._naming_misfits():
                    frame = reader.read(n_rows)
                yield frame

    def _read_csv(self, source: Any, as_text: Collection[str] | None, **options: Any) -> Any:
        with self._naming_misfits():
            return pd.read_csv(
                source,
                sep=self._first.separator,
                quotechar=self._first.quote,
                names=self.columns,
                index_col=False,
                dtype=dict.fromkeys(as_text, str) if self.is_plain and as_text is not None else str,
                na_values=[""],
                keep_default_na=False,
                skipinitialspace=bool(self._text.before_spaces & {ord(self._first.separator), ord("\n")}),  # it is slow
                compression=None,
                **options,
            )

    @contextlib.contextmanager
    def _naming_misfits(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                yield
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            last = None
            for last in self._rows():
                if len(last.cells) > len(self.columns):
                    break
            is_open = "EOF inside string" in str(error)
            if is_open and last and last.end < self.n_rows:  # csv gave up on the next row, for its length
                last = replace(last, start=last.end)
            raise self._misfit(last, is_open=is_open) from error

    def _misfit(self, row: Row | None, *, is_open: bool = False) -> InputError:
        where = "" if row is None else f" Line {self._start + row.start + 1} has "
        what = "" if row is None else "a quote that is never closed." if is_open else f"{len(row.cells):,} cells."
        return InputError(
            f"The rows of {self.name} do not all fit its {len(self.columns):,} columns.{where}{what} "
            f"Close any open quote, and put quotes around cells that hold {self.separator!r}."
        )

    def _require_full_rows(self) -> None:
        """Where spaces separate, a short row does not tell which of its cells is missing."""
        for row in self._rows() if self._is_spaced else ():
            if len(row.cells) != len(self.columns):
                raise self._misfit(row)

    def _joined_rows(self, frame: pd.DataFrame) -> str | bool:
        """The place of a cell that has as many separators for each of its line ends as a row has."""
        for _, column in frame.select_dtypes(exclude=["number", "bool"]).items():
            cells = column.astype(str)
            for row, cell in cells[cells.str.contains("\n", regex=False, na=False)].items():
                if cell.count(self._first.separator) == cell.count("\n") * (len(self.columns) - 1) > 1:
                    return self.place(row)
        return False

    def _require_short_cells(self, frame: pd.DataFrame) -> None:
        for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
            if isinstance(column.dtype, pd.StringDtype) and most_bytes(column) <= LONGEST_CELL:  # far quicker to find
                continue
            lengths = column.astype(str).str.len().fillna(0).to_numpy()
            if lengths.max(initial=0) > LONGEST_CELL:
                raise InputError(
                    f"Column {name!r} has a cell of {int(lengths.max()):,} characters, at "
                    f"{self.place(frame.index[lengths.argmax()])}. Close any open quote, or cut it to {LONGEST_CELL:,}."
                )


def as_csv_text(rows: Iterable[list[str]], name: str) -> tuple[Any, Text]:
    """A temporary folder, which lasts as long as it is held, and the text of the rows in it."""
    folder = tempfile.TemporaryDirectory(prefix="rbf-torch-")
    path = Path(folder.name, "table.csv")
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
    return folder, Text.surveyed(path, name, "utf-8")


def too_many_columns(name: str) -> InputError:
    return InputError(f"{name} has over {MOST_COLUMNS:,} columns, which is the limit. Keep those that matter most.")


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """In a table of one column, an empty row is a gap."""
    is_empty = frame.iloc[:, 0].isna().to_numpy(copy=True)
    if frame.shape[1] == 1 or not is_empty.any():
        return frame
    is_empty[is_empty] = frame[is_empty].isna().all(axis=1)
    return frame[~is_empty] if is_empty.any() else frame
