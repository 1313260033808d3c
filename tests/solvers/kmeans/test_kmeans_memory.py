import re

import pytest
import torch
from sources import Source

import rbf_torch as rbf
from rbf_torch.solvers.kmeans import _in_passes

X = torch.randn(3000, 200, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def free(monkeypatch):
    monkeypatch.setattr("rbf_torch.memory._SMALL_ESTIMATE", 0)
    return lambda n_bytes: monkeypatch.setattr("rbf_torch.memory.free_memory", lambda device: n_bytes)


def advice(pattern, *arguments, **options):
    with pytest.raises(rbf.InputError, match=f"GiB is free. {pattern}") as refusal:
        rbf.kmeans(*arguments, **options)
    return [int(number.replace(",", "")) for number in re.search(pattern, str(refusal.value)).groups()]


def test_too_many_restarts_are_refused_with_a_number_that_runs(free):
    free(4 * X.nbytes)
    (n_init,) = advice(r"Use n_init=(\d+)", X, 2, n_init=10**9)
    rbf.kmeans(X, 2, n_init=n_init, max_iter=1)


def test_too_many_data_sets_are_refused_with_a_number_that_runs(free):
    free(X.nbytes // 2)
    (at_a_time,) = advice(r"Cluster at most (\d+) data set", X.view(30, 100, -1), 2)
    rbf.kmeans(X.view(30, 100, -1)[:at_a_time], 2, max_iter=1)


def test_rows_that_cannot_be_copied_run_in_batches(free, monkeypatch):
    monkeypatch.setattr(_in_passes, "sample_size", lambda k: 64)
    free(X.nbytes // 2)
    advice("Pass the rows in batches", X, 2)
    rbf.kmeans(X.split(4096), 2, max_iter=1)


def test_a_sample_that_cannot_fit_is_refused_while_a_source_with_no_end_is_read(free):
    class Endless:
        def __iter__(self):
            while True:
                yield X[:, :8]

    free(2**24)
    (k,) = advice(r"Use at most ([\d,]+) centres", Endless(), 10**6)
    assert 2**19 < 64 * k * 8 * 4 < 2**24


def test_labels_that_cannot_fit_are_refused_after_the_pass_that_counts_them(free):
    source = Source(X.view(-1, 1), batch_size=10**5)
    free(4 * X.numel())
    advice("Give each process at most", source, 2)
    assert source.passes == 1
