"""What is wrong with the paths of inputs and outputs, found before the work and not after it. This loads no torch.

An output's name may promise a format. A name that promises none, such as out.txt, suits any output.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rbf_torch.errors import InputError, warn

_TEXT = {"csv": "csv", "tsv": "tsv", "tab": "tsv"}
_TABLES = _TEXT | dict.fromkeys(["parquet", "parq", "pq"], "parquet")
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "bz2": "bzip2", "xz": "xz"}
_PAGES = {"html", "htm"}
_WORKBOOKS = {"xlsx", "xlsm", "xlsb", "xls", "ods"}
_OTHER_TABLES = {"feather", "arrow", "ipc", "orc", "avro", "psv", "arff", "dta", "sav", "sas7bdat", "dbf"}
_DOCUMENTS = {"pdf", "doc", "docx", "odt", "rtf", "pptx", "md", "tex", "ipynb", "png", "jpg", "jpeg", "gif", "svg"}
_MARKUP = {"json", "jsonl", "ndjson", "xml", "yaml", "yml", "toml", "sql"}
_STORES = {"pkl", "pickle", "joblib", "npy", "npz", "mat", "h5", "hdf", "hdf5", "nc", "rds", "db", "sqlite", "duckdb"}
_ARCHIVES = {"zip", "7z", "rar", "tar", "tgz", "zst", "zstd", "lz4", "lzma", "br", "snappy"}
_MODELS = {"rbf", "safetensors", "pt", "pth", "pt2", "ckpt", "tflite", "mlmodel", "keras", "pmml"}

_NEVER_MODELS = {*_TABLES, *_WORKBOOKS, *_OTHER_TABLES, *_PAGES, *_DOCUMENTS, "onnx"}
_CONTAINERS = {*_COMPRESSIONS, *_MARKUP, *_STORES, *_ARCHIVES}  # people name models after these too, as in m.pkl
_KNOWN = _NEVER_MODELS | _CONTAINERS | _MODELS


def check_inputs(table: Path | None, model: Path | None = None) -> list[Path]:
    """The files and folders that will be read. A table of "-" is standard input."""
    inputs = [path for path in (model, table) if path is not None]
    if str(table) == "-":
        if sys.stdin is None:
            raise InputError("Standard input is closed. Name the table's file in place of -.")
        inputs[-1:] = filter(Path.exists, [Path("/dev/stdin")])  # the shell may have opened a file for it
    for path in inputs:
        if not path.exists() or (path.is_dir() and path != table):
            raise InputError(f"There is no file {path}. Check the path.")
    return inputs


def check_fit_outputs(model: Path | None, report: Path | None, inputs: Sequence[Path]) -> None:
    if model is not None:
        check_output(model, inputs)
        if _content_ending(model) in _NEVER_MODELS:
            fix = ", and then run `rbf-torch export` for ONNX" * (_content_ending(model) == "onnx")
            raise InputError(f"fit writes a model file, and {model} names another format. End -o in .rbf{fix}.")
    if report is not None:
        check_output(report, inputs, "--report")
        if model is not None and _real(report) == _real(model):
            raise InputError("The report would overwrite the model. Give --report another name.")
        if _ending(report) in _KNOWN - _PAGES:
            raise InputError(f"The report is HTML, and {report} names another format. End --report in .html.")


def warn_of_model_name(model: Path) -> None:
    if _ending(model) in _CONTAINERS:
        warn(f"{model} will be a safetensors file, whatever its name says. The usual ending is .rbf.")


def check_onnx_name(path: Path) -> None:
    if _ending(path) in _KNOWN - {"onnx"}:
        raise InputError(f"export writes ONNX, and {path} names another format. End -o in .onnx.")


def format_of(path: Path) -> tuple[str, str | None]:
    """Of a table to write: csv, tsv or parquet, and its compression."""
    ending, compression = _content_ending(path), _COMPRESSIONS.get(_ending(path))
    if ending in _KNOWN and ending not in (_TEXT if compression else _TABLES):
        raise InputError(
            f"{path} names a format that rbf-torch does not write. End -o in .csv, .tsv or .parquet, "
            "or for compressed text in .csv.gz, .csv.bz2 or .csv.xz."
        )
    return _TABLES.get(ending, "csv"), compression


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


def check_folder(folder: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    """For a folder that will be made if need be, and get files of these names."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that you may write in. Give -o another folder.")
    for name in names:
        (check_output if nearest == folder else _check_apart)(folder / name, inputs, "-o")


def is_standard_output(path: Path | None) -> bool:
    """Whether the path leads to the same pipe or file."""
    return path is not None and not path.is_char_device() and _real(path) == _real(Path("/dev/stdout"))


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


def _content_ending(path: Path) -> str:
    return _ending(Path(path.stem) if _ending(path) in _COMPRESSIONS else path)


def _ending(path: Path) -> str:
    _, dot, ending = path.name.rpartition(".")
    return ending.lower() if dot else ""
