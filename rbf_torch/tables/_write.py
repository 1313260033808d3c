"""Writing results: whole or not at all, and with text that stays text."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from rbf_torch.tables._numbers import is_number


def replace_file(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write under a temporary name and then rename, so that a failure leaves the old file as it was."""
    pieces = [content] if isinstance(content, bytes | bytearray | memoryview) else content
    if path.exists() and not path.is_file():
        with path.open("wb") as file:  # a pipe or a device such as /dev/null, which a rename would destroy
            file.writelines(pieces)
        return
    path = path.resolve()
    temporary = path.with_name(f".rbf-torch-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                temporary.chmod(path.stat().st_mode)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def predictions_as_csv(predictions: pd.Series, probabilities: pd.DataFrame | None = None) -> str:
    extra = [] if probabilities is None else [probabilities.add_prefix("probability_")]
    return as_csv(pd.concat([predictions, *extra], axis=1))


def as_csv(table: pd.DataFrame, *, header: bool = True) -> str:
    """CSV text. A name or a cell that a spreadsheet would run as a formula gets an apostrophe in front."""
    columns = [
        column
        if pd.api.types.is_numeric_dtype(column)
        else column.map({cell: _as_inert_text(str(cell)) for cell in column.dropna().unique()})
        for _, column in table.items()
    ]
    names = [_as_inert_text(str(name)) for name in table.columns]
    return pd.concat(columns, axis=1).to_csv(index=False, header=header and names, lineterminator="\n")


def _as_inert_text(label: str) -> str:
    text = label.lstrip()
    is_formula = len(text) > 1 and text[0] in "=+-@" and text.strip("+-") and not is_number(text)
    return f"'{label}" if is_formula else label
