"""From a file of any kind to a DataFrame."""

import contextlib
import sys
import threading
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from rbf_torch.errors import InputError
from rbf_torch.tables._containers import container_of, copied, require_text, unzipped
from rbf_torch.tables._delimited import Delimited
from rbf_torch.tables._layout import Layout, as_csv_text
from rbf_torch.tables._names import matched
from rbf_torch.tables._notation import Habits
from rbf_torch.tables._numbers import Numbers
from rbf_torch.tables._parquet import Parquet
from rbf_torch.tables._reading import Reading
from rbf_torch.tables._text import Text
from rbf_torch.tables._workbook import sheet_rows

TableFile = Delimited | Parquet
CELLS_IN_A_PART = 2**20
# pandas saves and restores the process's warning filters as it parses, and two threads would restore each other's.
_ONE_AT_A_TIME = threading.RLock()


def read_table(
    path: str | Path,
    names: Collection[str],
    *,
    as_text: Collection[str] | None = (),
    header: bool = True,
    reading: Reading | None = None,
) -> pd.DataFrame:
    """Read delimited or aligned text, plain or compressed, Parquet or xlsx. The index counts its rows from 0.

    Numbers that are not plain stay text here. `prepare` and `TableModel` read them.

    Args:
        path: "-" is standard input.
        names: Columns that the table should have.
        as_text: Columns whose cells are kept as they were typed. None means all.
        header: If False, the columns are named 1, 2, 3 and so on.
    """
    with _ONE_AT_A_TIME:
        file = open_file(path, names if header else None, reading or Reading())
        texts = file.columns if as_text is None else list(matched(as_text, file.columns).values())
        if not (frames := list(file.parts(texts))):
            raise no_rows(file.name)
        frame = frames[0].reset_index(drop=True)
        is_all_text = isinstance(file, Delimited) and not file.is_plain
        for name in frame.columns.difference(texts) if is_all_text else ():
            with contextlib.suppress(ValueError):
                values = pd.to_numeric(frame[name])
                frame[name] = frame[name] if Numbers(frame[name]).are_ambiguous().any() else values
        return frame


def open_file(
    path: str | Path, names: Collection[str] | None, reading: Reading, usual: Habits | None = None
) -> TableFile:
    """Find the header by the names, or with None number the columns. The file can then be read many times.

    `usual` are the habits of the model that the table is read for, if any. Then empty rows are rows too.
    """
    name, path, copies = shown_name(path), Path(path), []
    if str(path) == "-" or (path.exists() and not path.is_file() and not path.is_dir()):
        with contextlib.nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as pipe:
            folder, path = copied(pipe)
        copies.append(folder)
    if container_of(path) == "zip" and (copy := unzipped(path, name)):
        folder, path = copy
        copies.append(folder)

    table: TableFile
    if container_of(path) == "Parquet":
        table = Parquet(path, name, header=names is not None)
    else:
        if container_of(path) == "zip":
            rows = sheet_rows(path, name, names or (), reading, percent_signs=bool(usual and usual.percent))
            folder, text = as_csv_text(rows, name)
            copies.append(folder)
        else:
            require_text(path, name)
            text = Text.surveyed(path, name, reading.encoding)
        table = Delimited(Layout(text, name, names, keeps_empty_rows=usual is not None), reading)
    table.copies = copies
    return table


def shown_name(path: str | Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def no_rows(name: str) -> InputError:
    return InputError(f"{name} has no rows under its header. Add some, or check that the file was saved whole.")


def rows_in_a_part(n_cells: int) -> int:
    """For rows that become so many numbers each."""
    return max(CELLS_IN_A_PART // n_cells, 256)
