"""A file of any kind, opened as a table."""

import contextlib
import sys
import threading
from collections.abc import Collection, Iterator
from pathlib import Path

from rbf_torch.errors import InputError
from rbf_torch.tables.cells import Conventions, Reading
from rbf_torch.tables.read._containers import container_of, copied, require_text, unzipped
from rbf_torch.tables.read._decoding import Text
from rbf_torch.tables.read._delimited import Delimited
from rbf_torch.tables.read._in_memory import InMemory
from rbf_torch.tables.read._layout import Layout, as_csv_text
from rbf_torch.tables.read._parquet import Parquet
from rbf_torch.tables.read._workbook import sheet_rows

TableFile = Delimited | Parquet | InMemory
CELLS_IN_A_PART = 2**20
_READING = threading.RLock()


@contextlib.contextmanager
def one_at_a_time() -> Iterator[None]:
    """pandas saves and restores the process's warning filters as it works, and threads would restore each other's."""
    with _READING:
        yield


def open_file(
    path: str | Path, names: Collection[str] | None, reading: Reading, remembered: Conventions | None = None
) -> TableFile:
    """Find the header by the names, or with None number the columns. The file can then be read many times.

    `remembered` are the conventions of the model that the table is read for, if any. Then empty rows are rows too.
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
            rows = sheet_rows(path, name, names or (), reading, remembered.percent if remembered else ())
            folder, text = as_csv_text(rows, name)
            copies.append(folder)
        else:
            require_text(path, name)
            text = Text.surveyed(path, name, reading.encoding)
        table = Delimited(Layout(text, name, names, keeps_empty_rows=remembered is not None), reading)
    table.copies = copies
    return table


def shown_name(path: str | Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def no_rows(name: str) -> InputError:
    return InputError(f"{name} has no rows under its header. Add some, or check that the file was saved whole.")


def rows_in_a_part(n_cells: int) -> int:
    """For rows that become so many numbers each."""
    return max(CELLS_IN_A_PART // n_cells, 256)
