"""Where a table starts. The names that we are looking for find the header and the separator."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from rbf_torch.errors import InputError
from rbf_torch.tables.cells import GAPS, NUMBER, is_number, matched, missing_columns, numbered

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 100
_MOST_TITLES = 30  # that are as full as the header


@dataclass(frozen=True)
class Row:
    start: int  # lines before it
    end: int  # lines up to its end
    separator: str
    quote: str
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip(_SEPARATORS + " ")]

    @property
    def width(self) -> int:
        """Without the empty cells at its end."""
        return len(self.cells) - next((count for count, cell in enumerate(reversed(self.cells)) if cell), 0)

    def is_mostly_numbers(self) -> bool:
        cells = [cell for cell in self.cells if cell.lower() not in GAPS]
        return len(self.cells) > 1 and 2 * sum(map(is_number, cells)) > len(cells)


def rows_of(lines: Iterable[str], separator: str, quote: str) -> Iterator[Row]:
    reader, start = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True), 0
    with contextlib.suppress(csv.Error):  # under the wrong separator, a wide row is one cell past csv's limit
        for cells in reader:
            yield Row(start, reader.line_num, separator, quote, [cell.strip() for cell in cells])
            start = reader.line_num


def first_row(lines: list[str], names: Collection[str] | None) -> Row | None:
    """The first row that holds most of the names. With None, there is no header: the first row of data."""
    candidates: list[tuple[tuple[int, ...], Row]] = []
    for separator in _SEPARATORS:
        quote = _quote("".join(lines)[: 2**20], separator)
        rows = [row for row in itertools.islice(rows_of(lines, separator, quote), _LINES_SEARCHED) if row.filled]
        if not rows:
            continue
        ((usual, count),) = Counter(len(row.cells) for row in reversed(rows)).most_common(1)
        if names is None:
            # Decimal commas split every line evenly too, so any other separator that does is the one.
            is_even = count > len(rows) / 2
            shaped = (row for row in rows if len(row.cells) >= usual or not is_even)
            data = (row for row in shaped if usual == 1 or len(row.filled) > 1 or " " not in row.filled[0])
            candidates.append(((is_even and separator != ",", count) if usual > 1 else (), next(data, rows[0])))
        for row in _possible_headers(rows) if names is not None else ():
            width, n_found = len(row.cells), len(matched(names or (), row.cells))
            fits, has_words = width >= usual > 1, n_found > 0 and not all(map(is_number, row.filled))
            rank = n_found, has_words, fits, fits and len(row.filled) > 1, width > 1, -row.start, width, width == usual
            candidates.append((rank, row))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def lacks_first_name(header: list[str], rows: list[list[str]]) -> bool:
    """R writes no name at all over its row numbers."""
    numbers = numbered(len(rows))
    return len(rows) > 1 and [row[0] for row in rows if len(row) == len(header) + 1 and row[-1]] == numbers


def labels(row: Row, names: Collection[str] | None, file_name: str) -> list[str]:
    """The columns' names, if the row is a header that holds some of those asked for."""
    if names is None:
        return numbered(len(row.cells))
    found = matched(names, row.cells)
    # Years and positions are numbers too, but as names they rise, or fall in even steps.
    numbers = [float(cell) for cell in row.cells if re.fullmatch(NUMBER, cell)]
    steps = {after - before for before, after in itertools.pairwise(numbers)}
    in_order = all(step > 0 for step in steps) or (len(steps) == 1 and 0 not in steps)
    is_named = not names or len(found) > 1 or any(in_order or not re.fullmatch(NUMBER, name) for name in found)
    if row.is_mostly_numbers() and not is_named:
        raise InputError(
            f"{file_name} starts with data, not with names of columns. Add a header row, or fit with --no-header, "
            "which names the columns 1, 2, 3 and so on."
        )
    if names and not found:
        error = missing_columns(list(names)[:-1] or list(names), row.filled)  # a model's target is last, and optional
        is_position = len(names) == 1 and next(iter(names)) in numbered(len(row.cells))
        raise InputError(f"{error}{' If the first row is data, use --no-header.' * is_position}")
    # Beside a model's columns, any others are ignored.
    return unique_labels(row.cells, file_name, found.values() if len(names) > 1 else None)


def unique_labels(cells: list[str], file_name: str, used: Collection[str] | None = None) -> list[str]:
    counts = Counter(filter(None, cells))
    for name, count in counts.items():
        if count > 1 and (used is None or name in used):
            raise InputError(f"{file_name} has {count} columns named {name!r}. Give each its own name.")
    names = []
    for index, cell in enumerate(cells):
        others = (f"Unnamed: {index}{f'.{number}' if number else ''}" for number in itertools.count())
        names.append(cell if counts[cell] == 1 else next(name for name in others if name not in counts))
    return names


def _possible_headers(rows: list[Row]) -> Iterator[Row]:
    """A row under one of its own shape that is as full is data, unless it has a word where numbers follow."""
    fullest: dict[int, int] = {}
    for at, row in enumerate(rows):
        n_filled = len(row.filled) + (not row.cells[0])  # a column of row numbers has no name
        is_fullest = n_filled > max(fullest.get(len(row.cells), 0), fullest.get(row.width, 0))
        if is_fullest or (at < _MOST_TITLES and _is_over_numbers(row, rows[at + 1 : at + 4])):
            yield row
        fullest[len(row.cells)] = max(n_filled, fullest.get(len(row.cells), 0))


def _is_over_numbers(row: Row, below: list[Row]) -> bool:
    columns = itertools.islice(zip(row.cells, *(other.cells for other in below), strict=False), _LINES_SEARCHED)
    return any(
        cells and cell.lower() not in GAPS and not is_number(cell) and all(map(is_number, cells))
        for cell, *cells in columns
    )


def _quote(text: str, separator: str) -> str:
    if "'" not in text:
        return '"'
    edge = f"[{separator}\n]"
    cells = (f"(?<={edge}) *{q}(?:[^{q}\n]|{q}{q})*+{q} *(?={edge})" for q in "'\"")
    single, double = (len(re.findall(cell, f"\n{text}\n")) for cell in cells)
    opened = len(re.findall(f"{edge} *'", f"\n{text}"))  # those that are never closed are apostrophes
    return "'" if single > max(double, 0.8 * opened) else '"'
