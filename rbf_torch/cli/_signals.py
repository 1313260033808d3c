"""SIGTERM and SIGHUP as an exception, so that a stopped command cleans up as it does on Ctrl-C."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator


class Terminated(BaseException):
    """Neither a KeyboardInterrupt, on which fit saves a model, nor a SystemExit, which Lightning uses for Ctrl-C."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@contextlib.contextmanager
def raising_on_termination() -> Iterator[None]:
    """A signal that the caller handles or ignores, as `nohup` does, is left alone."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        if not isinstance(sys.exception(), Terminated):  # a second signal must not cut the cleaning short
            raise Terminated(number)

    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    numbers = [number for number in signal.Signals if is_main and number.name in ("SIGTERM", "SIGHUP")]
    try:
        with contextlib.ExitStack() as stack:
            for number in numbers:
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.SIG_DFL)
                    signal.signal(number, handle)
            yield
    except Exception:
        if received:  # compiled code, such as pandas' parser, may raise an error of its own in place of ours
            raise Terminated(received[0]) from None
        raise
