"""Text with a separator between its cells."""

import contextlib
import csv
import itertools
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbf_torch.errors import InputError, warn
from rbf_torch.tables._aligned import mixes_blanks, space_splitter, spaced_rows
from rbf_torch.tables._cells import Source, most_bytes
from rbf_torch.tables._footer import footer
from rbf_torch.tables._header import Row, first_row, labels, lacks_first_name, rows_of
from rbf_torch.tables._limits import LONGEST_CELL, MOST_COLUMNS
from rbf_torch.tables._names import matched
from rbf_torch.tables._numbers import Numbers
from rbf_torch.tables._reading import Reading
from rbf_torch.tables._text import Text

_CELLS_IN_THE_HEAD = 20_000
_MOST_COLUMNS_IN_BLOCKS = 1_000  # more make the blocks too short
_FEWEST_CHARACTERS_IN_BLOCKS, _ROWS_TO_SHOW_TYPES = 2**22, 1_000


class Delimited(Source):
    """`name` is what messages call the file. With `names` of None, it has no header."""

    def __init__(
        self, text: Text, name: str, names: Collection[str] | None, reading: Reading, *, keeps_empty_rows: bool = False
    ) -> None:
        if any(max(map(line.count, ",;\t|")) >= max(MOST_COLUMNS, len(line) // 50) for line in text.head[:100]):
            raise too_many_columns(name)
        first = first_row(text.head, names)
        if first is None and max(map(len, text.head), default=0) > LONGEST_CELL:
            raise InputError(f"{name} starts with a cell of over {LONGEST_CELL:,} characters. Save the table as CSV.")
        if first is None:
            raise InputError(f"{name} is empty. A table needs a header, and rows under it.")
        self.separator = first.separator
        n_found = len(matched(names, first.cells)) if names else len(first.cells) - 1
        self._is_spaced = False
        may_be_spaced = n_found == 0 or mixes_blanks(text.head, first)
        if may_be_spaced and (spacing := space_splitter(text.head, text.opened, names)):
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
        if keeps_empty_rows and not any(row.filled for row in self._footer):
            self._footer = list(itertools.takewhile(lambda row: len(row.cells) == 1, self._footer))
        self._n_lines, self._keeps_empty_rows, self._has_warned = below - len(self._footer), keeps_empty_rows, False
        # In a table of one column, a blank line is a row whose cell is empty.
        self._skips_blank_lines = len(self.columns) > 1 or not keeps_empty_rows
        outside = [*text.head[: self._start], *text.tail[len(text.tail) - len(self._footer) :]]
        self.n_rows = self._n_lines - self._skips_blank_lines * (text.n_blank_lines - outside.count("\n"))  # at most

        rows = rows_of(text.head[self._start :], first.separator, first.quote)
        self._head = [row.cells for row in itertools.islice(rows, 2 + _CELLS_IN_THE_HEAD // len(self.columns))]
        # pandas lets every row be as long as the first, and would drop the cells that have no name.
        self._n_spare = max(len(next(filter(None, self._head), ())) - len(self.columns), 0)
        self.is_plain = self._has_plain_numbers(reading)

    def first_cells(self, column: str) -> list[str]:
        at = self.columns.index(column)
        return [cells[at] for cells in self._head if at < len(cells)]

    def parts(self, as_text: Collection[str] | None, n_rows: int | None = None) -> Iterator[pd.DataFrame]:
        """Frames of so many rows, or one of all. Columns `as_text`, or with None all, are kept as they were typed."""
        n_empty, n_read, may_be_short = 0, 0, False
        self._require_full_rows()
        joined: str | bool = False
        for frame in (self._in_parts(as_text, n_rows) if n_rows else [self._whole(as_text)]) if self.n_rows else ():
            if self._n_spare and frame.iloc[:, -self._n_spare :].notna().any(axis=None):
                raise self._misfit(next(row for row in self._rows() if row.width > len(self.columns)))
            frame = frame[self.columns] if self._n_spare else frame
            frame.index.name = self
            self._require_short_cells(frame)
            joined = joined or (not self._has_warned and len(frame) < self.n_rows and self._joined_rows(frame))
            filled = _without_empty_rows(frame)
            n_empty, n_read = n_empty + len(frame) - len(filled), n_read + len(frame)
            may_be_short = may_be_short or filled.iloc[:, -1].hasnans
            if len(rows := frame if self._keeps_empty_rows else filled):
                yield rows
        if not self._has_warned:
            self._has_warned = True
            self._warn_of_empty_rows(n_empty)
            if may_be_short and self._n_separators() != n_read * (len(self.columns) + self._n_spare - 1):
                self._warn_of_short_rows()
            if joined:
                warn(f"A quote at {joined} joins lines that look like rows into one cell. If they are, remove it.")
            if notes := [(above, row.filled[0]) for above, row in enumerate(self._footer) if row.filled]:
                above, note = notes[-1]
                warn(f"Ignored the footer of {self.name}, from {note[:60]!r} at line {self._text.n_lines - above} on.")

    def place(self, row: int) -> str:
        found = next(itertools.islice(self._rows(), row, None), None)
        return f"line {self._start + (row if found is None else found.start) + 1} of {self.name}"

    def _rows(self) -> Iterator[Row]:
        """Those that pandas counts. This is slow, so it serves only to tell where a fault is."""
        with self._text.opened(self._start, len(self._footer)) as file:
            lines = (line if line.strip(" \t\n") or self._first.separator in line else "\n" for line in file)
            rows = rows_of(lines, self._first.separator, self._first.quote)
            yield from (row for row in rows if row.cells or not self._skips_blank_lines)

    def _warn_of_empty_rows(self, n_empty: int) -> None:
        if self._keeps_empty_rows and n_empty:
            warn(f"{self.name} has {n_empty:,} empty row(s). They are kept, so that results line up with its rows.")
        elif n_empty := n_empty + sum(len(row.cells) > 1 and not row.filled for row in self._footer):
            warn(f"Ignored {n_empty:,} empty row(s) of {self.name}.")

    def _n_separators(self) -> int:
        """Outside quotes. pandas does not tell a short row from empty cells, and this is far quicker than `_rows`."""
        count, is_quoted = 0, False
        with self._text.opened(self._start, len(self._footer)) as file:
            while block := file.read(2**20):
                pieces = block.split(self._first.quote)
                count += "".join(pieces[is_quoted::2]).count(self._first.separator)
                is_quoted ^= len(pieces) % 2 == 0
        return count

    def _warn_of_short_rows(self) -> None:
        width = self._first.width or len(self.columns)  # a separator at the header's end makes no column
        short = (row for row in self._rows() if len(row.cells) < width and row.filled)
        if first := next(short, None):
            more = f", and {n_more:,} more line(s) are short too" if (n_more := sum(1 for _ in short)) else ""
            warn(
                f"At line {self._start + first.start + 1} of {self.name} there are {len(first.cells):,} cells for "
                f"{width:,} columns{more}. The last columns get gaps, so check that no other cell is the missing one."
            )

    def _has_plain_numbers(self, reading: Reading) -> bool:
        """Whether pandas may parse them. It is fastest, but reads 1.234 as a fraction whatever stands beside it."""
        cells = pd.Series([cell for cells in self._head for cell in cells if "," in cell or "." in cell], dtype=object)
        is_comma = Numbers(cells[[("," in cell) for cell in cells]]).decimal == ","
        is_point = reading.decimal == "." or self.separator != ";" or Numbers(cells).decimal == "."
        return is_point and not is_comma and reading.decimal != ","

    def _whole(self, as_text: Collection[str] | None) -> pd.DataFrame:
        if self._text.n_characters >= _FEWEST_CHARACTERS_IN_BLOCKS and len(self.columns) <= _MOST_COLUMNS_IN_BLOCKS:
            try:
                return self._in_blocks(as_text)
            except InputError:
                raise
            except (TypeError, ValueError):  # a column holds more than its first rows showed
                pass
        return self._at_once(self._types(as_text), low_memory=False)

    def _in_blocks(self, as_text: Collection[str] | None) -> pd.DataFrame:
        """Faster and smaller, but pandas must be told the types, or each block would get its own."""
        head = self._at_once(self._types(as_text), low_memory=False, nrows=_ROWS_TO_SHOW_TYPES)
        integers = head.select_dtypes("integer").columns  # which may have gaps further down
        frame = self._at_once(dict(head.dtypes) | dict.fromkeys(integers, np.dtype(float)), low_memory=True)
        for name in integers:
            if (np.abs(values := frame[name].to_numpy()) >= 2**53).any():
                raise ValueError("whole numbers have lost digits")
            if (values == values.round()).all():
                frame[name] = values.astype(np.int64)
        return frame

    def _types(self, as_text: Collection[str] | None) -> Any:
        return dict.fromkeys(as_text, str) if self.is_plain and as_text is not None else str

    def _at_once(self, types: Any, **options: Any) -> pd.DataFrame:
        # Given a path, pandas parses on several threads.
        if self._text.is_as_stored and self._start <= 1 and self._first.start == 0 and not self._footer:
            return self._read_csv(self._text.path, types, skiprows=self._start, **options)
        with self._text.opened(self._start, len(self._footer)) as file:
            return self._read_csv(file, types, **options)

    def _in_parts(self, as_text: Collection[str] | None, n_rows: int) -> Iterator[pd.DataFrame]:
        with self._text.opened(self._start, len(self._footer)) as file, contextlib.suppress(StopIteration):
            reader = self._read_csv(file, self._types(as_text), low_memory=False, iterator=True)
            while True:
                with self._naming_misfits():
                    frame = reader.read(n_rows)
                yield frame

    def _read_csv(self, source: Any, types: Any, **options: Any) -> Any:
        with self._naming_misfits():
            return pd.read_csv(
                source,
                sep=self._first.separator,
                quotechar=self._first.quote,
                names=[*self.columns, *(f" {number}" for number in range(self._n_spare))],  # no label starts so
                index_col=False,
                dtype=types,
                na_values=[""],
                keep_default_na=False,
                skip_blank_lines=self._skips_blank_lines,
                skipinitialspace=bool(self._text.before_spaces & {ord(self._first.separator), ord("\n")}),  # it is slow
                compression=None,
                **options,
            )

    @contextlib.contextmanager
    def _naming_misfits(self) -> Iterator[None]:
        try:
            yield
        except pd.errors.ParserError as error:
            if "read(nbytes) on source failed" in str(error):  # pandas passes on every other error of the file
                raise KeyboardInterrupt from None
            last = None
            for last in self._rows():
                if len(last.cells) > len(self.columns) + self._n_spare:
                    break
            is_open = "EOF inside string" in str(error)
            if is_open and last and last.end < self._n_lines:  # csv gave up on the next row, for its length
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
