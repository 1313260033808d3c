import logging
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from oracles import seeded
from torch.testing import assert_close
from torch.utils.data import DataLoader

from rbf_torch.training import RBFModule, TensorBatches, train_quietly

X = torch.randn(32, 2, generator=seeded())


def train(after_step=lambda step: None):
    module = RBFModule(2, 1, 4, seed=0)
    train_quietly(module, TensorBatches(X, X[:, 0], n_batches=3), torch.device("cpu"), after_step)
    return module.state_dict()


def process_state():
    log = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return list(warnings.filters), log.level, list(log.filters), handlers, DataLoader.__init__


def test_threads_train_at_once_and_leave_the_process_as_it_was(recwarn, caplog):
    expected, before, together = train(), process_state(), threading.Barrier(4, timeout=60)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(train, [lambda step: together.wait()] * 8))
    finally:
        sys.setswitchinterval(interval)
    assert_close(results, [expected] * 8)
    assert process_state() == before
    assert not recwarn.list + caplog.records


def test_ctrl_c_is_a_keyboard_interrupt_and_works_again():
    def interrupt(step):
        raise KeyboardInterrupt

    train()
    before = process_state()
    with pytest.raises(KeyboardInterrupt):
        train(interrupt)
    assert process_state() == before


@pytest.mark.skipif(sys.platform == "win32", reason="Lightning handles no signal there")
@pytest.mark.parametrize("last_step", [1, 3])
@pytest.mark.parametrize(("handler", "code"), [(lambda *_: None, 143), (lambda *_: sys.exit(7), 7)])
def test_sigterm_exits_as_its_handler_says_or_else_with_143(handler, code, last_step):
    previous = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(SystemExit) as stop:
            train(lambda step: step == last_step and signal.raise_signal(signal.SIGTERM))
        assert (stop.value.code, signal.getsignal(signal.SIGTERM)) == (code, handler)
    finally:
        signal.signal(signal.SIGTERM, previous)


def test_any_other_exit_passes_through():
    with pytest.raises(SystemExit, match="143"):
        train(lambda step: sys.exit(143))
