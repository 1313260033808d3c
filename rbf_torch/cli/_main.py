"""The entry point: runs a command, and turns a user's mistake into one line."""

import contextlib
import errno
import gc
import importlib
import os
import sys
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Sequence

from rbf_torch.cli._arguments import parser
from rbf_torch.cli._paths import check_paths, is_standard_output
from rbf_torch.cli._signals import Terminated, raising_on_termination
from rbf_torch.cli._terminal import STANDARD_OUTPUT, closed_streams_reserved, discard_unwritten, note
from rbf_torch.errors import InputError, RBFWarning

_SAVERS = ("fit", "compare", "export")  # they write their files, and then print a summary
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        if status := _status_of(arguments):
            gc.collect()  # a traceback holds temporary copies of the table, and our caller may run on
            sys.exit(status)
    finally:
        discard_unwritten()


def _status_of(arguments: Sequence[str] | None) -> int:
    options = Namespace()
    try:
        with raising_on_termination():
            check_paths(parser().parse_args(arguments, options))
            _run(options)
    except (InputError, OSError) as error:
        note(f"Error: {_explained(error, options) if isinstance(error, OSError) else error}")
        return 2
    except KeyboardInterrupt:
        note("Interrupted.")
        return 130
    except Terminated as stop:
        note(f"Stopped by {stop.signal.name}.")
        return 128 + stop.signal
    return 0


def _run(options: Namespace) -> None:
    # torch's idle threads spin for long, which makes a fit many times slower beside other work.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    with contextlib.ExitStack() as stack:
        if options.command in _SAVERS and any(map(is_standard_output, (options.output, vars(options).get("report")))):
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # or the summary would become part of the file
        stack.enter_context(closed_streams_reserved())
        stack.enter_context(warnings.catch_warnings(action="always", category=RBFWarning))
        warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions, which change no value
        # Each command loads only what it needs: torch, and for compare matplotlib too.
        module = options.command if options.command in ("fit", "compare") else "predict"
        getattr(importlib.import_module(f"rbf_torch.cli._{module}"), options.command)(options)


def _explained(error: OSError, options: Namespace) -> str:
    if error.filename == STANDARD_OUTPUT and options.command in _SAVERS and options.output is not None:
        return f"{STANDARD_OUTPUT} could not be written: {error.strerror}. {options.output} was saved."
    if error.filename is None and error.errno in _NO_ROOM:  # every write of a result names its file
        return (
            f"The temporary folder {tempfile.gettempdir()} could not be written: {error.strerror}. "
            "Make room there, or name another folder in TMPDIR."
        )
    if error.errno in _NO_ROOM:
        return f"{error.filename} could not be written: {error.strerror}. Make room for it, or write it elsewhere."
    if error.filename is not None and error.errno == errno.EPIPE:
        return f"{error.filename} could not be written: it is a pipe whose reader has gone."
    return str(error) if error.filename is None else f"{error.filename}: {error.strerror}."
