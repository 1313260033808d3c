"""The files of a table that is a folder, and the columns that their paths hold."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from rbf_torch.errors import InputError

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# In these, a log says which files count, and the others hold rows that were deleted or replaced.
_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
    "_spark_metadata": "the output of a Spark stream",
}

Partition = dict[str, str | None]


def table_files(path: str | Path) -> dict[Path, Partition]:
    """The file, or a folder's files by name. Folders within it are Hive partitions, such as year=2024."""
    if str(path) == "-" or not Path(path).is_dir():
        return {Path(path): {}}
    # One partition of such a table has the same stale files, and Iceberg keeps its own in data/.
    whole = Path(path).resolve()
    parts = itertools.takewhile(lambda folder: "=" in folder.name or folder.name == "data", [whole, *whole.parents])
    for part in parts:
        _require_no_log(part.parent)
    if not (files := dict(_files_in(Path(path), {}))):
        raise InputError(f"The folder {path} holds no table. Name a file, or a folder of files with the same columns.")
    return files


def _files_in(folder: Path, partition: Partition) -> Iterator[tuple[Path, Partition]]:
    _require_no_log(folder)
    if any(path.is_file() for path in folder.glob("_temporary/**/*")):
        raise InputError(f"{folder} holds _temporary, so its writing has not finished. Wait, or write it again.")
    # Writers of shards leave marks such as _SUCCESS among them.
    for path in sorted(path for path in folder.iterdir() if path.name[0] not in "._" or "=" in path.name):
        column, is_partition, value = map(unquote, path.name.partition("="))
        if path.is_dir() and not (column and is_partition):
            raise InputError(
                f"{folder} holds the folder {path.name}, which would not be read. "
                "Put all files in one folder, or in folders named COLUMN=VALUE."
            )
        if path.is_dir():
            yield from _files_in(path, partition | {column: None if value in ("", _NO_VALUE) else value})
        elif path.name[0] not in "._" and path.stat().st_size:
            yield path, partition


def _require_no_log(folder: Path) -> None:
    for pattern, kind in _LOGS.items():
        if any(folder.glob(pattern)):
            raise InputError(
                f"{folder} is {kind}: its log ({pattern.partition('/')[0]}) says which files count, and the others "
                "may hold deleted rows. Export the table to plain Parquet or CSV, and give that."
            )
