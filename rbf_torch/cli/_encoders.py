"""A table's parts as the bytes of one file, a part at a time."""

import bz2
import io
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rbf_torch.errors import InputError, printable
from rbf_torch.tables import as_csv

_COMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.compressobj(wbits=16 + zlib.MAX_WBITS),  # 16 asks for gzip's header
    "bzip2": bz2.BZ2Compressor,
    "xz": lzma.LZMACompressor,
}


def encoded(parts: Iterable[pd.DataFrame], kind: str = "csv", compression: str | None = None) -> Iterator[bytes]:
    if kind == "parquet":
        return _as_parquet(parts)
    content = (text.encode() for text in _as_text(parts, "\t" if kind == "tsv" else ","))
    return content if compression is None else _compressed(content, _COMPRESSORS[compression]())


def for_terminal(parts: Iterable[pd.DataFrame], encoding: str) -> Iterator[bytes]:
    """CSV in which control characters are shown, and not obeyed."""
    return (text.encode(encoding, "backslashreplace") for text in _as_text(map(_shown, parts), ","))


def _shown(part: pd.DataFrame) -> pd.DataFrame:
    columns = [
        column if pd.api.types.is_numeric_dtype(column) else column.astype("string").map(printable, na_action="ignore")
        for _, column in part.items()
    ]
    return pd.concat(columns, axis=1).rename(columns=printable)


def _as_text(parts: Iterable[pd.DataFrame], separator: str) -> Iterator[str]:
    return (as_csv(part, header=number == 0, separator=separator) for number, part in enumerate(parts))


def _compressed(content: Iterable[bytes], compressor: Any) -> Iterator[bytes]:
    yield from map(compressor.compress, content)
    yield compressor.flush()


def _as_parquet(parts: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    """The first part sets the columns' types. A column that is empty there is text."""
    tables, sink = map(_as_arrow, parts), _Sink()
    table = next(tables)
    schema = pa.schema(field.with_type(pa.string()) if field.type == pa.null() else field for field in table.schema)
    with pq.ParquetWriter(sink, schema) as writer:
        while table is not None:
            writer.write_table(pa.table([_cast(table[field.name], field) for field in schema], schema=schema))
            yield sink.drained()
            table = next(tables, None)
    yield sink.drained()


def _as_arrow(part: pd.DataFrame) -> pa.Table:
    if part.columns.has_duplicates:
        name = part.columns[part.columns.duplicated()][0]
        raise InputError(f"Two columns are named {name!r}, which Parquet does not allow. Write CSV instead.")
    return pa.Table.from_pandas(part, preserve_index=False)


def _cast(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    try:
        return column.cast(field.type)
    except pa.ArrowException as error:
        raise InputError(
            f"Column {field.name!r} is {field.type} in the first rows and {column.type} in later ones, "
            "and Parquet needs one type. Write CSV instead."
        ) from error


class _Sink(io.RawIOBase):
    """A file that holds only what was written since it was last drained."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(self._pieces[-1])

    def drained(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)
