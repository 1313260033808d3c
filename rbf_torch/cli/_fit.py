"""The fit command."""

import dataclasses
import itertools
import json
import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from rbf_torch import distributed, recipe
from rbf_torch.cli import _ranks
from rbf_torch.cli._progress import Progress
from rbf_torch.cli._table import describe, note_skipped, table_of
from rbf_torch.cli._terminal import amount, note, say
from rbf_torch.fitting import MOST_CENTERS
from rbf_torch.tables import Classes, PreparedTable, TableModel, replace_files


def fit(options: Namespace) -> None:
    with _ranks.joined(options.distributed) as group:
        _fit(options, group)


def _fit(options: Namespace, group: distributed.Group) -> None:
    started, device = time.perf_counter(), _ranks.own_device(options.device, group)
    settings = recipe.Settings(
        method=options.method,
        n_centers=options.centers,
        gamma=options.gamma,
        alpha=options.alpha,
        basis=options.basis,
        similarity=options.similarity,
        penalty=options.penalty,
        neighbors=options.neighbors,
        degree=options.degree,
        learning_rate=options.learning_rate,
        epochs=options.epochs,
        seed=options.seed,
        device=device,
    )
    streams = recipe.can_stream(settings)
    table = table_of(options, strings=settings.units.takes_strings, streams=streams, group=group)
    unit = 1.0 if isinstance(table.target, Classes) else table.target.scale
    shown = Progress(None if table.n_classes else unit, started)
    result, n_rows, output, interrupted = None, len(table.x), options.output, False
    try:
        with distributed.together(group):
            if _ranks.is_first(group):
                result = _chosen(table, settings, shown)
        if table.all_rows is not None and streams:
            note(f"Fitting the head on all rows. --max-rows {table.all_rows.n_rows} would fit the centres on all too.")
            result = _ranks.shared(result, device, group)
            result = recipe.finish_on_all(result, table.all_rows, settings, n_classes=table.n_classes, group=group)
            counts = distributed.gathered((table.all_rows.n_used, table.all_rows.n_skipped), group)
            n_rows, n_skipped = map(sum, zip(*counts, strict=True))
            if n_skipped:
                note_skipped(n_skipped)
    except KeyboardInterrupt as stop:
        if (result := getattr(stop, "best", result)) is None:
            raise
        output, interrupted = output and _beside_any_model(output), True
    if result is None or not _ranks.is_first(group):
        return
    if result.copies and result.copies.dropped:
        note(f"{result.copies.dropped:,} row(s) are copies of others, so each such row was fitted and scored once.")
    if result.copies and result.copies.grouped:
        note(f"{result.copies.grouped:,} row(s) repeat another's inputs, so they were held out or fitted with it.")
    unseen = None if table.n_classes else result.held_out_outputs
    residuals = None if unseen is None else unseen.x - unseen.y
    model = TableModel.for_table(table, result.network, result.warp, result.calibration, residuals)
    files = {} if output is None else {output: model.to_bytes()}
    if options.report is not None and not interrupted:
        from rbf_torch.reports import report_page  # matplotlib is slow to load

        files = {options.report: report_page(model, table, result, shown.trials), **files}
    replace_files(files)
    if options.report in files:
        note(f"Wrote the report {options.report}.")

    summary = {
        "task": table.target.kind,
        "target": table.target.name,
        "rows": n_rows,
        "sampled_rows": None if table.all_rows is None else len(table.x),
        "method": result.method,
        "n_centers": result.network.layer.n_centers,
        "gamma": result.gamma,
        "alpha": result.alpha,
        "solver": result.solver,
        "neighbors": getattr(result.network, "k", None),
        "held_out": result.held_out and dataclasses.asdict(result.held_out.in_units(unit)),
        "columns": {feature.name: feature.kind for feature in table.features},
        "left_out": table.left_out,
        "model": output and str(output),
        "seconds": round(time.perf_counter() - started, 2),
        "interrupted": interrupted,
    }
    if interrupted:
        untouched = "" if output == options.output else f" {options.output} is as it was."
        note(f"Interrupted. Kept the best model so far{f' in {output}' if output else ''}.{untouched}")
    elif options.centers is None and result.method == "ridge" and summary["n_centers"] == settings.search_limit:
        limit = settings.search_limit
        note(f"The search stops at {limit:,} centres. --method ridge --centers {2 * limit} may score better.")
    if options.json:
        say(json.dumps(summary))
    else:
        _print_summary(summary)
    if interrupted:
        sys.exit(130)


def _chosen(table: PreparedTable, settings: recipe.Settings, shown: Progress) -> recipe.Fit:
    settings.require_fitting(len(table.x), table.n_classes)
    describe(table)
    if settings.most_centers(len(table.x)) > 2 * MOST_CENTERS:
        note("This many centres may take minutes to hours. --centers sets fewer.")
    return recipe.fit(
        table.x,
        table.y,
        settings,
        n_classes=table.n_classes,
        progress=shown.ridge_score,
        on_trial=shown.trial,
        on_step=shown.step,
        on_choice=shown.choice,
    )


def _beside_any_model(path: Path) -> Path:
    """The path if no file is there, or else a free name beside it: an unfinished model replaces none."""
    marks = (f"interrupted{count if count > 1 else ''}" for count in itertools.count(1))
    others = (path.with_name(f"{path.stem}.{mark}{path.suffix}") for mark in marks)
    return next(candidate for candidate in itertools.chain([path], others) if not candidate.is_file())


def _print_summary(summary: dict[str, Any]) -> None:
    say(f"Task: {summary['task']} of {summary['target']}")
    chosen = [f"{summary['n_centers']:,} centres"]
    if summary["neighbors"]:
        chosen.append(f"the nearest {summary['neighbors']:,}")
    if summary["gamma"]:
        chosen.append(
            "learned widths" if summary["method"] in ("hybrid", "gradient") else f"gamma {summary['gamma']:.4g}"
        )
    if summary["alpha"] or summary["method"] == "ridge":
        chosen.append(f"alpha {summary['alpha']:.4g}")
    solver = ", by conjugate gradients" * (summary["solver"] == "cg")
    say(f"Chosen: {', '.join(chosen)} ({summary['method']}{solver})")
    if held_out := summary["held_out"]:
        is_accuracy = held_out["metric"] == "accuracy"
        say(f"Held-out {'accuracy' if is_accuracy else 'RMSE'} on {held_out['rows']:,} rows:")
        for name, key in [("RBF network", "network"), ("linear baseline", "linear"), ("constant baseline", "constant")]:
            if held_out[key] is not None:
                say(f"  {name:<19}{f'{held_out[key]:.1%}' if is_accuracy else amount(held_out[key]):>10}")
    else:
        say("There are too few rows to hold some out for a score.")
    saved = f"Saved to {summary['model']}." if summary["model"] else "Add -o MODEL to save it."
    fitted = (
        "Stopped before the fit on all rows, after"
        if summary["interrupted"]
        else f"Fitted on {'a sample of' if summary['rows'] == summary['sampled_rows'] else 'all'} "
        f"{summary['rows']:,} rows in"
    )
    say(f"{fitted} {summary['seconds']:.1f} s. {saved}")
