"""The commands that fit: `TableModel.fit` and `recipe.compare`, with what they tell the user as they work."""

import contextlib
import json
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch.distributed

from rbf_torch import paths, recipe, reports
from rbf_torch.cli._progress import Progress
from rbf_torch.cli._terminal import note, say
from rbf_torch.fitting import MOST_CENTERS, Score
from rbf_torch.tables import (
    Classes,
    FitCallback,
    FitInterrupted,
    FitOptions,
    MultiTargetModel,
    PreparedTable,
    TableModel,
    TextColumn,
)

_KINDS = {"number": "Numbers", "date": "Dates", "text": "Categories", "string": "Whole strings"}
_SCORED = {"network": "RBF network", "linear": "linear baseline", "constant": "constant baseline"}


def fit(options: Namespace) -> None:
    flags = _flags(options, "json")
    with _as_one_of_the_ranks(options.distributed), contextlib.closing(_Display(options.report is not None)) as display:
        try:
            model = TableModel.fit(options.table, options.target, callback=display, **flags)
        except FitInterrupted as stop:
            model = stop.best
    models = [*model.models.values()] if isinstance(model, MultiTargetModel) else [model]
    if _is_first_rank(options.distributed):
        _note_outcome(models[-1].summary, options, display.search_limit)
        lines = (line for one in models for line in _summary_lines(one, display.dropped_copies, _which_rows(options)))
        for line in [json.dumps(model.summary)] if options.json else lines:
            say(line)
    if models[-1].summary["interrupted"]:
        sys.exit(130)


def compare(options: Namespace) -> None:
    paths.check_folder(options.output, reports.Comparison.FILES, paths.check_inputs(options.table))
    given = FitOptions.of(_flags(options, "centers", "seeds", "loss", "clock", "output") | {"method": "gradient"})
    settings = given.settings()
    with contextlib.closing(_Display()) as display:
        table = given.open(options.table, options.target and options.target[-1], progress=display.on_rows)
    runs = recipe.compare(
        table.x,
        table.y,
        settings,
        options.centers,
        options.seeds,
        n_classes=table.n_classes,
        loss=options.loss,
        clock=options.clock,
    )
    _describe(table)
    metric, outcomes = reports.metric_of(table.target), []
    for run in runs:
        error = f"{metric.error_name} {metric.text(metric.unit * run.error)}"
        note(f"{run.n_centers:7,} centres  seed {run.seed}  {run.method:<21} test {error}  ({run.seconds:.1f} s)")
        outcomes.append(run)
    comparison = reports.Comparison(outcomes, metric, options.clock)
    comparison.save(options.output)
    for line in comparison.summary():
        say(line)
    note(f"Wrote {', '.join(comparison.TABLES)} and the figures, as PNG, SVG and PDF, in {options.output}.")


def _flags(options: Namespace, *without: str) -> dict[str, Any]:
    return {
        name: value for name, value in vars(options).items() if name not in ("command", "table", "target", *without)
    }


class _Display(FitCallback):
    """A bar for the stage in hand, and a line for each thing that the fit has found."""

    def __init__(self, has_report: bool = False) -> None:
        self._has_report = has_report
        self._progress, self._started = Progress(), time.perf_counter()
        self.search_limit, self.dropped_copies = 0, False

    def on_rows(self, done: int, total: int) -> None:
        self._progress.rows("Read", done, total)

    def on_start(self, table: PreparedTable, settings: recipe.Settings) -> None:
        self._progress.close()
        self._metric, self.search_limit = reports.metric_of(table.target), settings.search_limit
        _describe(table)
        if settings.most_centers(len(table.x)) > 2 * MOST_CENTERS:
            note("This many centres may take minutes to hours. --centers sets fewer.")

    def on_ridge_score(self, best: Score) -> None:
        self._note_score(best.n_centers, f"gamma {best.gamma:<9.3g} alpha {best.alpha:<9.2g}", best.error)

    def on_step(self, plan: recipe.Plan, done: float) -> None:
        self._progress.show(_named(plan), done)

    def on_trial(self, trial: recipe.Trial) -> None:
        self._progress.close()
        self._note_score(trial.model.network.layer.n_centers, f"{_named(trial.plan):<31}", trial.error)

    def on_choice(self, plan: recipe.Plan) -> None:
        note(f"Fitting the best ({_named(plan)}) on all rows. Ctrl-C keeps the best model so far.")

    def on_stream(self, n_rows: int) -> None:
        self._progress.close()
        note(f"Fitting the head on all rows. --max-rows {n_rows} would fit the centres on all too.")

    def on_end(self, fit: recipe.Fit, n_skipped: int) -> None:
        self._progress.close()
        _note_skipped(n_skipped)
        if fit.copies and fit.copies.dropped:
            self.dropped_copies = True
            note(f"{fit.copies.dropped:,} row(s) are copies of others, so each such row was fitted and scored once.")
        if fit.copies and fit.copies.grouped:
            note(f"{fit.copies.grouped:,} row(s) repeat another's inputs, so they were held out or fitted with it.")
        if self._has_report:
            note("Making the report, which takes longer than the fit, as it shuffles each column at unseen rows.")

    def close(self) -> None:
        self._progress.close()

    def _note_score(self, n_centers: int, details: str, error: float) -> None:
        score = f"{self._metric.name} {self._metric.text(self._metric.score(error))}"
        note(f"{n_centers:7,} centres  {details} validation {score}  ({time.perf_counter() - self._started:.1f} s)")


def _named(plan: recipe.Plan) -> str:
    return f"{plan.method}, {plan.style}"


def _describe(table: PreparedTable) -> None:
    """How the table was read."""
    is_sample = table.all_rows is not None
    if table.all_rows is None:
        note(f"Read {len(table.x) + table.rows_without_target:,} rows.")
    else:
        note(f"Holding a random sample of {len(table.x):,} rows, out of about {table.all_rows.n_rows:,}.")
    remarks = {f.name: f"{f.width} categories" for f in table.features if isinstance(f, TextColumn)} | {**table.remarks}

    def with_remark(name: str) -> str:
        return f"{name} ({remarks[name]})" if remarks.get(name) else name

    for kind, title in _KINDS.items():
        if names := [feature.name for feature in table.features if feature.kind == kind]:
            names.sort(key=lambda name: not remarks.get(name))  # so that a long list hides only the plain ones
            note(f"{title} in {len(names):,} column(s): {_listed([*map(with_remark, names)])}.")
    if table.left_out:
        note(f"Left out: {_listed([f'{name} ({why})' for name, why in table.left_out.items()])}.")
        if set(table.left_out.values()) - {"constant", "empty", "the groups", "the weights", "the time"}:
            note("--type COLUMN=number or --type COLUMN=text keeps a column.")
    _note_skipped(0 if is_sample else table.rows_without_target)
    if table.cells_filled:
        note(f"Filled {table.cells_filled:,} gap(s){' in the sample' * is_sample} with their column's median.")
    labels = getattr(table.target, "labels", [])
    classes = f" into {len(labels):,} classes: {_listed(labels, 8)}" if labels else ""
    note(f"Fitting a {table.target.kind} of {with_remark(table.target.name)}{classes}.")
    if len(labels) > 2 and all(label.isdigit() for label in labels):
        note("If these are amounts or counts and not classes, use --task regression or --loss poisson.")


def _listed(names: list[str], most: int = 40) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _note_skipped(n_rows: int) -> None:
    if n_rows:
        note(f"Skipped {n_rows:,} row(s) with no target.")


def _note_outcome(summary: dict[str, Any], options: Namespace, search_limit: int) -> None:
    if summary["interrupted"]:
        kept = summary["model"]
        untouched = f" {options.output} is as it was." if kept and kept != str(options.output) else ""
        note(f"Interrupted. Kept the best model so far{f' in {kept}' if kept else ''}.{untouched}")
        return
    if options.report is not None:
        note(f"Wrote the report {options.report}.")
    if options.centers is None and summary["method"] == "ridge" and summary["n_centers"] == search_limit:
        more = 2 * search_limit
        note(f"The search stops at {search_limit:,} centres. --method ridge --centers {more} may score better.")


def _which_rows(options: Namespace) -> str:
    if options.validation is not None:
        return "validation rows"
    if options.time is not None:
        return "later rows" if options.groups is None else "rows of later groups"
    return "rows" if options.groups is None else "rows of unseen groups"


def _summary_lines(model: TableModel, dropped_copies: bool, which_rows: str) -> Iterator[str]:
    summary = model.summary
    yield f"Task: {summary['task']} of {summary['target']}"

    chosen = [f"{summary['n_centers']:,} centres"]
    if len(shares := summary["shares"] or {}) > 1:
        chosen += [f"{share:.0%} {kind}" for kind, share in shares.items()]
    if summary["neighbors"]:
        chosen.append(f"the nearest {summary['neighbors']:,}")
    if summary["gamma"]:
        are_learned = summary["method"] in ("hybrid", "gradient")
        chosen.append("learned widths" if are_learned else f"gamma {summary['gamma']:.4g}")
    if summary["alpha"] or summary["method"] == "ridge":
        chosen.append(f"alpha {summary['alpha']:.4g}")
    yield f"Chosen: {', '.join(chosen)} ({summary['method']}{', by conjugate gradients' * (summary['solver'] == 'cg')})"

    if held_out := summary["held_out"]:
        metric, scores, names = held_out["metric"], summary["scores"], reports.METRIC_NAMES
        yield f"Held-out {names[metric]} on {held_out['rows']:,} {which_rows}:"
        for key, name in _SCORED.items():
            if held_out[key] is not None:
                yield f"  {name:<19}{reports.score_text(metric, held_out[key]):>10}"
        others = (other for other in names if other != metric and scores.get(other) is not None)
        yield "  Also " + ", ".join(f"{names[other]} {reports.score_text(other, scores[other])}" for other in others)
        yield from (f"  {line}" for line in reports.confusion_lines(scores.get("confusion_matrix")))
    else:
        yield "There are too few rows to hold some out for a score."

    if isinstance(model.target, Classes) and summary["threshold"] is not None:
        yield f"It predicts {model.target.labels[1]} where that has a probability above {summary['threshold']:.3g}."

    which = "a sample of " if summary["rows"] == summary["sampled_rows"] else "" if dropped_copies else "all "
    fitted = f"Fitted on {which}{summary['rows']:,} rows{', less their copies,' * dropped_copies} in"
    ending = "Stopped before the fit was complete, after" if summary["interrupted"] else fitted
    saved = f"Saved to {summary['model']}." if summary["model"] else "Add -o MODEL to save it."
    yield f"{ending} {summary['seconds']:.1f} s. {saved}"


def _is_first_rank(is_distributed: bool) -> bool:
    return not is_distributed or os.environ.get("RANK", "0") == "0"


@contextlib.contextmanager
def _as_one_of_the_ranks(is_distributed: bool) -> Iterator[None]:
    """Under torchrun only the first rank speaks, and a rank that is lost ends the others with one line."""
    try:
        with contextlib.redirect_stderr(sys.stderr if _is_first_rank(is_distributed) else None):
            yield
    except RuntimeError as error:
        # gloo's errors have no class of their own.
        if not (is_distributed and (isinstance(error, torch.distributed.DistError) or "gloo" in str(error).lower())):
            raise
        note(f"Error: Another process of this fit has stopped or cannot be reached, so no model was written. {error}")
        sys.exit(1)
