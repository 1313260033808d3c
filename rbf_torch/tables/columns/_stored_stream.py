"""Opens the `all_rows` that 7373a5d pickled, whose readers are gone. It reads the same files with today's."""

import math
from functools import cached_property
from typing import Any

from rbf_torch.tables.cells import Notation
from rbf_torch.tables.columns._stream import AllRows
from rbf_torch.tables.read import Shards


class StoredFields:
    """Stands in for a class of which only the pickled fields are needed."""


class StoredRows(AllRows):
    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_reader" not in state:  # else it was migrated before
            self._reader, notation = vars(self).pop("_shards"), state["_notation"]
            self._notation = Notation(notation.reading, notation.usual)
            self._reach = {column.name: math.inf for column in (*self._features, self._target)}
            self._has_warned = set()

    @cached_property
    def _shards(self) -> Shards:  # type: ignore[override]
        """Opened on first use, so that the sample loads without its files."""
        first, *others = self._reader._paths
        return Shards(first.parent if others else first, self._reader._names, self._reader._reading)
