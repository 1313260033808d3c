"""A Parquet file, read in batches."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rbf_torch.errors import InputError
from rbf_torch.tables.cells import MOST_COLUMNS, Origin, numbered
from rbf_torch.tables.read._header import unique_labels
from rbf_torch.tables.read._layout import too_many_columns


class Parquet(Origin):
    def __init__(self, path: Path, name: str, header: bool) -> None:
        self.name, self._path = name, path
        try:
            with pq.ParquetFile(path) as file:
                stored, self.n_rows = file.schema_arrow.names, file.metadata.num_rows
        except (pa.ArrowException, OSError) as error:
            raise self._damaged() from error
        if len(stored) > MOST_COLUMNS:
            raise too_many_columns(name)
        # pandas stores a nameless index as a column.
        self._stored = [column for column in stored if not column.startswith("__index_level_")]
        cells = [column.strip() for column in self._stored]
        self.columns = unique_labels(cells, name) if header else numbered(len(cells))

    def first_cells(self, column: str) -> list[str]:
        part = next(self.parts((), 1_000), None)
        return [] if part is None else [*map(str, part[column].dropna())]

    def parts(self, as_text: Collection[str] | None, n_rows: int | None = None) -> Iterator[pd.DataFrame]:
        start, as_text = 0, set(self.columns if as_text is None else as_text)
        try:
            # In nanoseconds, Spark's timestamps would wrap around outside the years 1678 to 2262.
            options = {"buffer_size": 2**16, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
            with pq.ParquetFile(self._path, **options) as file:
                for batch in file.iter_batches(n_rows, columns=self._stored) if n_rows else [file.read(self._stored)]:
                    columns = map(_readable, batch.columns, (name in as_text for name in self.columns))
                    frame = pa.table(list(columns), self.columns).to_pandas(date_as_object=False)
                    if len(frame):
                        yield frame.set_axis(pd.RangeIndex(start, start + len(frame), name=self))
                    start += len(frame)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged() from error

    def place(self, row: int) -> str:
        return f"row {row + 1} of {self.name}"

    def _damaged(self) -> InputError:
        return InputError(f"{self.name} is not a whole Parquet file. Save the table as CSV, or copy it again.")


def _readable(column: Any, as_text: bool) -> Any:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_nested(kind) or pa.types.is_binary(kind):
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    if pa.types.is_duration(kind):
        return column.cast(pa.duration("us"), safe=False).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.string() if as_text else pa.float64())
    # Beside a gap, pandas would make floats of whole numbers, and round the long ones.
    return column.cast(pa.string() if as_text and pa.types.is_integer(kind) else kind)
