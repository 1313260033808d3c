"""A shuffle of more rows than memory holds, through one temporary file. A row is its bytes: (n, width) in uint8."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from os import PathLike

import torch
from torch import Tensor

from rbf_torch.errors import InputError
from rbf_torch.training._survey import Batch, Layout

Folder = str | PathLike[str] | None


def as_bytes(batch: Batch) -> Tensor:
    parts = [tensor.detach().cpu().clone(memory_format=torch.contiguous_format).view(-1) for tensor in batch]
    return torch.cat([part.view(torch.uint8).view(len(batch[0]), -1) for part in parts], 1)


def from_bytes(rows: Tensor, layout: Layout) -> Batch:
    parts = rows.split([dtype.itemsize * math.prod(shape) for dtype, shape in layout], 1)
    return tuple(
        part.clone(memory_format=torch.contiguous_format).view(-1).view(dtype).view(len(rows), *shape)
        for part, (dtype, shape) in zip(parts, layout, strict=True)
    )


def recut(parts: Iterable[Tensor], sizes: Iterable[int], width: int) -> Iterator[Tensor]:
    """The same rows, in parts of these sizes. It reads on to the end before it gives the last."""
    parts, sizes = iter(parts), iter(sizes)
    rest, size = torch.empty(0, width, dtype=torch.uint8, device="cpu"), next(sizes, None)
    while size is not None:
        cut, filled = rest.new_empty(size, width), 0
        while filled < size:
            rest = rest if len(rest) else next(parts)
            taken = min(len(rest), size - filled)
            cut[filled : filled + taken], rest, filled = rest[:taken], rest[taken:], filled + taken
        if (size := next(sizes, None)) is None:
            next(parts, None)
        yield cut


def shuffled(
    parts: Iterable[Tensor], n_rows: int, width: int, buffer_bytes: int, generator: torch.Generator, folder: Folder
) -> Iterator[Tensor]:
    """The rows in random order, about a buffer at a time.

    Each bufferful is shuffled and written as a run. Then each bucket takes its share of every run, and is shuffled.
    """
    height = max(buffer_bytes // width, 1)
    sizes = [min(height, n_rows - start) for start in range(0, n_rows, height)]
    runs = (_permuted(run, generator) for run in recut(parts, sizes, width))
    if len(sizes) <= 1:
        yield from runs
        return
    with tempfile.TemporaryFile(dir=folder) as file:  # it has no name, so even a killed process leaves nothing
        for run in runs:
            file.write(run.numpy().data)
        del run
        for bucket in range(len(sizes)):
            # The run's number staggers the rounding, so that buckets are even when they outnumber a run's rows.
            spans = [[(size * b + run) // len(sizes) for b in (bucket, bucket + 1)] for run, size in enumerate(sizes)]
            lengths = [stop - start for start, stop in spans]
            rows = torch.empty(sum(lengths), width, dtype=torch.uint8, device="cpu")
            for index, ((start, stop), piece) in enumerate(zip(spans, rows.split(lengths), strict=True)):
                if stop > start:
                    file.seek((index * height + start) * width)
                    file.readinto(piece.numpy().data)
            yield _permuted(rows, generator)


def require_disk(n_bytes: int, buffer_bytes: int, folder: Folder) -> None:
    if n_bytes <= buffer_bytes:
        return
    place = tempfile.gettempdir() if folder is None else folder
    try:
        free = shutil.disk_usage(place).free
    except OSError as error:
        raise InputError(
            f"The rows cannot be shuffled in {place} ({error.strerror}). Name a folder that exists."
        ) from error
    if n_bytes > free:
        raise InputError(
            f"Shuffling the rows takes {n_bytes / 2**30:.3g} GiB in {place}, which has {free / 2**30:.3g} GiB free. "
            "Set TMPDIR to a larger disk, or pass StreamedBatches(batches, folder=...)."
        )


def _permuted(rows: Tensor, generator: torch.Generator) -> Tensor:
    return rows.index_select(0, torch.randperm(len(rows), generator=generator, device="cpu"))
