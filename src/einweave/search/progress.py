"""One line on a terminal that tells how a long search is going."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

QUIET_SECONDS = 2.0
REDRAW_SECONDS = 0.2
ERASE_LINE = "\r\x1b[K"


@contextlib.contextmanager
def progress_line() -> Iterator[Callable[[float, float], None]]:
    """Give a function that shows the best multiply-adds and seconds so far, and erase it after."""
    stream = sys.stderr
    is_terminal = stream is not None and stream.isatty()
    started = time.monotonic()
    drawn = None

    def show(multiply_adds: float, run_seconds: float) -> None:
        nonlocal drawn
        elapsed = time.monotonic() - started
        if is_terminal and elapsed >= (QUIET_SECONDS if drawn is None else drawn + REDRAW_SECONDS):
            drawn = elapsed
            stream.write(
                f"{ERASE_LINE}searching for {elapsed:.0f} s: 2^{math.log2(multiply_adds):.2f} "
                f"multiply-adds, about {run_seconds:.3g} s to run"
            )
            stream.flush()

    try:
        yield show
    finally:
        if drawn is not None:
            stream.write(ERASE_LINE)
            stream.flush()
