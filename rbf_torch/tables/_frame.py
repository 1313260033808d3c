"""A file or a folder as one DataFrame."""

import contextlib
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from rbf_torch.tables._names import matched
from rbf_torch.tables._numbers import Numbers
from rbf_torch.tables._read import no_rows, one_at_a_time
from rbf_torch.tables._reading import Reading
from rbf_torch.tables._shards import Shards


@one_at_a_time()
def read_table(
    path: str | Path,
    names: Collection[str],
    *,
    as_text: Collection[str] | None = (),
    header: bool = True,
    reading: Reading | None = None,
) -> pd.DataFrame:
    """Read delimited or aligned text, plain or compressed, Parquet, xlsx, or a folder of those.

    The index counts the rows from 0. Numbers that are not plain stay text here. `prepare` and `TableModel` read them.

    Args:
        path: "-" is standard input.
        names: Columns that the table should have.
        as_text: Columns whose cells are kept as they were typed. None means all.
        header: If False, the columns are named 1, 2, 3 and so on.
    """
    shards = Shards(path, names if header else None, reading or Reading())
    texts = shards.columns if as_text is None else list(matched(as_text, shards.columns).values())
    if not (frames := list(shards.parts(texts, None))):
        raise no_rows(shards.name)
    frame = (pd.concat(frames) if len(frames) > 1 else frames[0]).reset_index(drop=True)
    for name in frame.columns.intersection(shards.unparsed).difference(texts):
        with contextlib.suppress(ValueError):
            values = pd.to_numeric(frame[name].astype(object))
            frame[name] = frame[name] if Numbers(frame[name]).are_ambiguous().any() else values
    return frame
