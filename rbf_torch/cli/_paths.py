"""Finding what is wrong with a command's paths now, and not after the work is done."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rbf_torch.cli._formats import check_model_name, check_onnx_name, check_report_name, format_of
from rbf_torch.errors import InputError

_NAME_CHECKS = {"fit": check_model_name, "export": check_onnx_name, "predict": format_of, "centers": format_of}


def check_paths(options: Namespace) -> None:
    inputs, (table, output, report) = _inputs(options), map(vars(options).get, ("table", "output", "report"))
    if str(table) == "-" and sys.stdin is None:
        raise InputError("Standard input is closed. Name the table's file in place of -.")
    for path in inputs:
        if not path.exists() or (path.is_dir() and path != table):
            raise InputError(f"There is no file {path}. Check the path.")
    if options.command in ("fit", "compare") and table is not None:
        if options.target is None:
            raise InputError("Name the column to predict, with --target COLUMN.")
        if output is None:
            raise InputError("Name the model file to write, with -o MODEL.")
    if sys.stdout is None and not (output or report):
        raise InputError("Standard output is closed, so the result would be lost. Send it to a file or a pipe.")
    if output is not None and options.command in _NAME_CHECKS:
        check_output(output, inputs)
        _NAME_CHECKS[options.command](output)
    if report is not None:
        check_output(report, inputs, "--report")
        if output is not None and _real(report) == _real(output):
            raise InputError("The report would overwrite the model. Give --report another name.")
        check_report_name(report)


def check_output(output: Path, inputs: Sequence[Path], flag: str = "-o") -> None:
    if output.is_dir():
        raise InputError(f"{output} is a folder. Give {flag} the name of a file.")
    _check_apart(output, inputs, flag)
    is_stream = output.exists() and not _real(output).is_file()
    folder = _real(output).parent if output.is_symlink() else output.parent
    if not is_stream and not folder.is_dir():
        raise InputError(f"There is no folder {folder} to write {output.name} in. Create it first.")
    if not output.exists() and _real(folder) == _real(Path("/dev/fd")):  # such as /dev/stdout, after >&-
        raise InputError(f"{output} is closed. Give {flag} the name of a file.")
    if output.exists() and not os.access(output, os.W_OK):
        raise InputError(f"You may not write {output}, which is read-only. Give {flag} another name.")
    # A file is replaced by a new one from beside it, so its folder must be writable too.
    if not (is_stream or is_standard_output(output) or os.access(folder, os.W_OK)):
        raise InputError(f"You may not write {output}, as its folder is read-only. Give {flag} a path in another.")


def check_folder(folder: Path, names: Iterable[str], options: Namespace) -> None:
    """For a folder that will be made if need be, and get files of these names."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that you may write in. Give -o another folder.")
    for name in names:
        (check_output if nearest == folder else _check_apart)(folder / name, _inputs(options), "-o")


def is_standard_output(path: Path | None) -> bool:
    """Whether the path leads to the same pipe or file."""
    return path is not None and not path.is_char_device() and _real(path) == _real(Path("/dev/stdout"))


def _inputs(options: Namespace) -> list[Path]:
    inputs: list[Path] = [path for name in ("model", "table") if (path := getattr(options, name, None)) is not None]
    if str(getattr(options, "table", None)) == "-":
        inputs[-1:] = filter(Path.exists, [Path("/dev/stdin")])  # the shell may have opened a file for it
    return inputs


def _check_apart(output: Path, inputs: Sequence[Path], flag: str) -> None:
    folders = {folder: path for path in inputs for folder in _folders_read(path, set())}
    files = (file for path in (*inputs, *folders) for file in (path.iterdir() if path in folders else [path]))
    if output.is_file() and any(file.exists() and output.samefile(file) for file in files):
        raise InputError(f"Writing {output} would overwrite this command's input. Give {flag} another name.")
    for parent in _real(output).parents:
        if parent in folders:
            raise InputError(f"Every file in {folders[parent]} is this command's input. Give {flag} a path outside it.")
        if _is_skipped(parent):
            break


def _folders_read(path: Path, seen: set[Path]) -> Iterator[Path]:
    """The real paths of a table's folder and of those in it, which links may lead elsewhere."""
    if path.is_dir() and (folder := _real(path)) not in seen:
        seen.add(folder)
        yield folder
        for child in folder.iterdir():
            yield from () if _is_skipped(child) else _folders_read(child, seen)


def _is_skipped(path: Path) -> bool:
    return path.name.startswith((".", "_")) and "=" not in path.name  # _day=1 is a partition


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises at a loop of links
