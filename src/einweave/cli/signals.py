"""Lets a local cluster start and close whole, whenever the command is told to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


class Terminated(KeyboardInterrupt):
    """SIGTERM, which then unwinds as Ctrl-C does."""


def unwinding_on_sigterm() -> contextlib.AbstractContextManager[None]:
    """Dying at once would leave the workers' semaphores, of which Python then complains."""

    def unwind(number: int) -> None:
        raise Terminated

    return _handled_once(signal.SIGTERM, unwind)


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Ctrl-C and SIGTERM take effect afterwards. Dask cannot close a half-started cluster."""
    arrived: list[int] = []
    try:
        with (
            _handled_once(signal.SIGINT, arrived.append),
            _handled_once(signal.SIGTERM, arrived.append),
        ):
            yield
    finally:
        if arrived:
            signal.raise_signal(arrived[0])


@contextlib.contextmanager
def _handled_once(number: int, handle: Callable[[int], None]) -> Iterator[None]:
    """A second signal gets the old treatment, so that nobody has to wait."""
    previous = signal.getsignal(number)
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or previous in (signal.SIG_IGN, None):
        yield
        return

    def handler(*_: object) -> None:
        signal.signal(number, previous)
        handle(number)

    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)
