"""From a file or a folder to frames of cells."""

from rbf_torch.tables.read._formats import no_rows, one_at_a_time, rows_in_a_part
from rbf_torch.tables.read._frame import bundled_table, read_table
from rbf_torch.tables.read._shards import OWN_STREAM, Progress, Shards

__all__ = [
    "OWN_STREAM",
    "Progress",
    "Shards",
    "bundled_table",
    "no_rows",
    "one_at_a_time",
    "read_table",
    "rows_in_a_part",
]
