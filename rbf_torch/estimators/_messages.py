"""Errors and warnings in the terms of someone who holds an estimator, and has never seen the command."""

import ast
import functools
import re
import shlex
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pandas as pd

from rbf_torch.errors import InputError, collected_warnings, quoted, warn
from rbf_torch.tables.cells import as_pandas, is_frame

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_NAME = r"""([\w.=-]+|'.*'|".*")"""  # bare, or as `repr` quotes it
_MARK = r"""([\w@%+=:,./-]+?|'[^']*'(?:"'"'[^']*')*)"""  # as `shlex.quote` leaves it
_REWORDINGS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r", or compare strings with --similarity edit", ""),
    (r"Leave the flag out", "Leave it out"),
    (r"--task classification", "TableClassifier"),
    (r"--task regression", "TableRegressor"),
    (r"--target", "y"),
    (r"--as-is", "as_is=True"),
    (r" --centers all", ", n_centers='all'"),
    (r"--max-rows (\d+)", r"max_rows=\1"),
    (r"--(method|metric|loss|date-order|decimal) (?!is )(\w+|[.,])", lambda m: f"{_argument(m[1])}={m[2]!r}"),
    (rf"(?<=use )--(groups|time) {_NAME}(?=\.$)", lambda m: f"{m[1]}={_unquoted(m[2])!r}"),
    (rf"--missing[ =]{_MARK}(?=, or | for |\.$)", lambda m: f"missing={shlex.split(m[1])!r}"),
    (r"""--type ['"]?(.+?)=(number|date|text|exact)\b['"]?""", lambda m: f"type={{{m[1]!r}: {m[2]!r}}}"),
    (r"(?<!\S)--([a-z][a-z-]+)", lambda m: f"{_argument(m[1])}="),
]


def naming_arguments(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Where the method's errors and warnings name a flag, they name the estimator's argument instead."""

    @functools.wraps(method)
    def reworded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            with collected_warnings() as messages:
                result = method(*args, **kwargs)
        except InputError as error:
            error.args = (without_flags(str(error)),)
            raise
        for message in dict.fromkeys(messages):
            warn(without_flags(message))
        return result

    return reworded


def without_flags(message: str) -> str:
    """
    >>> without_flags("Use --method ridge, or make it a gap with --missing=-999.")
    "Use method='ridge', or make it a gap with missing=['-999']."
    """
    for pattern, replacement in _REWORDINGS:
        message = re.sub(pattern, replacement, message)
    return message


def other_than_numbers(X: Any) -> str | None:
    """Such as "text in 'city' and gaps (NaN) in 'age'", for an X that could not be taken as numbers."""
    if not (is_frame(X) or (isinstance(X, np.ndarray) and X.ndim == 2)):
        return None
    found: dict[str, list[str]] = {"text": [], "dates": [], "gaps (NaN)": []}
    for name, column in (as_pandas(X) if is_frame(X) else pd.DataFrame(X).add_prefix("x")).items():
        cells = column.dropna()
        kind = pd.api.types.infer_dtype(cells.astype(object) if cells.dtype == "category" else cells)
        if kind.startswith(("date", "time", "period")):
            found["dates"].append(str(name))
        elif kind == "string" and pd.to_numeric(cells.astype(object), errors="coerce").isna().any():
            found["text"].append(str(name))
        elif len(cells) < len(column):
            found["gaps (NaN)"].append(str(name))
    return " and ".join(f"{what} in {quoted(names)}" for what, names in found.items() if names) or None


def _argument(flag: str) -> str:
    return flag.replace("-", "_")


def _unquoted(name: str) -> str:
    return ast.literal_eval(name) if name[0] in "'\"" else name
