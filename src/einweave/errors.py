"""The errors that einweave raises. Each is also the built-in error that NumPy users expect."""

import inspect
import warnings
from typing import Any

MAX_MESSAGE_LENGTH = 900


class EinweaveError(Exception):
    """The base of every error that einweave raises on purpose. Its argument is its message.

    >>> import einweave as ew
    >>> issubclass(ew.ShapeError, ew.EinweaveError), issubclass(ew.ShapeError, ValueError)
    (True, True)
    """


class _QuotingError(EinweaveError):
    """An error that may quote long input. It prints only its ends: the cause and the remedy."""

    def __str__(self) -> str:
        text, half = super().__str__(), MAX_MESSAGE_LENGTH // 2
        return text if len(text) <= 2 * half else f"{text[:half]} [...] {text[-half:]}"


class ArgumentError(_QuotingError, ValueError):
    """An equation, path, option or operand has a value that cannot be used."""


class ShapeError(ArgumentError):
    """Shapes disagree with the labels or with each other.

    >>> import einweave as ew
    >>> ew.einsum("i,i", [1, 2], [1, 2, 3])
    Traceback (most recent call last):
    einweave.errors.ShapeError: label 'i' has extent 2 in operand 0 ... but 3 in operand 1 ...
    """


class FileError(ArgumentError):
    """A file cannot be read or written, is malformed or is ambiguous.

    >>> import einweave as ew
    >>> ew.Network.load("missing.json")
    Traceback (most recent call last):
    einweave.errors.FileError: cannot read missing.json: No such file or directory
    """


class ArgumentTypeError(_QuotingError, TypeError):
    """An argument is the wrong kind of object, or has a dtype that cannot be used."""


class IntegerOverflowError(EinweaveError, OverflowError):
    """An exact integer result does not fit its dtype.

    >>> import einweave as ew
    >>> ew.einsum("i,i", [2**60], [2**60], semiring="max-plus")
    Traceback (most recent call last):
    einweave.errors.IntegerOverflowError: sums of these operands could reach ...
    """


class MemoryLimitError(EinweaveError, MemoryError):
    """A plan needs more memory than it may use.

    >>> import einweave as ew
    >>> ew.plan("ij,jk", (9, 9), (9, 9), dtype=float, memory_limit=1)
    Traceback (most recent call last):
    einweave.errors.MemoryLimitError: the smallest plan needs ... and memory_limit is 1 B; ...
    """

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Dask would rebuild it with MemoryError.__new__, which refuses this class.
        return type(self), self.args


class RunLimitError(EinweaveError, RuntimeError):
    """The best order that was found would take longer than `run_limit`.

    From the optimum of an independent set, it has the best `solution` so far, that one's `value`,
    and a `bound` that none can beat. Otherwise those are None.

    >>> import einweave as ew
    >>> ew.plan("ij,jk", (10**6, 10**6), (10**6, 10**6), dtype=float, run_limit=60)
    Traceback (most recent call last):
    einweave.errors.RunLimitError: the network is too wide: the best order found takes ...
    """

    solution: Any = None
    value: Any = None
    bound: Any = None


class DeviceError(EinweaveError, RuntimeError):
    """A device is absent or unusable, or arrays are on different devices.

    >>> import einweave as ew
    >>> ew.einsum("i,i", [1.0], [2.0], device="gpu:99")
    Traceback (most recent call last):
    einweave.errors.DeviceError: ...
    """


class ClusterError(EinweaveError, RuntimeError):
    """A Dask scheduler cannot be reached, or its workers cannot do the work.

    >>> import einweave as ew
    >>> issubclass(ew.ClusterError, RuntimeError)
    True
    """


def reason_for(error: BaseException) -> str:
    """Put another library's error in one line, fit to quote in one of ours."""
    return printable(next(iter(str(error).strip().splitlines()), type(error).__name__))


def printable(text: str) -> str:
    """Escape every character that could control a terminal."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def warn(message: str) -> None:
    """Issue a RuntimeWarning at the line of the user's code that called einweave."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("einweave."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
