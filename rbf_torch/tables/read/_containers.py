"""What kind of file holds a table, told by its first bytes, and the way out of an archive."""

import bz2
import gzip
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, Any

from rbf_torch.errors import InputError

# Long enough that no header of a text table starts so.
_SIGNATURES = {
    "Parquet": rb"PAR1[\0-\x08\x0e-\x1f]",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17)",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\(\xb5/\xfd",
    "7z": rb"7z\xbc\xaf",
    "Feather": rb"ARROW1\0",
    "xls, or a workbook with a password": rb"\xd0\xcf\x11\xe0",
}
_OPENERS: dict[str, Callable[[Path, str], Any]] = {"text": open, "gzip": gzip.open, "bz2": bz2.open, "xz": lzma.open}
DAMAGE = EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error


def container_of(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(10)
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, start)), "text")


def require_text(path: Path, name: str) -> None:
    if (kind := container_of(path)) not in _OPENERS:
        raise InputError(f"The format of {name} is {kind}, which is not read. Save the table as CSV, Parquet or xlsx.")


def decompressed(path: Path) -> Any:
    return _OPENERS[container_of(path)](path, "rb")


def copied(source: IO[bytes]) -> tuple[Any, Path]:
    """A temporary folder, which lasts as long as it is held, and a file in it that can be read many times."""
    folder = tempfile.TemporaryDirectory(prefix="rbf-torch-")
    with (path := Path(folder.name, "table")).open("wb") as file:
        shutil.copyfileobj(source, file)
    return folder, path


def unzipped(path: Path, name: str) -> tuple[Any, Path] | None:
    """A copy of the archive's only file, or None if the archive is a workbook."""
    try:
        with zipfile.ZipFile(path) as archive:
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                return None
            # macOS adds hidden files of its own.
            files = [entry for entry in archive.namelist() if entry[-1] != "/" and PurePosixPath(entry).name[0] != "."]
            if len(files) != 1:
                raise InputError(f"{name} holds {len(files):,} files. Unpack it, and name the table or its folder.")
            with archive.open(files[0]) as file:
                return copied(file)
    except DAMAGE as error:
        if getattr(error, "errno", None):  # the disk's fault, and not the file's
            raise
        raise InputError(f"{name} is not a whole xlsx workbook or zip file. Save the table as CSV.") from error
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise InputError(f"{name} cannot be unpacked here ({error}). Unpack it, and name the table.") from error
