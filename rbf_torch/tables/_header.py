"""Where a table starts. The names that we are looking for find the header and the separator."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from rbf_torch.errors import InputError, suggest
from rbf_torch.tables._cells import GAPS, NUMBER

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Row:
    start: int  # lines before it
    end: int  # lines up to its end
    separator: str
    cells: list[str]

    def numbers(self) -> list[float]:
        return [float(cell) for cell in self.cells if re.fullmatch(NUMBER, cell)]

    def is_mostly_numbers(self) -> bool:
        return len(self.cells) > 1 and 2 * len(self.numbers()) > sum(cell.lower() not in GAPS for cell in self.cells)


def find_first_row(path: Path, lines: list[str], names: Collection[str] | None) -> Row:
    """The first row that holds most of the names. With None, there is no header: the first row of all."""
    rows = [row for separator in _SEPARATORS for row in _possible_headers(lines, separator)]
    if not rows:
        raise InputError(f"{path} is empty. A table needs a header, and rows under it.")
    if names is None:
        return max(rows, key=lambda row: (-row.start, len(row.cells)))

    wanted = set(names)
    header = max(rows, key=lambda row: (len(wanted & set(row.cells)), len(row.cells) > 1, -row.start, len(row.cells)))
    found = wanted & set(header.cells)
    if not found:
        header = max(rows, key=lambda row: (len(row.cells), -row.start))

    # Years and positions are numbers too, but as names they rise, or fall in even steps.
    steps = {after - before for before, after in itertools.pairwise(header.numbers())}
    in_order = all(step > 0 for step in steps) or (len(steps) == 1 and 0 not in steps)
    is_named = len(found) > 1 or any(in_order or not re.fullmatch(NUMBER, name) for name in found)
    if header.is_mostly_numbers() and not is_named:
        raise InputError(
            f"{path} starts with data, not with names of columns. Add a header row, or fit with --no-header, "
            "which names the columns 1, 2, 3 and so on."
        )
    if not found:
        raise missing_column(next(iter(names)), header.cells)
    for name, count in Counter(filter(None, header.cells)).items():
        if count > 1:
            raise InputError(f"{path} has {count} columns named {name!r}. Give each its own name.")
    return header


def missing_column(name: str, others: list[str]) -> InputError:
    return InputError(f"Column {name!r} is not in the table. {suggest(name, others) if others else 'Add it.'}")


def _possible_headers(lines: list[str], separator: str) -> Iterator[Row]:
    """Rows wider than all above them. A title is narrower than the header, and data is not wider."""
    reader, start, widest = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0, 0
    with contextlib.suppress(csv.Error):  # under the wrong separator, a wide row is one cell past csv's limit
        for cells in reader:
            width = max((place for place, cell in enumerate(cells, 1) if cell.strip(_SEPARATORS + " ")), default=0)
            if width > widest:
                yield Row(start, reader.line_num, separator, [cell.strip() for cell in cells])
            start, widest = reader.line_num, max(width, widest)
