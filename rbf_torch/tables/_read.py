"""From a file to a DataFrame. The names that we are looking for find the header and the separator."""

import csv
import gzip
import io
import itertools
import warnings
import zlib
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import charset_normalizer
import pandas as pd

from rbf_torch.errors import InputError
from rbf_torch.tables._cells import GAPS, parse_numbers

_SEPARATORS = ",;\t|"
_LINES_SEARCHED_FOR_HEADER = 30


def read_table(
    path: str | Path, names: Collection[str], *, as_text: Collection[str] = (), header: bool = True
) -> pd.DataFrame:
    """Read a delimited text file, plain or gzipped. The index counts its rows from 0.

    Args:
        names: Columns that the table should have.
        as_text: Columns whose cells are kept as they were typed.
        header: If False, the columns are named 1, 2, 3 and so on.
    """
    path = Path(path)
    text = io.StringIO(_decoded(path), newline=None)
    lines = list(itertools.islice(text, _LINES_SEARCHED_FOR_HEADER))
    line, separator, cells = _first_row(path, lines, names if header else ())
    if header:
        _require_header(path, cells, names)
    labels = [cell or f"Unnamed: {index}" for index, cell in enumerate(cells)] if header else numbered(len(cells))

    text.seek(0)
    for _ in range(line + header):
        text.readline()
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                text,
                sep=separator,
                names=labels,
                index_col=False,
                dtype=dict.fromkeys(as_text, str),
                na_values=[""],
                keep_default_na=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"The rows of {path} do not all fit its {len(labels)} columns ({str(error).strip()}). "
            f"Close any open quote, and put quotes around cells that hold {separator!r}."
        ) from error

    # Spreadsheets leave empty rows at the end. Those inside stay, so that predictions line up.
    filled = frame.notna().any(axis=1).to_numpy().nonzero()[0]
    if len(filled) == 0:
        raise InputError(f"{path} has no rows under its header. Add some, or check that the file was saved whole.")
    return frame.iloc[: filled[-1] + 1]


def numbered(n_columns: int) -> list[str]:
    return [str(number) for number in range(1, n_columns + 1)]


def _decoded(path: Path) -> str:
    raw = path.read_bytes()
    try:
        raw = gzip.decompress(raw) if path.suffix.lower() == ".gz" else raw
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Copy or compress it again.") from error
    decoded = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save the table as CSV, in UTF-8.")
    return str(decoded)


def _first_row(path: Path, lines: list[str], names: Collection[str]) -> tuple[int, str, list[str]]:
    """The line, separator and cells of the row that holds most of the names, or else of the first row."""
    try:
        rows = [
            (
                number,
                separator,
                [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))],
            )
            for number, line in enumerate(lines)
            if line.strip(_SEPARATORS + " \n")
            for separator in _SEPARATORS
        ]
    except csv.Error as error:
        raise InputError(f"{path} does not look like a table ({error}). Save it as CSV.") from error
    if not rows:
        raise InputError(f"{path} is empty. A table needs a header, and rows under it.")
    wanted = set(names)
    best = max(rows, key=lambda row: (len(wanted.intersection(row[2])), len(row[2])))
    return best if wanted.intersection(best[2]) else max(rows[: len(_SEPARATORS)], key=lambda row: len(row[2]))


def _require_header(path: Path, cells: list[str], names: Collection[str]) -> None:
    found = [name for name in names if name in cells]
    numbers = parse_numbers(pd.Series(cells)).dropna()
    # Years, wavelengths and positions are numbers too, but as names they come in order.
    in_order = numbers.is_unique and numbers.is_monotonic_increasing
    is_data = 2 * len(numbers) > sum(cell.casefold() not in GAPS for cell in cells) and not (in_order and found)
    if is_data and parse_numbers(pd.Series(found, dtype=object)).notna().all():
        raise InputError(
            f"{path} starts with data, not with names of columns. Add a header row, or fit with --no-header, "
            "which names the columns 1, 2, 3 and so on."
        )
    for name, count in Counter(filter(None, cells)).items():
        if count > 1:
            raise InputError(f"{path} has {count} columns named {name!r}. Give each its own name.")
