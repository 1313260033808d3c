"""A checkpoint's record of its table, and tables read as earlier releases read them, whose weights expect that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rbf_torch.errors import InputError
from rbf_torch.tables.cells import IN_SECONDS, Reading, category_key, is_number
from rbf_torch.tables.columns import AS_DIGITS, PreparedTable
from rbf_torch.tables.read import Shards

State = Mapping[str, Any] | None  # the data module's part of a checkpoint

FORMAT = 3  # of the states that are written today


def state_of(table: PreparedTable, state_format: int) -> dict[str, Any]:
    columns = [*table.features, table.target]
    names = [[column.name, *getattr(column, "categories", getattr(column, "labels", []))] for column in columns]
    return {"columns": names} | ({} if state_format == 1 else {"format": state_format})


def has_columns(table: PreparedTable, state: State) -> bool:
    """Whether the columns, their categories and the classes are the state's, in its order."""

    def spelled_one_way(state: State) -> list[list[str]]:
        return [[name, *map(category_key, categories)] for name, *categories in (state or {}).get("columns", [])]

    return spelled_one_way(state_of(table, FORMAT)) == spelled_one_way(state)


@dataclass(frozen=True)
class LegacyReader:
    """Reads one table again. `open` takes `drop` and `reading`, and `path` is None for a built-in data set."""

    open: Callable[..., PreparedTable]
    path: str | None
    header: bool
    drop: list[str]
    reading: Reading

    def read_for(self, state: State) -> tuple[PreparedTable, int] | None:
        """The table and its format, if the state is an earlier release's and of this table."""
        if not state or (state_format := state.get("format", 1)) >= FORMAT:
            return None
        read = self._format_1 if state_format == 1 and self.path else self._format_2
        columns = {name: categories for name, *categories in state["columns"]}
        try:
            table = read(columns, replace(self.reading, as_is=True))
        except InputError:  # it is another table
            return None
        return (table, state_format) if has_columns(table, state) else None

    def _format_1(self, columns: Mapping[str, list[str]], reading: Reading) -> PreparedTable:
        """With no dates, identifiers or merged spellings."""
        types = {name: "exact" if categories else "number" for name, categories in columns.items()}
        *_, target = columns
        if all(map(is_number, columns[target])):  # classes that are numbers have their own order, and their own gaps
            types[target] = "number"
        names = Shards(str(self.path), [target] if self.header else None, reading).columns
        unused = [name for name in names if name not in types]
        return self.open(drop=self.drop + unused, reading=replace(reading, types=types))

    def _format_2(self, columns: Mapping[str, list[str]], reading: Reading) -> PreparedTable:
        """With no durations in text, and with 20240131 as a number."""
        table = self.open(drop=self.drop, reading=reading)
        numbers = [feature.name for feature in table.features if feature.kind == "number"]
        unused = [name for name in numbers if name not in columns and table.remarks.get(name) == IN_SECONDS]
        types = {name: "text" for name in numbers if columns.get(name)}
        types |= {name: "number" for name, remark in table.remarks.items() if remark == AS_DIGITS}
        if not (unused or types):
            return table
        return self.open(drop=self.drop + unused, reading=replace(reading, types={**reading.types, **types}))
