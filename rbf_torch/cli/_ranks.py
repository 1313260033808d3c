"""The processes that torchrun starts for one fit. The first chooses the model, speaks and writes."""

import contextlib
import copy
import datetime
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import torch
import torch.distributed

from rbf_torch import distributed
from rbf_torch.cli._terminal import note
from rbf_torch.errors import InputError
from rbf_torch.recipe import Fit

_LONGEST_WAIT = datetime.timedelta(hours=24)  # for the first rank's search. A rank that dies is noticed at once


@contextlib.contextmanager
def joined(is_distributed: bool) -> Iterator[distributed.Group]:
    if not is_distributed:
        yield None
        return
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        raise InputError("--distributed needs torchrun, as in: torchrun --nproc-per-node 2 -m rbf_torch fit ...")
    try:
        with contextlib.ExitStack() as stack:
            if not torch.distributed.is_initialized():
                torch.distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
                stack.callback(torch.distributed.destroy_process_group)
            group = torch.distributed.group.WORLD
            if not is_first(group):
                stack.enter_context(contextlib.redirect_stderr(stack.enter_context(open(os.devnull, "w"))))
            yield group
    except RuntimeError as error:
        # gloo's errors have no class of their own.
        if not isinstance(error, torch.distributed.DistError) and "gloo" not in str(error).lower():
            raise
        note(f"Error: Another process of this fit has stopped or cannot be reached, so no model was written. {error}")
        sys.exit(1)


def is_first(group: distributed.Group) -> bool:
    return group is None or group.rank() == 0


def own_device(device: str, group: distributed.Group) -> str:
    if group is None or device != "cuda" or not torch.cuda.is_available():
        return device
    return f"cuda:{int(os.environ.get('LOCAL_RANK', '0')) % torch.cuda.device_count()}"


def shared(fit: Fit | None, device: str, group: distributed.Group) -> Fit:
    """The first rank's fit. The others get only its model, on their own device."""
    sent = None
    if fit is not None and group is not None:
        sent = _moved(copy.deepcopy(replace(fit, held_out_outputs=None, scores=())), "cpu")
    first = distributed.gathered(sent, group)[0]
    return fit or _moved(cast(Fit, first), device)


def _moved(fit: Fit, device: str) -> Fit:
    return replace(fit, network=fit.network.to(device), warp=fit.warp and fit.warp.to(device))
