"""The forms that sums take on a GPU, against torch's own on the CPU."""

import mock_gpu
import pytest
import torch
from torch.testing import assert_close

from rbf_torch import ops

INDEX = torch.tensor([[0, 2, 2, 2], [1, 0, 1, 1]])


@pytest.mark.parametrize(
    ("ours", "theirs", "shape"),
    [
        *((ops.running_sums, lambda x: x.cumsum(-1), (2, length)) for length in (0, 1, 2, 8, 9)),
        (ops.running_sums, lambda x: x.cumsum(-1), (100,)),
        (lambda x: ops.gather(x, INDEX.to(x.device)), lambda x: x.gather(1, INDEX), (2, 3)),
        (lambda x: ops.embedding(x, INDEX.to(x.device)), lambda x: torch.nn.functional.embedding(INDEX, x), (3, 5)),
    ],
)
def test_values_and_gradients(ours, theirs, shape):
    def with_gradient(function, x):
        values = function(x.requires_grad_())
        return values.detach().cpu(), torch.autograd.grad(values.sin().sum(), x)[0].cpu()

    x = torch.randn(shape, dtype=torch.float64)
    with mock_gpu.gpu() as gpu:
        results = with_gradient(ours, x.to(gpu.device))
    assert_close(results, with_gradient(theirs, x))
