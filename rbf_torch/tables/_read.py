"""From a file to a DataFrame."""

import gzip
import io
import itertools
import warnings
import zlib
from collections.abc import Collection
from pathlib import Path

import charset_normalizer
import pandas as pd

from rbf_torch.errors import InputError, warn
from rbf_torch.tables._header import find_first_row

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LINES_SEARCHED_FOR_HEADER = 100


def read_table(
    path: str | Path, names: Collection[str], *, as_text: Collection[str] | None = (), header: bool = True
) -> pd.DataFrame:
    """Read a delimited text file, plain or gzipped. The index counts its rows from 0.

    Args:
        names: Columns that the table should have.
        as_text: Columns whose cells are kept as they were typed. None means all.
        header: If False, the columns are named 1, 2, 3 and so on.
    """
    path = Path(path)
    text = io.StringIO(_decoded(path), newline=None)
    first = find_first_row(path, list(itertools.islice(text, _LINES_SEARCHED_FOR_HEADER)), names if header else None)
    separator = first.separator
    if header:
        labels = [cell or f"Unnamed: {index}" for index, cell in enumerate(first.cells)]
    else:
        labels = numbered(len(first.cells))

    text.seek(0)
    for _ in range(first.end if header else first.start):
        text.readline()
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                text,
                sep=separator,
                names=labels,
                index_col=False,
                dtype=str if as_text is None else dict.fromkeys(as_text, str),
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
    if ignored := len(frame) - 1 - filled[-1]:
        warn(f"Ignored {ignored:,} empty row(s) at the end of {path}.")
    return frame.iloc[: filled[-1] + 1]


def numbered(n_columns: int) -> list[str]:
    return [str(number) for number in range(1, n_columns + 1)]


def _decoded(path: Path) -> str:
    raw = path.read_bytes()
    try:
        raw = gzip.decompress(raw) if path.suffix.lower() == ".gz" else raw
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Copy or compress it again.") from error
    # Its statistics are made for prose, and take a UTF-8 table of numbers for Windows-1252. A sample of
    # one byte turns them off, which leaves the byte order mark and whether the bytes are valid UTF-8.
    decoded = charset_normalizer.from_bytes(
        raw, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if decoded is None or "\0" in str(decoded)[:1000]:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save the table as CSV, in UTF-8.")
    return str(decoded)
