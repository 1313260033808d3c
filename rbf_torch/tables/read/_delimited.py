"""Text with a separator between its cells, parsed by pandas."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from rbf_torch.errors import InputError
from rbf_torch.tables.cells import Numbers, Origin, Reading
from rbf_torch.tables.read._layout import Layout
from rbf_torch.tables.read._misfits import Misfits, require_full_rows, require_short_cells, too_long_row

_MOST_COLUMNS_IN_BLOCKS = 1_000  # more make the blocks too short
_FEWEST_CHARACTERS_IN_BLOCKS, _ROWS_TO_SHOW_TYPES = 2**22, 1_000


class Delimited(Origin):
    def __init__(self, layout: Layout, reading: Reading) -> None:
        self.name, self.columns, self.separator = layout.name, layout.columns, layout.separator
        self.n_rows, self._layout, self._has_warned = layout.n_rows, layout, False
        # pandas would drop the cells that have no name. No label starts with a space.
        self._spare = [f" {number}" for number in range(len(self.columns), layout.n_cells)]
        self.is_plain = self._has_plain_numbers(reading)

    def first_cells(self, column: str) -> list[str]:
        at = self.columns.index(column)
        return [cells[at] for cells in self._layout.head if at < len(cells)]

    def parts(self, as_text: Collection[str] | None, n_rows: int | None = None) -> Iterator[pd.DataFrame]:
        """Frames of so many rows, or one of all. Columns `as_text`, or with None all, are kept as they were typed."""
        layout, misfits = self._layout, Misfits(self._layout)
        require_full_rows(layout)
        for frame in (self._in_parts(as_text, n_rows) if n_rows else [self._whole(as_text)]) if self.n_rows else ():
            if self._spare and frame[self._spare].notna().any(axis=None):
                raise too_long_row(layout)
            frame = frame[self.columns] if self._spare else frame
            frame.index.name = self
            require_short_cells(layout, frame)
            filled = _without_empty_rows(frame)
            if not self._has_warned:
                misfits.add(frame, filled)
            if len(rows := frame if layout.keeps_empty_rows else filled):
                yield rows
        if not self._has_warned:
            self._has_warned = True
            misfits.warn()

    def place(self, row: int) -> str:
        return self._layout.place(row)

    def _has_plain_numbers(self, reading: Reading) -> bool:
        """Whether pandas may parse them. It is fastest, but reads 1.234 as a fraction whatever stands beside it."""
        marked = [cell for cells in self._layout.head for cell in cells if "," in cell or "." in cell]
        cells = pd.Series(marked, dtype=object)
        is_comma = Numbers(cells[[("," in cell) for cell in cells]]).decimal == ","
        is_point = reading.decimal == "." or self.separator != ";" or Numbers(cells).decimal == "."
        return is_point and not is_comma and reading.decimal != ","

    def _whole(self, as_text: Collection[str] | None) -> pd.DataFrame:
        is_long = self._layout.text.n_characters >= _FEWEST_CHARACTERS_IN_BLOCKS
        if is_long and len(self.columns) <= _MOST_COLUMNS_IN_BLOCKS:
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
        layout = self._layout
        # Given a path, pandas parses on several threads.
        if layout.text.is_as_stored and layout.start <= 1 and layout.first.start == 0 and not layout.footer:
            return self._read_csv(layout.text.path, types, skiprows=layout.start, **options)
        with layout.opened() as file:
            return self._read_csv(file, types, **options)

    def _in_parts(self, as_text: Collection[str] | None, n_rows: int) -> Iterator[pd.DataFrame]:
        with self._layout.opened() as file, contextlib.suppress(StopIteration):
            reader = self._read_csv(file, self._types(as_text), low_memory=False, iterator=True)
            while True:
                with self._naming_misfits():
                    frame = reader.read(n_rows)
                yield frame

    def _read_csv(self, source: Any, types: Any, **options: Any) -> Any:
        layout, first = self._layout, self._layout.first
        with self._naming_misfits():
            return pd.read_csv(
                source,
                sep=first.separator,
                quotechar=first.quote,
                names=[*self.columns, *self._spare],
                index_col=False,
                dtype=types,
                na_values=[""],
                keep_default_na=False,
                skip_blank_lines=layout.skips_blank_lines,
                skipinitialspace=bool(layout.text.before_spaces & {ord(first.separator), ord("\n")}),  # it is slow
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
            raise too_long_row(self._layout, is_open="EOF inside string" in str(error)) from error


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """In a table of one column, an empty row is a gap."""
    is_empty = frame.iloc[:, 0].isna().to_numpy(copy=True)
    if frame.shape[1] == 1 or not is_empty.any():
        return frame
    is_empty[is_empty] = frame[is_empty].isna().all(axis=1)
    return frame[~is_empty] if is_empty.any() else frame
