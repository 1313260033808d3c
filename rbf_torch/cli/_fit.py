"""The fit command."""

import dataclasses
import json
import time
from argparse import Namespace
from typing import Any

from rbf_torch import recipe
from rbf_torch.cli._terminal import amount, listed, note, say
from rbf_torch.fitting import MOST_CENTERS, Score
from rbf_torch.tables import Classes, PreparedTable, TableModel, TextColumn, bundled_table, prepare, read_table


def fit(options: Namespace) -> None:
    started = time.perf_counter()
    settings = recipe.Settings(
        n_centers=options.centers, gamma=options.gamma, alpha=options.alpha, seed=options.seed, device=options.device
    )
    target = "target" if options.target is None else options.target.strip()
    if options.table is None:
        frame = bundled_table(options.dataset)
    else:
        frame = read_table(options.table, [target], as_text=[target], header=not options.no_header)
    table = prepare(frame, target, task=options.task, drop=[name.strip() for name in options.drop])
    settings.require_memory(len(table.x), table.n_classes or 1)
    _describe_table(table)
    if settings.most_centers(len(table.x)) > 2 * MOST_CENTERS:
        note("This many centres may take minutes to hours, as time grows with their cube. --centers sets fewer.")

    unit = 1.0 if isinstance(table.target, Classes) else table.target.scale

    def show(best: Score) -> None:
        score = f"accuracy {1 - best.error:.1%}" if table.n_classes else f"RMSE {amount(unit * best.mse**0.5)}"
        note(
            f"{best.n_centers:7,} centres  gamma {best.gamma:<9.3g} alpha {best.alpha:<9.2g} "
            f"validation {score}  ({time.perf_counter() - started:.1f} s)"
        )

    result = recipe.fit(table.x, table.y, settings, n_classes=table.n_classes, progress=show)
    if options.output is not None:
        numbered_columns = frame.shape[1] if options.no_header and options.table else None
        TableModel(result.network, table.features, table.target, numbered_columns).save(options.output)

    summary = {
        "task": table.target.kind,
        "target": target,
        "rows": len(table.x),
        "method": options.method,
        "n_centers": result.network.layer.n_centers,
        "gamma": result.gamma,
        "alpha": result.alpha,
        "held_out": result.held_out and dataclasses.asdict(result.held_out.in_units(unit)),
        "left_out": table.left_out,
        "model": options.output and str(options.output),
        "seconds": round(time.perf_counter() - started, 2),
    }
    if options.centers is None and summary["n_centers"] == MOST_CENTERS:
        note(f"The search stops at {MOST_CENTERS:,} centres. --centers {2 * MOST_CENTERS} may score better.")
    if options.json:
        print(json.dumps(summary))
    else:
        _print_summary(summary)


def _describe_table(table: PreparedTable) -> None:
    text = [
        f"{feature.name} ({feature.width} categories)" for feature in table.features if isinstance(feature, TextColumn)
    ]
    note(
        f"Read {len(table.x):,} rows. Numeric columns: {len(table.features) - len(text):,}. "
        f"Text columns: {listed(text) or 'none'}."
    )
    if table.left_out:
        note(f"Left out: {listed(f'{name} ({reason})' for name, reason in table.left_out.items())}.")
    if table.rows_without_target:
        note(f"Skipped {table.rows_without_target:,} row(s) with no target.")
    if table.cells_filled:
        note(f"Filled {table.cells_filled:,} gap(s) with their column's median.")
    classes = (
        f" into {table.n_classes:,} classes: {listed(table.target.labels)}" if isinstance(table.target, Classes) else ""
    )
    note(f"Fitting a {table.target.kind} of {table.target.name}{classes}.")


def _print_summary(summary: dict[str, Any]) -> None:
    say(f"Task: {summary['task']} of {summary['target']}")
    say(
        f"Chosen: {summary['n_centers']:,} centres, "
        f"gamma {summary['gamma']:.4g}, alpha {summary['alpha']:.4g} ({summary['method']})"
    )
    if held_out := summary["held_out"]:
        is_accuracy = held_out["metric"] == "accuracy"
        say(f"Held-out {'accuracy' if is_accuracy else 'RMSE'} on {held_out['rows']:,} rows:")
        for name, key in [("RBF network", "network"), ("linear baseline", "linear"), ("constant baseline", "constant")]:
            say(f"  {name:<19}{f'{held_out[key]:.1%}' if is_accuracy else amount(held_out[key]):>10}")
    else:
        say("There are too few rows to hold some out for a score.")
    saved = f"Saved to {summary['model']}." if summary["model"] else "Add -o MODEL to save it."
    say(f"Fitted on all {summary['rows']:,} rows in {summary['seconds']:.1f} s. {saved}")
