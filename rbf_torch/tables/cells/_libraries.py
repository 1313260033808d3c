"""Tables of other libraries, such as polars, which come through Arrow's interface. None of those is imported."""

from typing import Any, Protocol, TypeAlias

import pandas as pd
import pyarrow as pa

from rbf_torch.errors import InputError


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class LazyFrame(Protocol):
    def collect_schema(self) -> Any: ...

    def collect(self) -> Any: ...


Frame: TypeAlias = pd.DataFrame | ArrowStream | LazyFrame


def is_frame(table: object) -> bool:
    # A single column has Arrow's interface too.
    is_column = isinstance(table, pa.ChunkedArray) or (hasattr(type(table), "dtype") and hasattr(type(table), "name"))
    return isinstance(table, pd.DataFrame) or _is_lazy(table) or (_is_arrow(table) and not is_column)


def as_pandas(table: Any) -> pd.DataFrame:
    """With pandas' usual types. Another library's table gets an index that counts, and a lazy one is collected."""
    if isinstance(table, pd.DataFrame):
        return _without_arrow_types(table)
    if not is_frame(table):
        raise InputError(
            f"Columns are matched by name, so pass a pandas, polars or Arrow table, not a {type(table).__name__}."
        )
    arrow = pa.table(table if _is_arrow(table) else table.collect())
    # pandas stores a nameless index as a column.
    arrow = arrow.select([at for at, name in enumerate(arrow.column_names) if not name.startswith("__index_level_")])
    columns = {at: _as_series(column) for at, column in enumerate(arrow.columns)}
    return pd.DataFrame(columns, pd.RangeIndex(len(arrow)), copy=False).set_axis(arrow.column_names, axis=1)


def _without_arrow_types(frame: pd.DataFrame) -> pd.DataFrame:
    """As `dtype_backend="pyarrow"` gives them. They lack some of pandas' operations."""
    if places := [at for at, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.ArrowDtype)]:
        frame = frame.copy(deep=False)
        for at in places:
            frame.isetitem(at, _as_series(pa.array(frame.iloc[:, at])).set_axis(frame.index))
    return frame


def _is_arrow(table: object) -> bool:
    return hasattr(type(table), "__arrow_c_stream__")


def _is_lazy(table: object) -> bool:
    return hasattr(type(table), "collect_schema") and hasattr(type(table), "collect")


def _as_series(column: pa.Array | pa.ChunkedArray) -> pd.Series:
    kind = column.type
    if pa.types.is_dictionary(kind):
        # Decoded, since pandas takes neither polars' unsigned codes nor its views of strings in every release.
        values = pa.large_string() if pa.types.is_string_view(kind.value_type) else kind.value_type
        return _as_series(column.cast(pa.dictionary(kind.index_type, values)).cast(values))
    if pa.types.is_nested(kind):
        column = pa.chunked_array([[cell if cell is None else str(cell) for cell in column.to_pylist()]], pa.string())
    elif pa.types.is_string_view(kind) or pa.types.is_decimal(kind):  # decimals are read by their digits
        column = column.cast(pa.large_string())
    # Beside a gap, pandas would make floats of whole numbers, and round the long ones.
    has_whole_and_gaps = pa.types.is_integer(kind) and column.null_count
    nullable = {pa.uint64(): pd.UInt64Dtype()}.get(kind, pd.Int64Dtype()) if has_whole_and_gaps else None
    return column.to_pandas(date_as_object=False, types_mapper=lambda _: nullable)
