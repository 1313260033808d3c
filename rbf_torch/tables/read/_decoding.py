"""A file as text, plain or compressed, and what one quick pass tells of it."""

import codecs
import io
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np

from rbf_torch.errors import InputError
from rbf_torch.tables.cells import LONGEST_LINE
from rbf_torch.tables.read._containers import DAMAGE, container_of, decompressed

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BLOCK = 2**20
_LINES_AT_EACH_END = 1_000


@dataclass(frozen=True)
class Text:
    path: Path
    encoding: str
    head: list[str]  # the first lines, with their ends
    tail: list[str]  # the last, which may be the same ones
    n_lines: int
    n_blank_lines: int
    n_characters: int
    before_spaces: set[int]  # the bytes that a space follows somewhere
    is_as_stored: bool  # UTF-8 with line feeds, and not compressed

    @classmethod
    def surveyed(cls, path: Path, name: str, encoding: str | None) -> "Text":
        """`name` is what messages call the file."""
        unreadable = (
            f"{name} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. "
            "Unpack it if it is an archive. Save the table as CSV, in UTF-8, or name its encoding with --encoding."
        )
        kind = container_of(path)
        try:
            encoding = encoding or _encoding(path) or "utf_8"
            head, tail, n_lines, n_blank_lines, n_characters, before_spaces = "", "", 0, 0, 0, set[int]()
            with _opened(path, encoding) as file:
                while block := file.read(_BLOCK) + (rest := file.readline(LONGEST_LINE)):
                    if len(rest) == LONGEST_LINE:
                        raise InputError(f"{name} has a line of over {LONGEST_LINE:,} characters. Is it a table?")
                    if n_lines < 10:
                        head += block
                    tail = block if len(block) > _BLOCK else tail + block
                    codes = np.frombuffer(f"\n{block}".encode(), np.uint8)  # far quicker to search than text
                    lengths = np.diff(np.flatnonzero(codes == ord("\n")))
                    n_lines, n_blank_lines = n_lines + len(lengths), n_blank_lines + int((lengths == 1).sum())
                    if " " in block:
                        before_spaces.update(np.bincount(codes[np.flatnonzero(codes == ord(" ")) - 1]).nonzero()[0])
                    n_characters += len(block)
                is_as_stored = file.newlines in ("\n", "\r\n") and kind == "text"
        except DAMAGE as error:
            if kind == "text":
                raise
            raise InputError(f"{name} is not a whole {kind} file ({error}). Copy or compress it again.") from error
        except UnicodeError as error:
            raise InputError(unreadable) from error
        if "\0" in head.partition("\n")[0]:
            raise InputError(unreadable)
        first, last = (io.StringIO(part).readlines() for part in (head.removeprefix("\ufeff"), tail))
        n_lines += not tail.endswith("\n")
        ends = first[:_LINES_AT_EACH_END], last[-_LINES_AT_EACH_END:]
        is_as_stored &= codecs.lookup(encoding).name == "utf-8"
        return cls(path, encoding, *ends, n_lines, n_blank_lines, n_characters, before_spaces, is_as_stored)

    def opened(self, skipped_lines: int = 0, skipped_tail: int = 0) -> "Excerpt":
        """The text without so many lines at its start and at its end."""
        file = _opened(self.path, self.encoding)
        skipped = sum(len(file.readline()) for _ in range(skipped_lines))
        return Excerpt(file, self.n_characters - skipped - sum(map(len, self.tail[len(self.tail) - skipped_tail :])))


class Excerpt(io.TextIOBase):
    """The next so many characters of a file."""

    def __init__(self, file: IO[str], length: int) -> None:
        self._file, self._left = file, max(length, 0)

    def read(self, size: int | None = -1) -> str:
        return self._counted(self._file.read(self._left if size is None or size < 0 else min(size, self._left)))

    def readline(self, size: int | None = -1) -> Any:
        return self._counted(self._file.readline(self._left))

    def close(self) -> None:
        self._file.close()

    def _counted(self, text: str) -> str:
        self._left -= len(text)
        return text


def _opened(path: Path, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(decompressed(path), encoding)


def _encoding(path: Path) -> str | None:
    with decompressed(path) as file:
        block = next((block for block in iter(lambda: file.read(_BLOCK), b"") if not block.isascii()), b"")
        while block[-1:] >= b"\x80" and len(block) < _BLOCK + 2**12 and (more := file.read(2)):
            block += more  # to the end of a character
    # Its statistics are made for prose, and take a UTF-8 table of numbers for Windows-1252. A sample of
    # one byte turns them off, which leaves the byte order mark and whether the bytes are valid UTF-8.
    guess = charset_normalizer.from_bytes(
        block, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    return None if guess is None else guess.encoding
