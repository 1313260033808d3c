"""The format that an output's name promises. A name that promises none, such as out.txt, suits any output."""

from pathlib import Path

from rbf_torch.cli._terminal import note
from rbf_torch.errors import InputError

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


def format_of(path: Path) -> tuple[str, str | None]:
    """Of a table to write: csv, tsv or parquet, and its compression."""
    ending, compression = _content_ending(path), _COMPRESSIONS.get(_ending(path))
    if ending in _KNOWN and ending not in (_TEXT if compression else _TABLES):
        raise InputError(
            f"{path} names a format that rbf-torch does not write. End -o in .csv, .tsv or .parquet, "
            "or for compressed text in .csv.gz, .csv.bz2 or .csv.xz."
        )
    return _TABLES.get(ending, "csv"), compression


def check_model_name(path: Path) -> None:
    if _content_ending(path) in _NEVER_MODELS:
        fix = ", and then run `rbf-torch export` for ONNX" * (_content_ending(path) == "onnx")
        raise InputError(f"fit writes a model file, and {path} names another format. End -o in .rbf{fix}.")
    if _ending(path) in _CONTAINERS:
        note(f"Warning: {path} will be a safetensors file, whatever its name says. The usual ending is .rbf.")


def check_onnx_name(path: Path) -> None:
    if _ending(path) in _KNOWN - {"onnx"}:
        raise InputError(f"export writes ONNX, and {path} names another format. End -o in .onnx.")


def check_report_name(path: Path) -> None:
    if _ending(path) in _KNOWN - _PAGES:
        raise InputError(f"The report is HTML, and {path} names another format. End --report in .html.")


def _content_ending(path: Path) -> str:
    return _ending(Path(path.stem) if _ending(path) in _COMPRESSIONS else path)


def _ending(path: Path) -> str:
    _, dot, ending = path.name.rpartition(".")
    return ending.lower() if dot else ""
