"""Rows of inputs, targets and weights: in memory as `Rows`, and otherwise as a `Source` that is read in passes."""

from rbf_torch.data._batches import (
    BadBatch,
    Batch,
    is_batch,
    is_batches,
    parse_batch,
    require_rereadable,
    require_same_pass,
    tensor_batch,
)
from rbf_torch.data._copies import find_copies
from rbf_torch.data._equal_rows import distinct_rows, equal_labels, row_keys, sorted_labels
from rbf_torch.data._ranks import device_of_rank, gathered_rows, in_order_of, total_rows
from rbf_torch.data._rows import Outputs, Rows
from rbf_torch.data._sample import Sample, draw_sample, sample_size
from rbf_torch.data._source import Blocks, Mapped, Source, WithoutCopies
from rbf_torch.data._splits import Split, fold_numbers, hold_out

__all__ = [
    "BadBatch",
    "Batch",
    "Blocks",
    "Mapped",
    "Outputs",
    "Rows",
    "Sample",
    "Source",
    "Split",
    "WithoutCopies",
    "device_of_rank",
    "distinct_rows",
    "draw_sample",
    "equal_labels",
    "find_copies",
    "fold_numbers",
    "gathered_rows",
    "hold_out",
    "in_order_of",
    "is_batch",
    "is_batches",
    "parse_batch",
    "require_rereadable",
    "require_same_pass",
    "row_keys",
    "sample_size",
    "sorted_labels",
    "tensor_batch",
    "total_rows",
]
