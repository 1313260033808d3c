"""The table that `--validation` names, in the terms of the training table."""

import os
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from rbf_torch.errors import InputError, warn
from rbf_torch.tables.cells import Notation, Reading, Summaries, as_read, matched
from rbf_torch.tables.columns import Classes, Encoding, conformed, encode, weights_in


def validation_rows(
    source: Any, encoding: Encoding, reading: Reading, weight: str | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """x, y, and the weights if it has that column."""
    target, notation = encoding.target, Notation(reading, encoding.conventions)
    is_path = isinstance(source, str | os.PathLike)
    frame = pd.concat(encoding.read_parts(source, (), reading, None)) if is_path else as_read(source)
    encoding.require_columns(frame.columns, with_target=True)
    frame = Summaries(target.name, reading).removed_from(frame)
    frame = frame[target.is_known(conformed(frame, [target], notation)[target.name])]
    if isinstance(target, Classes):
        is_known = target.encode(conformed(frame, [target], notation)[target.name]) >= 0
        if not is_known.all() and is_known.any():
            warn(f"{(~is_known).sum():,} validation row(s) have a class that no training row has, and are left out.")
        frame = frame[is_known]
    if len(frame) < 2:
        raise InputError(
            f"The validation table has {len(frame)} row(s) with a known value in column {target.name!r}. "
            "Add rows, and write them as in the training table."
        )
    rows = conformed(frame, [*encoding.features, target], notation)
    names = [*matched([weight] if weight else [], frame.columns).values()]
    weights = weights_in(notation.converted(notation.blanked(frame[names]), names, [])[names[0]]) if names else None
    return encode(encoding.features, rows), torch.tensor(target.encode(rows[target.name])), weights
