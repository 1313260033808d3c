"""Finding columns by name. Spaces and letter case count only where they tell two columns apart."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from rbf_torch.errors import InputError, suggest
from rbf_torch.tables._cells import Source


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
        taken = set(found.values())
        raise missing_columns(absent, [column for column in columns if column not in taken])
    return found


def missing_columns(names: list[str], others: list[str]) -> InputError:
    more = f" Nor is {', '.join(map(repr, names[1:6]))}{', ...' * (len(names) > 6)}." * (len(names) > 1)
    return InputError(
        f"Column {names[0]!r} is not in the table. {suggest(names[0], others) if others else 'Add it.'}{more}"
    )


def numbered(n_columns: int) -> list[str]:
    return [str(number) for number in range(1, n_columns + 1)]


def as_read(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame as if read from a file: columns named by text, and an index that counts the rows."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Columns are matched by name, so pass a pandas DataFrame, not a {type(frame).__name__}.")
    named = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
    if named.columns.has_duplicates:
        raise InputError(f"Several columns are named {named.columns[named.columns.duplicated()][0]!r}. Rename them.")
    return named if isinstance(named.index.name, Source) else named.reset_index(drop=True)
