from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import rbf_torch as rbf
from rbf_torch.errors import collected_warnings, warn


def test_a_warning_names_the_callers_line():
    with pytest.warns(rbf.RBFWarning, match="repeat an earlier one") as caught:
        rbf.interpolate(torch.tensor([[0.0], [0.0], [1.0]]), torch.arange(3.0), gamma=1.0)
    assert [warning.filename for warning in caught] == [__file__]


def test_only_the_collecting_thread_is_silent_and_only_while_it_collects(recwarn):
    with ThreadPoolExecutor(1) as pool:
        with collected_warnings() as messages:
            warn("collected")
            pool.submit(warn, "from another thread").result()
        warn("afterwards")
    assert messages == ["collected"]
    assert [str(warning.message) for warning in recwarn] == ["from another thread", "afterwards"]
