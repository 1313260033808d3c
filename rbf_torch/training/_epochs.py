"""The epoch of a loader that shuffles by itself."""

from typing import Self


class EpochSampler:
    """Lightning calls `sampler.set_epoch`, which gives a resumed run the batches it would have had."""

    _epoch = 0

    @property
    def sampler(self) -> Self:
        return self

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch
