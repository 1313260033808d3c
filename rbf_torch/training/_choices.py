"""A loss, optimiser, scheduler or metric, to and from the plain data that a config or a checkpoint holds.

That is a name, or {"class_path": name, "init_args": {...}}. Names are looked up only among torch's and torchmetrics'
own things of the right kind, so a checkpoint cannot make us import or call anything else.
"""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

import torch
import torchmetrics
from torch import nn
from torch.optim import lr_scheduler

from rbf_torch.errors import InputError, suggest

_LOSS_FUNCTIONS = ("_loss", "cross_entropy", "cross_entropy_with_logits", "kl_div")  # how their names end


@dataclass(frozen=True)
class NotStored:
    """Stands for the caller's own code in a module that was loaded without it. A checkpoint has it as "<name>"."""

    argument: str
    name: str

    def __str__(self) -> str:
        return (
            f"The checkpoint was made with your own {self.argument}, {self.name}, and holds no code. "
            f"Pass {self.argument}= to load_from_checkpoint."
        )

    def __call__(self, *_: Any) -> NoReturn:
        raise InputError(str(self))


def resolved(argument: str, given: Any, other_names: Collection[str] = ()) -> Any:
    """Plain data as a `partial` of the class or function that it names. Anything else is returned as it is."""
    if isinstance(given, str) and given.startswith("<"):
        return NotStored(argument, given)
    if not isinstance(given, str | Mapping):
        return given
    spec = {"class_path": given} if isinstance(given, str) else dict(given)
    path, options = spec.pop("class_path", None), spec.pop("init_args", None) or {}
    if spec or not (isinstance(path, str) or callable(path)) or not isinstance(options, Mapping):
        raise InputError(f"As a dict, {argument} must be {{'class_path': name, 'init_args': {{...}}}}, not {given!r}.")
    if callable(path):
        return partial(path, **options)
    if "." in path and not path.startswith(("torch.", "torchmetrics.")):
        raise InputError(f"{argument} can only name what is in torch or torchmetrics. Import {path}, and pass that.")
    known, name = _known(argument), path.rpartition(".")[2]
    found = next((value for key, value in known.items() if key.casefold() == name.casefold()), None)
    if found is None:
        raise InputError(f"{argument} cannot be {path!r}. {suggest(name, [*other_names, *known])}")
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters_of(found).values()):
        for option in options.keys() - parameters_of(found).keys():
            raise InputError(f"The {argument} {name} takes no {option!r}. {suggest(option, parameters_of(found))}")
    return partial(found, **options)


def described(argument: str, given: Any) -> Any:
    """Plain data from which `resolved` makes the same thing again, or else "<name>"."""
    if is_plain(given):
        return given
    if isinstance(given, Mapping):  # with something in it that is not plain
        return f"<{getattr(given['class_path'], '__name__', given['class_path'])}>"
    if isinstance(given, partial) and not given.args:
        maker, options = given.func, given.keywords
    elif isinstance(given, nn.Module):
        maker, options = type(given), None
    else:
        maker, options = given, {}
    name = getattr(maker, "__name__", type(maker).__name__)
    if _known(argument).get(name) is not maker:
        return f"<{name}>"
    options = _arguments_of(given) if options is None else options
    if options is None or not is_plain(options):
        return f"<{name}>"
    return {"class_path": f"{maker.__module__}.{name}", "init_args": dict(options)}


def is_plain(value: Any) -> bool:
    """Whether it loads with `weights_only`, and can be written as YAML."""
    if type(value) in (dict, list, tuple):
        return all(map(is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (str, int, float, bool)


def parameters_of(maker: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(maker).parameters


def made(argument: str, maker: Any, *arguments: Any, **options: Any) -> Any:
    """What a class from `resolved` makes of its arguments."""
    try:
        return maker(*arguments, **options)
    except (TypeError, ValueError) as error:
        name = getattr(maker, "func", maker).__name__
        raise InputError(f"The {argument} {name} cannot be made: {error}. Correct its arguments.") from error


def _arguments_of(module: nn.Module) -> dict[str, Any] | None:
    """Losses and metrics keep their arguments as attributes. None where those do not make the same one again."""

    def settings(module: nn.Module) -> dict[str, Any]:
        attributes = vars(module) | dict(module.named_buffers()) | dict(module.named_children())
        states = ["training", *getattr(module, "metric_state", ())]
        return {
            name: value
            for name, value in attributes.items()
            if not (name.startswith("_") or name in states or inspect.isroutine(value))
        }

    wanted = settings(module)
    if not is_plain(wanted):
        return None
    options = {name: wanted[name] for name in parameters_of(type(module)) if name in wanted}
    try:
        return options if settings(type(module)(**options)) == wanted else None
    except (TypeError, ValueError):
        return None


@cache
def _known(argument: str) -> dict[str, Any]:
    def classes(base: type, *homes: Any) -> dict[str, Any]:
        found = {name: value for home in homes for name, value in vars(home).items() if not name.startswith("_")}
        return {
            name: kind for name, kind in found.items() if inspect.isclass(kind) and base in inspect.getmro(kind)[1:]
        }

    if argument == "loss":
        losses = {name: kind for name, kind in classes(nn.Module, nn).items() if name.endswith("Loss")}
        return losses | {name: value for name, value in vars(nn.functional).items() if name.endswith(_LOSS_FUNCTIONS)}
    if argument == "optimizer":
        return classes(torch.optim.Optimizer, torch.optim)
    if argument == "scheduler":
        return classes(lr_scheduler.LRScheduler, lr_scheduler)
    return classes(torchmetrics.Metric, torchmetrics.regression, torchmetrics.classification)
