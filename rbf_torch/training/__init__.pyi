from ._data_module import TensorDataModule as TensorDataModule
from ._module import RBFModule as RBFModule
from ._quiet import train_quietly as train_quietly
from ._streamed import StreamedBatches as StreamedBatches
from ._tensor_batches import TensorBatches as TensorBatches
