"""What k-means needs in memory, so that a job that cannot fit is refused before its first step."""

import torch
from torch import Tensor

from rbf_torch import memory

_FOR_A_LABEL = 12  # bytes: the int32 of the steps, and the int64 of the result


def require_room_to_cluster(data_sets: Tensor, k: int, n_init: int) -> None:
    """For data sets (B, N, d) that are held whole."""
    (n_sets, n_rows, width), size = data_sets.shape, data_sets.element_size()

    def needed(n_sets: int = n_sets, n_rows: int = n_rows, k: int = k, n_init: int = n_init) -> int:
        # A shifted copy of the rows. Each restart holds three states of its labels, errors and centres.
        return n_sets * (n_rows * (width + 1) * size + n_init * (n_rows * (16 + 6 * size) + k * width * (8 + 3 * size)))

    def fix(room: int) -> str:
        if restarts := memory.most_that_fit(lambda count: needed(n_init=count), n_init, room):
            return f"Use n_init={restarts}."
        if at_a_time := memory.most_that_fit(lambda count: needed(n_sets=count), n_sets, room):
            return f"Cluster at most {at_a_time:,} data set(s) in a call."
        if needed(1, 0, k, 1) > room:
            return memory.fewer_centers(lambda count: needed(1, 0, count, 1), k, room)
        return "Pass the rows in batches, such as x.split(4096), which needs no copy of them."

    work = f"k-means on {n_sets * n_rows:,} rows of {width:,} columns, with k={k:,} and n_init={n_init},"
    memory.require_room(work, needed(), data_sets.device, fix)


def require_room_for_labels(n_rows: int, device: torch.device) -> None:
    def fix(room: int) -> str:
        return (
            f"Give each process at most {room // _FOR_A_LABEL:,} rows, "
            "or take the centres from RBFLayer.initialize, which keeps no labels."
        )

    memory.require_room(f"Labelling {n_rows:,} rows", _FOR_A_LABEL * n_rows, device, fix)
