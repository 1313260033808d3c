"""The commands that use a saved model."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from rbf_torch.cli._passes import Passes
from rbf_torch.cli._table import reading_of
from rbf_torch.cli._terminal import amount, note, say
from rbf_torch.tables import TableModel, as_csv, replace_file


def predict(options: Namespace) -> None:
    model = TableModel.load(options.model)
    reading, keep = reading_of(options), [name.strip() for name in options.keep]
    parts = model.predict_tables(
        model.read_parts(options.table, keep=keep, reading=reading, progress=Passes("Predicted")),
        probabilities=options.probabilities,
        interval=options.interval,
        explain=options.explain,
        keep=keep,
        reading=reading,
    )
    unwanted = ["novelty"] * (options.no_novelty and model.novelty is not None)
    _write((part.drop(columns=unwanted) for part in parts), options.output)
    if options.interval is not None:
        note(f"Coverage of {100 * options.interval:g}% is approximate: it was measured before the fit on all rows.")


def centers(options: Namespace) -> None:
    _write([TableModel.load(options.model).centers().reset_index(allow_duplicates=True)], options.output)


def export(options: Namespace) -> None:
    model = TableModel.load(options.model)
    model.export(options.output)
    say(f"Wrote {options.output}. Its input x is float64, with {len(model.features):,} columns in the table's units.")


def evaluate(options: Namespace) -> None:
    model = TableModel.load(options.model)
    reading = reading_of(options)
    scores = model.evaluate_tables(model.read_parts(options.table, reading=reading, progress=Passes()), reading=reading)
    if options.json:
        print(json.dumps(scores))
        return
    for name, value in scores.items():
        say(f"{name:<10}{'undefined' if value is None else amount(value)}")


def _write(parts: Iterable[pd.DataFrame], output: Path | None) -> None:
    content = (as_csv(part, header=number == 0).encode() for number, part in enumerate(parts))
    if output is None:
        sys.stdout.buffer.writelines(content)
    else:
        replace_file(output, content)
