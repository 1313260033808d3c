"""The commands that use a saved model."""

import json
import sys
from argparse import Namespace
from pathlib import Path

import pandas as pd

from rbf_torch.cli._terminal import amount, note, say
from rbf_torch.tables import TableModel, as_csv, replace_file


def predict(options: Namespace) -> None:
    model = TableModel.load(options.model)
    table = model.predict_table(
        model.read(options.table),
        probabilities=options.probabilities,
        interval=options.interval,
        explain=options.explain,
    )
    _write(table.drop(columns=["novelty"] * options.no_novelty, errors="ignore"), options.output)
    if options.interval is not None:
        note(f"Coverage of {100 * options.interval:g}% is approximate: it was measured before the fit on all rows.")


def centers(options: Namespace) -> None:
    _write(TableModel.load(options.model).centers().reset_index(allow_duplicates=True), options.output)


def export(options: Namespace) -> None:
    model = TableModel.load(options.model)
    model.export(options.output)
    say(f"Wrote {options.output}. Its input x is float64, with {len(model.features):,} columns in the table's units.")


def evaluate(options: Namespace) -> None:
    model = TableModel.load(options.model)
    scores = model.evaluate(model.read(options.table))
    if options.json:
        print(json.dumps(scores))
        return
    for name, value in scores.items():
        say(f"{name:<10}{'undefined' if value is None else amount(value)}")


def _write(table: pd.DataFrame, output: Path | None) -> None:
    content = as_csv(table).encode()
    if output is None:
        sys.stdout.buffer.write(content)
    else:
        replace_file(output, content)
