"""Rows of text that do not fit their table, and what to say of them."""

from dataclasses import replace

import pandas as pd

from rbf_torch.errors import InputError, warn
from rbf_torch.tables.cells import LONGEST_CELL, most_bytes
from rbf_torch.tables.read._header import Row
from rbf_torch.tables.read._layout import Layout


class Misfits:
    """Those that do not stop the reading, over one pass through a table's parts."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._n_read, self._n_empty = layout, 0, 0
        self._may_be_short, self._joined = False, ""

    def add(self, frame: pd.DataFrame, filled: pd.DataFrame) -> None:
        """Take note of some rows, and of those among them that are not empty."""
        self._n_read, self._n_empty = self._n_read + len(frame), self._n_empty + len(frame) - len(filled)
        self._may_be_short = self._may_be_short or filled.iloc[:, -1].hasnans
        if not self._joined and len(frame) < self._layout.n_rows:
            self._joined = self._place_of_joined_rows(frame)

    def warn(self) -> None:
        layout, name = self._layout, self._layout.name
        if layout.keeps_empty_rows and self._n_empty:
            warn(f"{name} has {self._n_empty:,} empty row(s). They are kept, so that results line up with its rows.")
        elif n_empty := self._n_empty + sum(len(row.cells) > 1 and not row.filled for row in layout.footer):
            warn(f"Ignored {n_empty:,} empty row(s) of {name}.")
        if self._may_be_short and self._n_separators() != self._n_read * (layout.n_cells - 1):
            self._warn_of_short_rows()
        if self._joined:
            warn(f"A quote at {self._joined} joins lines that look like rows into one cell. If they are, remove it.")
        if notes := [(above, row.filled[0]) for above, row in enumerate(layout.footer) if row.filled]:
            above, note = notes[-1]
            warn(f"Ignored the footer of {name}, from {note[:60]!r} at line {layout.text.n_lines - above} on.")

    def _n_separators(self) -> int:
        """Outside quotes. pandas does not tell a short row from empty cells, and this is far quicker than parsing."""
        count, is_quoted, first = 0, False, self._layout.first
        with self._layout.opened() as file:
            while block := file.read(2**20):
                pieces = block.split(first.quote)
                count += "".join(pieces[is_quoted::2]).count(first.separator)
                is_quoted ^= len(pieces) % 2 == 0
        return count

    def _warn_of_short_rows(self) -> None:
        layout = self._layout
        width = layout.first.width or len(layout.columns)  # a separator at the header's end makes no column
        short = (row for row in layout.rows() if len(row.cells) < width and row.filled)
        if first := next(short, None):
            more = f", and {n_more:,} more line(s) are short too" if (n_more := sum(1 for _ in short)) else ""
            warn(
                f"At line {layout.line_of(first)} of {layout.name} there are {len(first.cells):,} cells for "
                f"{width:,} columns{more}. The last columns get gaps, so check that no other cell is the missing one."
            )

    def _place_of_joined_rows(self, frame: pd.DataFrame) -> str:
        """Of a cell that has as many separators for each of its line ends as a row has."""
        for _, column in frame.select_dtypes(exclude=["number", "bool"]).items():
            cells = column.astype(str)
            for row, cell in cells[cells.str.contains("\n", regex=False, na=False)].items():
                if cell.count(self._layout.first.separator) == cell.count("\n") * (len(frame.columns) - 1) > 1:
                    return self._layout.place(row)
        return ""


def too_long_row(layout: Layout, *, is_open: bool = False) -> InputError:
    """For the first row with too many cells, or else the last, where a quote `is_open` to the end of the file."""
    last = None
    for last in layout.rows():
        if last.width > len(layout.columns) or len(last.cells) > layout.n_cells:
            break
    if is_open and last and last.end < layout.n_lines:  # csv gave up on the next row, for its length
        last = replace(last, start=last.end)
    return _misfit(layout, last, is_open=is_open)


def require_full_rows(layout: Layout) -> None:
    """Where spaces separate, a short row does not tell which of its cells is missing."""
    for row in layout.rows() if layout.is_aligned else ():
        if len(row.cells) != len(layout.columns):
            raise _misfit(layout, row)


def require_short_cells(layout: Layout, frame: pd.DataFrame) -> None:
    for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        if isinstance(column.dtype, pd.StringDtype) and most_bytes(column) <= LONGEST_CELL:  # far quicker to find
            continue
        lengths = column.astype(str).str.len().fillna(0).to_numpy()
        if lengths.max(initial=0) > LONGEST_CELL:
            raise InputError(
                f"Column {name!r} has a cell of {int(lengths.max()):,} characters, at "
                f"{layout.place(frame.index[lengths.argmax()])}. Close any open quote, or cut it to {LONGEST_CELL:,}."
            )


def _misfit(layout: Layout, row: Row | None, *, is_open: bool = False) -> InputError:
    where = "" if row is None else f" Line {layout.line_of(row)} has "
    what = "" if row is None else "a quote that is never closed." if is_open else f"{len(row.cells):,} cells."
    return InputError(
        f"The rows of {layout.name} do not all fit its {len(layout.columns):,} columns.{where}{what} "
        f"Close any open quote, and put quotes around cells that hold {layout.separator!r}."
    )
