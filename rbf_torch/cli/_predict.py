"""The commands that use a saved model."""

import json
import sys
import warnings
from argparse import Namespace

from rbf_torch.cli._terminal import amount, say
from rbf_torch.errors import RBFWarning
from rbf_torch.tables import TableModel, predictions_as_csv, replace_file


def predict(options: Namespace) -> None:
    model = TableModel.load(options.model)
    frame, probabilities = model.read(options.table), None
    if options.probabilities:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Column ", RBFWarning)  # predict gives these again
            probabilities = model.predict_proba(frame)
    content = predictions_as_csv(model.predict(frame), probabilities).encode()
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
