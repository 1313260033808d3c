"""Train an RBF network on a table with Lightning, and write a model file for `rbf-torch predict`.

python scripts/train.py --config configs/cpu.yaml
python scripts/train.py --config configs/table.yaml --data.table houses.csv --data.target price --output houses.rbf

Any setting of a config can be given as a flag. --ckpt_path resumes a run.
"""

import pkgutil
import sys
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from rbf_torch import InputError
from rbf_torch.cli import check_output
from rbf_torch.tables import TableDataModule
from rbf_torch.training import RBFModule


class TableCLI(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--output", type=str, default="model.rbf", help="The model file to write.")
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to resume from.")
        parser.link_arguments("ckpt_path", "data.checkpoint")
        for name in ("in_features", "out_features", "task"):
            parser.link_arguments(f"data.{name}", f"model.{name}", apply_on="instantiate")

    def instantiate_classes(self) -> None:
        """The module imports nothing by name, since its names may come from a checkpoint. A config is trusted."""
        model = self.config["model"]
        written = {name: model[name] for name in ("loss", "optimizer", "scheduler", "metrics")}
        for name, value in written.items():
            model[name] = with_own_code(value)
        super().instantiate_classes()
        for name, value in written.items():  # for the copy of the config that goes beside the logs
            model[name] = value


def with_own_code(value: Any) -> Any:
    """The value, with each path that leads outside torch and torchmetrics replaced by what it names."""
    if isinstance(value, list):
        return [with_own_code(item) for item in value]
    if isinstance(value, dict) and "class_path" in value:
        return value | {"class_path": with_own_code(value["class_path"])}
    if isinstance(value, dict):
        return {name: with_own_code(item) for name, item in value.items()}
    if not isinstance(value, str) or "." not in value or value.startswith(("torch.", "torchmetrics.")):
        return value
    try:
        return pkgutil.resolve_name(value)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{value} cannot be imported ({error}). Correct it, or add its folder to PYTHONPATH."
        ) from error


def configure() -> TableCLI:
    return TableCLI(
        RBFModule,
        TableDataModule,
        run=False,
        seed_everything_default=0,
        auto_configure_optimizers=False,
        load_from_checkpoint_support=False,  # the module stores its own settings, in a form that needs no parser
        parser_kwargs={"description": __doc__.partition("\n")[0]},
    )


def main() -> None:
    cli = configure()
    output = Path(cli.config["output"])
    inputs = [Path(path) for path in (cli.config["data.table"], cli.config["ckpt_path"]) if path]
    check_output(output, inputs, "--output")
    cli.datamodule.table_model(cli.model)  # refuses what a model file cannot hold, before the work
    if checkpoint := cli.config["ckpt_path"]:  # Lightning would load the weights before it checks the table
        stored = torch.load(checkpoint, map_location="cpu", weights_only=True)
        cli.datamodule.load_state_dict(stored.get(TableDataModule.__qualname__))
    cli.trainer.fit(cli.model, cli.datamodule, ckpt_path=cli.config["ckpt_path"], weights_only=True)
    if cli.trainer.is_global_zero and not cli.trainer.fast_dev_run:
        cli.datamodule.table_model(cli.model).save(output)
        print(f"Saved to {output}.")


if __name__ == "__main__":
    # Lightning's own examples have a subcommand, and fit is the only one here.
    if sys.argv[1:2] == ["fit"]:
        del sys.argv[1]
    try:
        main()
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
