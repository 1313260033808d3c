import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rbf_torch import InputError
from rbf_torch.training import TensorBatches, TensorDataModule


@given(n_rows=st.integers(4, 60), batch_size=st.integers(1, 70), world_size=st.integers(1, 4))
def test_the_ranks_see_each_row_once_in_as_many_batches(n_rows, batch_size, world_size):
    rows = torch.arange(n_rows)
    ranks = [
        list(TensorBatches(rows, -rows, batch_size=batch_size, seed=0, rank=rank, world_size=world_size))
        for rank in range(world_size)
    ]
    batches = [batch for rank in ranks for batch in rank]
    assert len({len(rank) for rank in ranks}) == 1
    assert sorted(torch.cat([x for x, _ in batches]).tolist()) == list(range(n_rows))
    assert all(0 < len(x) <= batch_size + 1 and torch.equal(x, -y) for x, y in batches)


def test_an_epochs_order_follows_from_the_seed_and_its_number():
    batches, resumed = (TensorBatches(torch.arange(50), batch_size=50, seed=3) for _ in range(2))
    first, second = (next(iter(batches))[0].tolist() for _ in range(2))
    resumed.set_epoch(1)
    assert first != second == next(iter(resumed))[0].tolist()


def test_validation_rows_are_not_trained_on():
    data = TensorDataModule(torch.zeros(100, 1), torch.arange(100), validation_share=0.2)
    training, validation = (
        {int(row) for _, y in batches for row in y} for batches in (data.train_dataloader(), data.val_dataloader())
    )
    assert (len(training), len(validation), len(training | validation)) == (80, 20, 100)


def test_a_rows_copies_are_on_its_side_of_the_split():
    source = torch.arange(100).repeat_interleave(torch.randint(1, 6, (100,)))
    data = TensorDataModule(torch.randn(100, 2, 3)[source], torch.randn(100)[source], validation_share=0.2)
    assert sorted(torch.cat([data.training_rows, data.validation_rows]).tolist()) == list(range(len(source)))
    training, validation = (set(source[rows].tolist()) for rows in (data.training_rows, data.validation_rows))
    assert (len(training), len(validation), training & validation) == (80, 20, set())
    assert sorted(source[data.distinct_validation_rows].tolist()) == sorted(validation)


def test_a_gap_is_named_by_row_and_column():
    x = torch.zeros(5, 3)
    x[4, 2] = torch.nan
    with pytest.raises(InputError, match="row 4.*column 2"):
        TensorDataModule(x, torch.zeros(5))
