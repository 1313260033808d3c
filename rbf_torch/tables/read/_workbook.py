"""A sheet of an xlsx workbook, as rows of cells."""

import datetime
import itertools
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from rbf_torch.errors import InputError, suggest, warn
from rbf_torch.tables.cells import Reading, matched
from rbf_torch.tables.read._containers import DAMAGE

_ROWS_SEARCHED = 100
_WIDEST_HOLE, _LONGEST_HOLE = 100, 1_000  # empty columns and rows, past which a lone cell is no part of the table
_DAMAGE = *DAMAGE, LookupError, SyntaxError, TypeError, AttributeError, ValueError


def sheet_rows(
    path: Path, file_name: str, names: Collection[str], reading: Reading, percent: Collection[str]
) -> Iterator[list[str]]:
    """Of the given sheet, or else the first that holds most of the names.

    A cell that is shown as 36% holds 0.36. It is read as 36% only in the columns where a model saw `percent` signs.
    """
    import openpyxl  # slow to load

    try:
        with path.open("rb") as file:

            def sheets(*, data_only: bool) -> dict[str, Any]:
                pages = {page.title: page for page in openpyxl.load_workbook(file, True, data_only=data_only)}
                for page in pages.values():
                    page.reset_dimensions()  # some programs write wrong ones
                return pages

            values = sheets(data_only=True)
            title = _chosen(values, names, reading.sheet, file_name)
            rows = _calculated(sheets(data_only=False)[title], values[title].iter_rows, file_name)
            as_text = partial(_as_text, decimal=reading.decimal or ".", percent=_columns_named(values[title], percent))
            yield from _table_in(rows, _width(values[title]), as_text, file_name)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{file_name} is not a whole xlsx workbook. Save the table as CSV, or as xlsx.") from error


def _chosen(pages: dict[str, Any], names: Collection[str], sheet: str | None, file_name: str) -> str:
    if not pages:
        raise InputError(
            f"{file_name} has no sheet that can be read, as with Strict Open XML. "
            "Save it as an ordinary Excel Workbook (xlsx), or as CSV."
        )
    if sheet is not None:
        if not (found := matched([sheet], pages)):
            raise InputError(f"{file_name} has no sheet {sheet!r}. {suggest(sheet, pages)}")
        return found[sheet]

    def n_names(page: Any) -> int:
        rows = page.iter_rows(max_row=_ROWS_SEARCHED)
        return max((len(matched(names, map(_as_text, row))) for row in rows), default=-1)

    counts = {title: n_names(page) for title, page in pages.items()}
    best, *others = (title for title, count in counts.items() if count == max(counts.values()))
    if others and (counts[best] > 0 or not names):
        warn(f"Read sheet {best!r} of {file_name}, and not {others[0]!r}. --sheet chooses another.")
    return best


def _width(page: Any) -> int:
    """To the right of that are notes."""
    rows = page.iter_rows(max_row=_ROWS_SEARCHED)
    used = sorted({cell.column for row in rows for cell in row if hasattr(cell, "column")})
    return next((left for left, right in itertools.pairwise(used) if right - left > _WIDEST_HOLE), max(used, default=0))


def _columns_named(page: Any, names: Collection[str]) -> set[int]:
    """Without a header, a column's name is its number."""
    cells = (cell for row in page.iter_rows(max_row=_ROWS_SEARCHED) for cell in row if cell.value) if names else ()
    return {cell.column for cell in cells if matched([_as_text(cell)], names) or str(cell.column) in names}


def _calculated(page: Any, results: Callable[[], Iterator[tuple]], file_name: str) -> Iterator[tuple]:
    """The rows, with results in place of formulas. A sheet that has none is parsed only once."""
    stored, n_passed = results(), 0
    first, first_lacking, n_lacking, are_zeros = None, None, 0, True
    for number, row in enumerate(page.iter_rows()):
        if formulas := [at for at, cell in enumerate(row) if cell.data_type == "f"]:
            row, n_passed = next(itertools.islice(stored, number - n_passed, None)), number + 1
            for cell in (row[at] for at in formulas):
                first, are_zeros = first or cell, are_zeros and cell.value == 0
                if cell.value is None and cell.data_type != "str":  # that type marks a result of ""
                    first_lacking, n_lacking = first_lacking or cell, n_lacking + 1
        yield row
    fix = "Open the workbook in a spreadsheet program, and save it again."
    if first_lacking:
        warn(
            f"{n_lacking:,} formula(s) in {file_name}, from cell {first_lacking.coordinate} on, were never calculated, "
            f"so they are read as gaps. {fix}"
        )
    elif first and are_zeros:  # XlsxWriter stores 0 for every result
        warn(f"Every formula in {file_name}, from cell {first.coordinate} on, gives 0, as if never calculated. {fix}")


def _table_in(rows: Iterator[tuple], width: int, as_text: Callable[[Any], str], file_name: str) -> Iterator[list[str]]:
    n_empty = 0
    for row in rows:
        if not row or not any(cells := [*map(as_text, row[:width])]):
            n_empty += 1
            continue
        if n_empty > _LONGEST_HOLE and sum(map(bool, cells)) == 1:
            cell = next(cell for cell in row if cell.value is not None)
            warn(f"Ignored cell {cell.coordinate} of {file_name}, which stands alone under {n_empty:,} empty rows.")
            n_empty += 1
            continue
        yield from [[""] * width] * n_empty
        yield cells + [""] * (width - len(cells))
        n_empty = 0


def _as_text(cell: Any, decimal: str = ".", percent: Collection[int] = ()) -> str:
    value = cell.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    elif type(value) in (int, float) and cell.column in percent and cell.number_format.endswith("%"):
        return f"{100 * value:.15g}%".replace(".", decimal)
    if type(value) is float:
        return str(value).replace(".", decimal)
    if type(value) is int and not cell.number_format.strip("0"):
        return str(value).zfill(len(cell.number_format))
    # A line for each row, so that a line's number is its row's.
    return "" if value is None else " ".join(str(value).splitlines()).strip()
