"""Where a table ends: above any notes, totals and empty rows."""

import re
from collections.abc import Iterator

from rbf_torch.tables.cells import GAPS, is_number
from rbf_torch.tables.read._header import Row, rows_of

_TOTAL = re.compile(r"(grand |sub)?(totals?|summe|gesamt)\b.*", re.IGNORECASE)
_SUMMARY = re.compile(r"(sum|all|average|mean):?", re.IGNORECASE)  # which may well be a category too
_PROSE = re.compile(r"^[#*(©`]|[^\W\d]:( |$)|^(?>.*?[^\W\d]{2})[^ ]*+ [^ ]*+ ")
_ROWS_TO_COMPARE = 20


def footer(lines: list[str], header: Row) -> Iterator[Row]:
    """Of the last lines under the header, those that are no rows of the table, from the bottom up."""
    n_columns = len(header.cells)
    for end in range(len(lines), 0, -1):
        if not lines[end - 1].strip(f" \t\n\x1a{header.separator}"):
            yield Row(end - 1, end, header.separator, header.quote, [""] * (1 + lines[end - 1].count(header.separator)))
            continue
        row = next(rows_of(lines[end - 1 : end], header.separator, header.quote), None)
        # An odd number of quotes ends a cell of several lines.
        if row is None or n_columns == 1 or lines[end - 1].count(header.quote) % 2:
            return
        above = list(rows_of(lines[max(end - 1 - _ROWS_TO_COMPARE, 0) : end - 1], header.separator, header.quote))
        if row.filled and not (_is_note(row, above, header) or _is_total(row, above)):
            return
        yield row


def _is_note(row: Row, above: list[Row], header: Row) -> bool:
    text = row.cells[0]
    data = [other for other in above if len(other.filled) > 1]
    if not data or text.lower() in GAPS or is_number(text) or any(other.cells[0] == text for other in data):
        return False
    is_apart, is_prose = not above[-1].filled, _PROSE.search(text) is not None
    if len(row.cells) not in (len(header.cells), *(len(other.cells) for other in data[:-3])):
        return is_prose or is_apart or len(row.cells) == 1
    if len(row.filled) == 1:
        is_among_numbers = all(is_number(other.cells[0]) for other in data)
        is_among_prose = any(_PROSE.search(other.cells[0]) for other in data)
        is_code = re.fullmatch(r"\S*\d\S*", text) is not None
        return is_apart or (is_among_numbers and not is_code) or (is_prose and not is_among_prose)
    return is_apart and is_prose and not any(map(is_number, row.cells))


def _is_total(row: Row, above: list[Row]) -> bool:
    label = next((cell for cell in row.filled if not is_number(cell)), "")
    is_new = not any(label in other.cells for other in above)
    data = [other for other in above if other.filled]
    is_sparse = len(row.filled) < min((len(other.filled) for other in data), default=0)
    is_first, is_among_numbers = label == row.cells[0], all(is_number(other.cells[0]) for other in data)
    is_total = _TOTAL.fullmatch(label) and (is_first or is_sparse)
    is_summary = _SUMMARY.fullmatch(label) and (is_sparse or (is_first and (is_among_numbers or data[-1] != above[-1])))
    return bool(is_total or is_summary) and is_new and sum(map(is_number, row.filled)) == len(row.filled) - 1 > 0
