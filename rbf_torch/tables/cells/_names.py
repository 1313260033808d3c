"""Finding columns by name. Spaces and letter case count only where they tell two columns apart."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from rbf_torch.errors import InputError, nearest, quoted
from rbf_torch.tables.cells._libraries import Frame, as_pandas
from rbf_torch.tables.cells._text import Origin


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def matched(names: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    """For each name that is among the columns, its spelling there."""
    names, columns = list(names), set(columns)
    found = {name: name for name in names if name in columns}
    if len(found) < len(names):
        alike = defaultdict(list)
        for column in columns - found.keys():
            alike[folded(column)].append(column)
        for name in names:
            if name not in found and len(alike[folded(name)]) == 1:
                found[name] = alike[folded(name)].pop()
    return found


def required(names: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    """`matched`, where a name that is not there is an error."""
    names, columns = list(names), list(columns)
    found = matched(names, columns)
    if absent := [name for name in names if name not in found]:
        raise missing_columns(absent, columns, found.values())
    return found


def required_by_model(names: Iterable[str], columns: Iterable[str], target: str) -> dict[str, str]:
    """`required`, for names that a model chose. The user typed none of them, so the fix lies in the table."""
    names, columns = list(names), list(columns)
    found = matched(names, columns)
    if absent := [name for name in names if name not in found]:
        used = set(matched([*names, target], columns).values())
        close = nearest(absent[0], (column for column in columns if column not in used))
        fix = "Add what is missing." if close is None else f"If {close!r} is {absent[0]!r}, rename it."
        raise InputError(f"{_absence(absent)} The model needs {quoted(names)}. {_presence(columns)} {fix}")
    return found


def missing_columns(names: list[str], columns: list[str], used: Iterable[str] = ()) -> InputError:
    """`used` are columns that other names stand for, so none of them is offered."""
    used = set(used)
    close = nearest(names[0], (column for column in columns if column not in used))
    which = f" for {names[0]!r}" * (len(names) > 1)
    hint = _presence(columns) if close is None else f"Did you mean {close!r}{which}?"
    return InputError(f"{_absence(names)} {hint}")


def numbered(n_columns: int) -> list[str]:
    return [str(number) for number in range(1, n_columns + 1)]


def as_read(table: Frame) -> pd.DataFrame:
    """The frame as if read from a file: columns named by text, and an index that counts the rows."""
    frame = as_pandas(table)
    named = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
    if named.columns.has_duplicates:
        raise InputError(f"Several columns are named {named.columns[named.columns.duplicated()][0]!r}. Rename them.")
    for name in named.columns[named.dtypes == "object"]:
        if pd.api.types.infer_dtype(named[name]) == "mixed":  # lists and dicts are text, as in a Parquet file
            named[name] = named[name].map(lambda cell: cell if pd.api.types.is_hashable(cell) else str(cell))
    return named if isinstance(named.index.name, Origin) else named.reset_index(drop=True)


def _absence(names: list[str]) -> str:
    others = f" Nor {'is' if len(names) == 2 else 'are'} {quoted(names[1:])}." * (len(names) > 1)
    return f"Column {names[0]!r} is not in the table.{others}"


def _presence(columns: list[str]) -> str:
    return f"The table has {quoted(columns) or 'no columns'}."
