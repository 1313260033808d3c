"""Results go to standard output, and all else to standard error. Losing the reader of either stops no work."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TextIO

from rbf_torch.errors import naming, printable

STANDARD_OUTPUT = "Standard output"


def say(line: str) -> None:
    if sys.stdout is not None:
        encoding = sys.stdout.encoding or "utf-8"
        with contextlib.suppress(BrokenPipeError), naming(STANDARD_OUTPUT):
            print(printable(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def write_out(content: Iterable[bytes]) -> None:
    for piece in content:
        with _above_the_bar(), naming(STANDARD_OUTPUT):
            while piece:  # under `python -u`, a write may take only a part
                piece = piece[sys.stdout.buffer.write(piece) :]
            sys.stdout.buffer.flush()


def note(line: str) -> None:
    if sys.stderr is not None:
        with contextlib.suppress(OSError), _above_the_bar():
            print(printable(line), file=sys.stderr, flush=True)


def _above_the_bar() -> contextlib.AbstractContextManager[None]:
    from tqdm import tqdm  # which --help need not wait for

    return tqdm.external_write_mode(sys.stderr)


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
