import pytest
import torch
from sources import Changing

from rbf_torch import InputError
from rbf_torch.data import BadBatch, Blocks, Mapped, Rows, Source, tensor_batch

X, Y = torch.arange(20.0).view(10, 2), torch.arange(10.0)[:, None]


def as_rows(batch, first_row):
    return Rows(*batch)


def test_a_source_skips_empty_batches_and_numbers_the_rows():
    first_rows = []

    def noting(batch, first_row):
        first_rows.append(first_row)
        return Rows(*batch)

    source = Source([(X[:3], Y[:3]), (X[:0], Y[:0]), (X[3:], Y[3:])], noting)
    assert torch.equal(Rows.joined(list(source)).x, X)
    assert (first_rows, source.n_rows) == ([0, 3], 10)


@pytest.mark.parametrize(("later", "message"), [([], "and 0 in a later"), ([(X, Y)] * 2, "and more in a later")])
def test_a_later_pass_must_bring_as_many_rows(later, message):
    source = Source(Changing([(X, Y)], later), as_rows)
    list(source)
    with pytest.raises(InputError, match=message):
        list(source)


def test_blocks_join_batches_and_weigh_unweighted_rows_as_one():
    (block,) = Blocks([X[:3], (X[3:], None, torch.full((7,), 2.0))])
    assert torch.equal(block.x, X)
    assert block.weights.tolist() == [1] * 3 + [2] * 7


def test_mapped_batches_can_be_read_again():
    doubled = Mapped([(X, Y)], lambda x, y: (2 * x, y))
    assert [x.sum().item() for _ in range(2) for x, _ in doubled] == [380, 380]


@pytest.mark.parametrize("batch", [X, (X,), (X, None), (X, Y, Y, Y), (X, Y[:9]), {"x": X, "z": Y}])
def test_a_training_batch_needs_a_target_for_each_row(batch):
    with pytest.raises(BadBatch):
        tensor_batch(batch)
