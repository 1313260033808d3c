"""A stand-in for a GPU, which computes with the CPU's kernels and refuses what CUDA or MPS would.

Its tensors say that they are on torch's `lazy` device. That device itself has no generators, and gets the dtypes and
devices of some operators wrong, so a whole fit cannot run on it.
"""

import functools
import sys
from collections import Counter
from contextlib import contextmanager

import pytest
import torch
import torch._lazy.ts_backend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rbf_torch import ops

aten = torch.ops.aten
DEVICE = torch.device("lazy", 0)
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# On floats, these do not repeat on CUDA. A convolution has a precision setting of its own as well.
VARYING = {
    *(aten.cumsum, aten.cumsum_, aten.scatter_add, aten.scatter_add_, aten.scatter_reduce, aten.scatter_reduce_),
    *(aten.index_add, aten.index_add_, aten.put_, aten.histc, aten.bincount, aten.embedding_dense_backward),
    *(aten.nll_loss2d_forward, aten.convolution),
}

start_lazy_device = functools.cache(torch._lazy.ts_backend.init)  # a second call is an error


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=DEVICE, **layout)
        tensor.on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        raise RuntimeError("This machine has no such device.")

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "data":  # as in `module.double()`
            self.on_cpu = value.on_cpu

    def __repr__(self):
        return f"GpuTensor({self.on_cpu})"

    def __reduce_ex__(self, protocol):
        raise RuntimeError("A pickle of this tensor would load only where its device is.")

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def tolist(self):
        return self.cpu().tolist()


class GpuGenerator(torch.Generator):
    device = DEVICE


class Gpu(TorchDispatchMode):
    """While it is entered, the device exists.

    Attributes:
        calls: How often each operator ran on the device, by the dtype of its first result.
        waits: The operators for which the host would wait.
    """

    device = DEVICE

    def __init__(self, has_float64):
        super().__init__()
        self.has_float64, self.calls, self.waits = has_float64, Counter(), Counter()
        self._generators = {}  # by address, since an operator gets a new Python object

    def seeded(self, *keys, device="cpu", seeded=ops.seeded):
        generator = seeded(*keys)
        if torch.device(device).type != "cpu":
            generator = GpuGenerator().manual_seed(generator.initial_seed())
            self._generators[generator._cdata] = generator
        return generator

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket
        inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        is_from_gpu = any(not tensor.is_cpu for tensor in inputs)
        is_to_gpu = is_from_gpu if kwargs.get("device") is None else kwargs["device"].type == DEVICE.type
        if (generator := kwargs.get("generator")) is not None:
            assert (generator._cdata in self._generators) == is_to_gpu, f"{operator} has another device's generator"
        if not (is_from_gpu or is_to_gpu):
            return operator(*args, **kwargs)

        if name in INDEXING:  # indices may be on the CPU, but not the other way round
            assert not args[0].is_cpu, f"{operator} has indices on the GPU for a tensor on the CPU"
        elif name not in (aten.copy_, aten._to_copy) and "device" not in kwargs:
            assert not any(tensor.is_cpu and tensor.ndim for tensor in inputs), f"{operator} mixes devices"
        assert name not in VARYING or not any(map(torch.is_floating_point, inputs)), f"{operator} does not repeat"

        on_cpu = tree_map_only(torch.Tensor, _values, (args, kwargs))
        results = operator(*on_cpu[0], **on_cpu[1] | ({"device": "cpu"} if "device" in kwargs else {}))
        dtypes = [leaf.dtype for leaf in tree_leaves(results) if isinstance(leaf, torch.Tensor)]
        if not self.has_float64:  # MPS casts on its own side of a transfer
            on_gpu = dtypes + [tensor.dtype for tensor in inputs if not tensor.is_cpu]
            assert torch.float64 not in on_gpu or (name is aten.copy_ and args[0].is_cpu), f"{operator} needs float64"
        self.calls[name, *dtypes[:1]] += 1
        self.waits[name] += _waits(operator, args, inputs, is_from_gpu != is_to_gpu)
        if torch.Tag.inplace_view in operator.tags:  # such as `squeeze_`
            with torch._C._DisableTorchDispatch():
                args[0].data = GpuTensor(results)
        if operator._schema.is_mutable and results is on_cpu[0][0]:
            return args[0]
        return tree_map_only(torch.Tensor, GpuTensor, results) if is_to_gpu else results


def _values(tensor):
    return tensor.on_cpu if isinstance(tensor, GpuTensor) else tensor.cpu()  # `torch.tensor` makes a true lazy one


def _waits(operator, args, inputs, is_transfer):
    name = operator.overloadpacket
    if name in INDEXING:
        return any(index is not None and (index.is_cpu or index.dtype == torch.bool) for index in args[1])
    if name is aten.copy_:
        return inputs[0].device != inputs[1].device
    is_tagged = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.intersection(operator.tags)
    return bool(is_tagged or (is_transfer and inputs) or name in (aten._linalg_check_errors, aten.lift_fresh))


@contextmanager
def gpu(*, has_float64=True):
    start_lazy_device()
    with pytest.MonkeyPatch.context() as patch, Gpu(has_float64) as mode:
        patch.setattr(ops, "seeded", mode.seeded)
        patch.setattr(
            sys.modules["torch.optim.optimizer"], "_get_fused_kernels_supported_devices", lambda: ["cpu", DEVICE.type]
        )
        if not has_float64:
            patch.setattr("rbf_torch.ops._devices._WITHOUT_FLOAT64", DEVICE.type)
        yield mode
