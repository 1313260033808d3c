"""Where collectives run. One gloo rank plays each kind of group, and the stand-in plays the GPU."""

import sys
from contextlib import contextmanager

import mock_gpu
import pytest
import torch
import torch.distributed as dist
from oracles import seeded
from torch.testing import assert_close

import rbf_torch as rbf
from rbf_torch import distributed

X = torch.randn(30, 2, generator=seeded())


@pytest.fixture
def group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.group.WORLD
    dist.destroy_process_group()


@pytest.fixture
def sent(monkeypatch):
    """The device type of each tensor that is sent. With one rank, nothing else happens to it."""
    kinds = []
    for name in ("all_reduce", "broadcast"):
        monkeypatch.setattr(dist, name, lambda tensor, **_: kinds.append(tensor.device.type))
    return kinds


def test_a_real_group_names_its_devices(group):
    assert distributed.device_type_of(group) == "cpu"


# With no back end named, torch's configuration on a machine with GPUs is the same as with "nccl".
@pytest.mark.parametrize(
    ("config", "kind"), [("lazy:nccl", "lazy"), ("lazy:nccl,cpu:gloo", "cpu"), ("cpu:gloo", "cpu")]
)
@pytest.mark.parametrize("collective", [distributed.summed, distributed.broadcast])
def test_ranks_on_any_device_send_from_one_that_the_group_serves(group, sent, monkeypatch, config, kind, collective):
    monkeypatch.setattr(dist, "get_backend_config", lambda group: config)
    with mock_gpu.gpu() as gpu:
        for tensor in (X.mT, X.to(gpu.device)):
            result = collective(tensor, group)
            assert result.device == tensor.device
            assert_close(result.cpu(), tensor.cpu())
    assert sent == [kind, kind]


def test_only_a_gpu_becomes_the_current_device():
    context = distributed.working_on(torch.device("cuda", 3))
    assert (type(context), context.idx) == (torch.cuda.device, 3)
    with distributed.working_on(torch.device("cpu")), distributed.working_on(None):
        pass


def ridge(x, group, **options):
    return rbf.fit_ridge(
        rbf.RBFNetwork(rbf.RBFLayer.from_centers(x[:4]), 1), x, x[:, 0], alpha=1.0, group=group, **options
    )


@pytest.mark.parametrize(
    "work",
    [
        ridge,
        lambda x, group: ridge(x, group, solver="cg"),
        lambda x, group: rbf.kmeans(x, 2, max_iter=1, group=group),
        lambda x, group: rbf.kmeans([(x, None)], 2, max_iter=1, group=group),
        lambda x, group: rbf.RBFLayer(2, 2, device=x.device).initialize(x, group=group),
    ],
    ids=["ridge", "conjugate gradients", "k-means", "k-means on batches", "initialize"],
)
def test_objects_travel_while_the_ranks_own_gpu_is_current(group, sent, monkeypatch, work):
    """NCCL sends them from the current GPU. The stand-in's tensors refuse to be pickled, so none travels that way."""
    current, at_each_message = [None], []

    @contextmanager
    def working_on(device):
        current.append(device)
        yield
        current.pop()

    def all_gather_object(*arguments, send=dist.all_gather_object, **options):
        at_each_message.append(current[-1])
        send(*arguments, **options)

    monkeypatch.setattr(distributed, "working_on", working_on)
    monkeypatch.setattr(dist, "all_gather_object", all_gather_object)
    monkeypatch.setattr(dist, "get_backend_config", lambda group: "lazy:nccl")
    with mock_gpu.gpu() as gpu:
        work(X.to(gpu.device), group)
    assert set(at_each_message) == {gpu.device}
