"""What fits in memory, so that a job that cannot is refused before it starts, with a setting that would fit.

A job keeps its own formula, a function from a size to bytes. It passes the bytes to `fits` to choose a method, or
to `require_room` to be refused, and `most_that_fit` turns the same formula into advice.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import torch

from rbf_torch.errors import InputError

# Asking the system takes as long as a small solve, so jobs of so few bytes are spared it.
_SMALL_PEAK, _SMALL_ESTIMATE = 2**19, 2**26
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, for versions 2 and 1: the files of the limit and the use, and the prefix of a sum in memory.stat.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def fits(n_bytes: int, device: torch.device) -> bool:
    return n_bytes <= _SMALL_PEAK or n_bytes <= free_memory(device)


def require_room(
    work: str,
    n_bytes: int,
    device: torch.device,
    fix: str | Callable[[int], str],
    *,
    held: int = 0,
    is_peak: bool = False,
) -> None:
    """Refuse work that needs more memory than the device has free.

    Args:
        work: The subject of the message's "... needs 3.0 GiB of memory".
        fix: The way out, or a function that words it for a budget of bytes.
        held: The part of `n_bytes` that the work has already.
        is_peak: `n_bytes` counts everything. Otherwise it is a lower bound, and the budget leaves a margin.
    """
    if n_bytes > (_SMALL_PEAK if is_peak else _SMALL_ESTIMATE) and n_bytes > (free := free_memory(device) + held):
        advice = fix if isinstance(fix, str) else fix(free if is_peak else free // 3)
        raise InputError(f"{work} needs {gibibytes(n_bytes)} of memory, and {gibibytes(free)} is free. {advice}")


def most_that_fit(needed: Callable[[int], int], asked: int, budget: int) -> int:
    """The largest power of two under `asked` whose bytes are within the budget, or 0."""
    return max((2**power for power in range((int(asked) - 1).bit_length()) if needed(2**power) <= budget), default=0)


def fewer_centers(needed: Callable[[int], int], asked: int, budget: int) -> str:
    """The usual way out, for bytes that grow with the number of centres."""
    n_centers = most_that_fit(needed, asked, budget)
    return f"Use at most {n_centers:,} centres." if n_centers else "Use fewer columns."


def gibibytes(n_bytes: int) -> str:
    return f"{n_bytes / 2**30:{',.1f' if n_bytes >= 2**30 else '.2g'}} GiB"


def free_memory(device: torch.device) -> int:
    """The bytes that new tensors on the device can still take, within the limits of a container or of `ulimit`."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return max(0, min([psutil.virtual_memory().available, *_room_under_rlimits(), *_room_in_cgroups()]))


def _room_under_rlimits() -> Iterator[int]:
    if hasattr(psutil, "RLIMIT_AS"):  # only where the system enforces it
        process = psutil.Process()
        used = process.memory_info()
        for resource, n_bytes in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                yield limit - n_bytes


def _room_in_cgroups() -> Iterator[int]:
    """Under the limit of this process's control group, and of each one above it."""
    try:
        lines = _OWN_CGROUPS.read_text().splitlines()
    except OSError:
        return
    for _, controller, path in (line.split(":", 2) for line in lines):
        if controller not in _CGROUP_FILES:
            continue
        limit, use, prefix = _CGROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for folder in (_CGROUPS / controller / group for group in (own, *own.parents)):
            try:
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # not mounted here, or its limit is "max"
                continue
            # Files that were read count as used, but give way to new tensors.
            yield room + sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
