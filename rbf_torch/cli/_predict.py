"""The commands that use a saved model."""

import json
import sys
from argparse import Namespace

from rbf_torch.cli._terminal import amount, say
from rbf_torch.tables import TableModel, predictions_as_csv, replace_file


def predict(options: Namespace) -> None:
    model = TableModel.load(options.model)
    content = predictions_as_csv(model.predict(model.read(options.table))).encode()
    if options.output is None:
        sys.stdout.buffer.write(content)
    else:
        replace_file(options.output, content)


def evaluate(options: Namespace) -> None:
    model = TableModel.load(options.model)
    scores = model.evaluate(model.read(options.table))
    if options.json:
        print(json.dumps(scores))
        return
    for name, value in scores.items():
        say(f"{name:<10}{'undefined' if value is None else amount(value)}")
