import sys

import psutil
import pytest
import torch

from rbf_torch import memory

CPU, MIB = torch.device("cpu"), 2**20
VERSION_2 = {
    "own": "0::/jobs/ours\n",
    "jobs/ours/memory.max": "max",
    "jobs/memory.max": 100 * MIB,
    "jobs/memory.current": 90 * MIB,
    "jobs/memory.stat": f"anon 1\nactive_file {5 * MIB}\ninactive_file {15 * MIB}\n",
}
# A container sees its own group at the root, whatever the host calls it.
VERSION_1 = {
    "own": "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/\n",
    "memory/memory.limit_in_bytes": 100 * MIB,
    "memory/memory.usage_in_bytes": 90 * MIB,
    "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {20 * MIB}\n",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_free_memory_is_what_a_container_has_left_without_its_cache(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.free_memory(CPU) == 30 * MIB
    (tmp_path / "own").unlink()
    assert memory.free_memory(CPU) > 100 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
@pytest.mark.parametrize(("name", "counted"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_free_memory_is_what_can_be_allocated_under_ulimit(name, counted):
    process, resource = psutil.Process(), getattr(psutil, name)
    soft, hard = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), counted) + 200 * MIB, hard))
    try:
        free = memory.free_memory(CPU)
        torch.empty(free - 16 * MIB, dtype=torch.uint8)
    finally:
        process.rlimit(resource, (soft, hard))
    assert free == pytest.approx(200 * MIB, rel=0.05)
