"""Gradient descent in Lightning: the module, and batches of tensors for it."""

from rbf_torch.training._batches import TensorBatches, TensorDataModule
from rbf_torch.training._module import RBFModule
from rbf_torch.training._quiet import train_quietly
from rbf_torch.training._streamed import StreamedBatches

__all__ = ["RBFModule", "StreamedBatches", "TensorBatches", "TensorDataModule", "train_quietly"]
