"""No path may hold an N × M matrix."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rbf_torch as rbf

N_ROWS, N_CENTERS = 20_000, 256


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.elements = max([self.elements, *(t.untyped_storage().nbytes() // t.element_size() for t in tensors)])
        return result


@pytest.mark.parametrize(
    "work",
    [
        lambda network, x: rbf.kmeans(x, N_CENTERS, max_iter=1, merge_rounds=1),
        lambda network, x: rbf.kmeans(x, N_CENTERS, max_iter=1, distance=torch.cdist),
        lambda network, x: rbf.fit_ridge(network, x, x[:, 0], alpha=1.0, cv="loo"),
        lambda network, x: rbf.select(x, x[:, 0], n_centers=N_CENTERS, gamma=1.0, alpha=1.0),
        lambda network, x: network.predict(x),
    ],
    ids=["kmeans", "kmeans with a function", "fit_ridge", "select", "predict"],
)
def test_no_tensor_grows_with_rows_times_centres(device, work, monkeypatch):
    monkeypatch.setattr("rbf_torch.ops._devices._CPU_ELEMENTS", 2**17)
    monkeypatch.setattr("rbf_torch.ops._devices._ACCELERATOR_ELEMENTS", 2**17)
    x = torch.randn(N_ROWS, 4).to(device)
    network = rbf.RBFNetwork(rbf.RBFLayer(4, N_CENTERS, device=device), 1)
    with LargestTensor() as largest:
        work(network, x)
    assert N_ROWS <= largest.elements < N_ROWS * N_CENTERS / 10
