"""The compare command."""

from argparse import Namespace

from rbf_torch import recipe
from rbf_torch.cli._paths import check_folder
from rbf_torch.cli._table import describe, table_of
from rbf_torch.cli._terminal import amount, note, say
from rbf_torch.reports import Comparison
from rbf_torch.tables import Classes


def compare(options: Namespace) -> None:
    check_folder(options.output, Comparison.FILES, options)
    settings = recipe.Settings(
        method="gradient",
        gamma=options.gamma,
        alpha=options.alpha,
        learning_rate=options.learning_rate,
        epochs=options.epochs,
        seed=options.seed,
        device=options.device,
    )
    table = table_of(options)
    runs = recipe.compare(table.x, table.y, settings, options.centers, options.seeds, n_classes=table.n_classes)
    describe(table)
    unit = None if isinstance(table.target, Classes) else table.target.scale
    outcomes = []
    for run in runs:
        score = f"error rate {run.error:.1%}" if unit is None else f"RMSE {amount(unit * run.error)}"
        note(f"{run.n_centers:7,} centres  seed {run.seed}  {run.method:<21} test {score}  ({run.seconds:.1f} s)")
        outcomes.append(run)
    comparison = Comparison(outcomes, unit)
    comparison.write(options.output)
    for line in comparison.summary():
        say(line)
    note(f"Wrote {', '.join(Comparison.FILES)} in {options.output}.")
