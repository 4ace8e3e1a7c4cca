"""The errors that einweave raises. Each is also the built-in error that NumPy users expect."""

import inspect
import warnings

LONGEST_MESSAGE = 900


class EinweaveError(Exception):
    """The base of every error that einweave raises on purpose."""


class _QuotingError(EinweaveError):
    """It may quote input of any length. The cause comes first and the remedy last, so both stay."""

    def __str__(self) -> str:
        text, half = super().__str__(), LONGEST_MESSAGE // 2
        return text if len(text) <= LONGEST_MESSAGE else f"{text[:half]} [...] {text[-half:]}"


class ArgumentError(_QuotingError, ValueError):
    """An equation, path, option or operand has a value that cannot be used."""


class ShapeError(ArgumentError):
    """Shapes disagree with the labels or with each other."""


class FileError(ArgumentError):
    """A file cannot be read or written, is malformed or is ambiguous."""


class ArgumentTypeError(_QuotingError, TypeError):
    """An argument is the wrong kind of object, or has a dtype that cannot be used."""


class IntegerOverflowError(EinweaveError, OverflowError):
    """An exact integer result does not fit its dtype."""


class MemoryLimitError(EinweaveError, MemoryError):
    """A plan needs more memory than it may use."""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Dask would rebuild it with MemoryError.__new__, which refuses this class.
        return type(self), self.args


class RunLimitError(EinweaveError, RuntimeError):
    """The best order that was found would take too long."""


class DeviceError(EinweaveError, RuntimeError):
    """A device is absent or unusable, or arrays are on different devices."""


class ClusterError(EinweaveError, RuntimeError):
    """A scheduler cannot be reached, or its workers cannot do the work."""


def reason_for(error: BaseException) -> str:
    """Another library's error in one line, fit to quote in one of ours."""
    return printable(next(iter(str(error).strip().splitlines()), type(error).__name__))


def printable(text: str) -> str:
    """With escapes for whatever could steer a terminal."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def warn(message: str) -> None:
    """Issue a RuntimeWarning at the line of the user's code that called einweave."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("einweave."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
