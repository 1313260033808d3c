"""Results go to standard output, and all else to standard error. Losing the reader of either stops no work."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TextIO

from rbf_torch.errors import naming, printable

STANDARD_OUTPUT = "Standard output"


def say(line: str = "") -> None:
    passing_note("")
    if sys.stdout is not None:
        encoding = sys.stdout.encoding or "utf-8"
        with contextlib.suppress(BrokenPipeError), naming(STANDARD_OUTPUT):
            print(printable(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def write_out(content: Iterable[bytes]) -> None:
    passing_note("")
    for piece in content:
        with naming(STANDARD_OUTPUT):
            while piece:  # under `python -u`, a write may take only a part
                piece = piece[sys.stdout.buffer.write(piece) :]
            sys.stdout.buffer.flush()


def note(line: str) -> None:
    passing_note("")
    _to_standard_error(f"{printable(line)}\n")


def passing_note(line: str) -> None:
    """A line that the next one replaces. Only a terminal gets it."""
    if sys.stderr is not None and sys.stderr.isatty():
        _to_standard_error(f"\r{printable(line):<50}\r")


def listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def amount(value: float) -> str:
    """Four significant digits, or a whole number in place of an exponent."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


@contextlib.contextmanager
def closed_streams_reserved() -> Iterator[None]:
    """Or a file would take a closed stream's descriptor, and get whatever compiled code prints there."""
    with contextlib.ExitStack() as stack:
        for _ in range(3):  # each takes the lowest free descriptor
            stack.enter_context(open(os.devnull, "r+b"))
        yield


def discard_unwritten() -> None:
    """Python would try it again as it exits, and then exit with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):  # a caller's own stream may have no descriptor
                _flush_to_null(stream)


def _flush_to_null(stream: TextIO) -> None:
    with open(os.dup(stream.fileno()), "wb") as original, open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())
        stream.flush()
        os.dup2(original.fileno(), stream.fileno())


def _to_standard_error(text: str) -> None:
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)
