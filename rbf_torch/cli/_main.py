"""The entry point: runs a command, and turns a user's mistake into one line."""

import importlib
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from rbf_torch.cli._arguments import parser
from rbf_torch.cli._terminal import note
from rbf_torch.errors import InputError, RBFWarning


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        options = parser().parse_args(arguments)
        _check_files(options)
        with warnings.catch_warnings(action="always", category=RBFWarning):
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            _run(options)
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants. Python would report the pipe again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        note("Interrupted.")
        sys.exit(130)


def _run(options: Namespace) -> None:
    # torch's idle threads spin for long, which makes a fit many times slower beside other work.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # Each command loads only what it needs: torch, and for compare matplotlib too.
    module = options.command if options.command in ("fit", "compare") else "predict"
    getattr(importlib.import_module(f"rbf_torch.cli._{module}"), options.command)(options)


def _check_files(options: Namespace) -> None:
    """Find what is wrong with the paths now, and not after the work is done."""
    inputs: list[Path] = [path for name in ("model", "table") if (path := getattr(options, name, None)) is not None]
    table: Path | None = getattr(options, "table", None)
    if str(table) == "-":
        inputs[-1:] = filter(Path.exists, [Path("/dev/stdin")])  # the shell may have opened a file for it
    for path in inputs:
        if not path.exists() or (path.is_dir() and path != table):
            raise InputError(f"There is no file {path}. Check the path.")
    output: Path | None = getattr(options, "output", None)
    if options.command in ("fit", "compare") and options.table is not None:
        if options.target is None:
            raise InputError("Name the column to predict, with --target COLUMN.")
        if output is None:
            raise InputError("Name the model file to write, with -o MODEL.")
    if options.command == "compare":
        _check_folder(options.output, inputs)
    elif output is not None:
        check_output(output, inputs)
    if (report := getattr(options, "report", None)) is not None:
        check_output(report, inputs, "--report")
        if output is not None and report.resolve() == output.resolve():
            raise InputError("The report would overwrite the model. Give --report another name.")


def check_output(output: Path, inputs: Sequence[Path], flag: str = "-o") -> None:
    if output.is_dir():
        raise InputError(f"{output} is a folder. Give {flag} the name of a file.")
    files = (file for path in inputs for file in (path.iterdir() if path.is_dir() else [path]) if file.exists())
    if output.is_file() and any(map(output.samefile, files)):
        raise InputError(f"Writing {output} would overwrite this command's input. Give {flag} another name.")
    if any(path.is_dir() and path.resolve() == output.resolve().parent for path in inputs):
        raise InputError(f"Every file in {output.parent} is this command's input. Give {flag} a path outside it.")
    if not output.parent.is_dir():
        raise InputError(f"There is no folder {output.parent} to write {output.name} in. Create it first.")
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise InputError(f"You may not write {output}. Give {flag} a path in another folder.")


def _check_folder(folder: Path, inputs: Sequence[Path]) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that you may write in. Give -o another folder.")
    if nearest == folder:
        for name in ("results.csv", "curves.csv", "summary.md"):
            check_output(folder / name, inputs)
