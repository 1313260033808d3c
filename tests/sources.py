"""Sources of batches as users write them."""

from torch.utils.data import IterableDataset


class Source(IterableDataset):
    """Batches of some tensors in their order, with no length. It counts the passes that were begun."""

    def __init__(self, *tensors, batch_size=64):
        self.tensors, self.batch_size, self.passes = tensors, batch_size, 0

    def __iter__(self):
        self.passes += 1
        for start in range(0, len(self.tensors[0]), self.batch_size):
            yield tuple(tensor[start : start + self.batch_size] for tensor in self.tensors)


class Changing:
    """Brings other batches after the first pass."""

    def __init__(self, first, later):
        self.batches, self.later = first, later

    def __iter__(self):
        batches, self.batches = self.batches, self.later
        yield from batches
