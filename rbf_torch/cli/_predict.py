"""The commands that use a saved model."""

import contextlib
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rbf_torch.cli._encoders import encoded, for_terminal
from rbf_torch.cli._progress import Progress
from rbf_torch.cli._terminal import note, say, write_out
from rbf_torch.errors import InputError, quoted
from rbf_torch.paths import format_of
from rbf_torch.reports import score_lines
from rbf_torch.tables import MultiTargetModel, NumberColumn, Reading, TableModel, replace_file


def predict(options: Namespace) -> None:
    model = _model(options, takes_several=True)
    reading, keep = _reading(options), [name.strip() for name in options.keep]
    unwanted = ["novelty"] * (options.no_novelty and (isinstance(model, MultiTargetModel) or model.novelty is not None))
    with contextlib.closing(Progress()) as progress:
        parts = model.predict_tables(
            model.read_parts(options.table, keep=keep, reading=reading, progress=partial(progress.rows, "Predicted")),
            probabilities=options.probabilities,
            interval=options.interval,
            explain=options.explain,
            keep=keep,
            reading=reading,
        )
        _write((part.drop(columns=unwanted) for part in parts), options.output)
    if options.interval is not None:
        note(f"Coverage of {100 * options.interval:g}% is approximate: it was measured before the fit on all rows.")


def centers(options: Namespace) -> None:
    _write([_model(options).centers().reset_index(allow_duplicates=True)], options.output)


def export(options: Namespace) -> None:
    model = _model(options, takes_several=True)
    inputs = options.inputs or ("columns" if isinstance(model, MultiTargetModel) else "x")
    model.export(options.output, inputs=inputs)
    if inputs == "columns":
        say(
            f"Wrote {options.output}. It has an input for each column: float64 for numbers, strings for text and dates."
        )
        return
    say(f"Wrote {options.output}. Its input x is float64, with {len(model.features):,} columns in the table's units.")
    if not all(isinstance(feature, NumberColumn) for feature in model.features):
        note("In x, text and dates are numbers. For a model that takes them as they are, add --inputs columns.")


def evaluate(options: Namespace) -> None:
    whole, reading, scores = _model(options, takes_several=True), _reading(options), {}
    is_one = not isinstance(whole, MultiTargetModel)
    for model in [whole] if is_one else whole.models.values():
        with contextlib.closing(Progress()) as progress:
            parts = whole.read_parts(options.table, reading=reading, progress=partial(progress.rows, "Read"))
            scores[model.target.name] = model.evaluate_tables(parts, reading=reading)
    if options.json:
        say(json.dumps(scores[whole.target.name] if is_one else {"targets": scores}))
        return
    for name, own in scores.items():
        for line in score_lines(own) if is_one else [f"{name}:", *(f"  {line}" for line in score_lines(own))]:
            say(line)


def _model(options: Namespace, *, takes_several: bool = False) -> Any:
    """As `--target` and `--threshold` have it."""
    model: Any = TableModel.load(options.model)
    threshold = getattr(options, "threshold", None)
    if options.target is not None:
        several = model if isinstance(model, MultiTargetModel) else MultiTargetModel({model.target.name: model})
        model = several[options.target.strip()]
    if isinstance(model, MultiTargetModel) and (threshold is not None or not takes_several):
        raise InputError(f"This model predicts {quoted([*model.models])}. Choose one with --target COLUMN.")
    return model if threshold is None else model.with_threshold(threshold)


def _reading(options: Namespace) -> Reading:
    return Reading(
        encoding=options.encoding,
        sheet=options.sheet,
        decimal=options.decimal,
        date_order=options.date_order,
        missing=options.missing,
        as_is=getattr(options, "as_is", False),
    )


def _write(parts: Iterable[pd.DataFrame], output: Path | None) -> None:
    with contextlib.suppress(BrokenPipeError):  # the reader, such as `head`, has all it wants
        if output is None or output == Path("/dev/stdout"):  # which may lead to a file that the shell appends to
            write_out(for_terminal(parts, sys.stdout.encoding) if sys.stdout.isatty() else encoded(parts))
        elif output.is_char_device() and not output.samefile(os.devnull):  # such as /dev/tty
            replace_file(output, for_terminal(parts, "utf-8"))
        else:
            replace_file(output, encoded(parts, *format_of(output)))
