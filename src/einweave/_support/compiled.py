"""Marks inner loops, such as the annealer's, for compilation, and calls their machine code.

Importing Numba takes longer than most searches. So it only translates the loops, once, and later
processes load the machine code from disk. A kernel receives its arguments as one array of words.
"""

import array
import functools
import struct
import threading
from collections.abc import Callable
from importlib import resources
from typing import Any, ParamSpec, TypeVar

import numpy as np

from einweave._support import machine_code
from einweave._support.disk_cache import cached_on_disk
from einweave._support.forks import free_at_fork

Function = TypeVar("Function", bound=Callable[..., Any])
Parameters = ParamSpec("Parameters")

_subroutines: list[Callable[..., Any]] = []
_loading = free_at_fork(threading.Lock())


def kernel(function: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Compile a function that Python calls with numbers, C-ordered arrays and records of them."""
    loaded: dict[tuple[Any, ...], Callable[[int], None]] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> None:
        words: list[int] = []
        kinds = _flatten(arguments, words)
        with _loading:
            if kinds not in loaded:
                loaded[kinds] = _load(function, arguments, kinds)
        packed = array.array("q", words)
        loaded[kinds](packed.buffer_info()[0])

    return call  # type: ignore[return-value]


def subroutine(function: Function) -> Function:
    """Let kernels call a function."""
    _subroutines.append(function)
    return function


def trailing_zeros(word: int) -> int:
    """Count the zeros below the lowest set bit. In a kernel this is one instruction."""
    return (word & -word).bit_length() - 1


def leading_zeros(word: int) -> int:
    """Count the zeros above the highest set bit. In a kernel this is one instruction."""
    return 64 - (int(word) % 2**64).bit_length()


def float_from_bits(bits: int) -> float:
    """Read a word as a float. In a kernel this is a bit cast."""
    return float(struct.unpack("d", struct.pack("q", bits))[0])


def _flatten(value: Any, words: list[int]) -> Any:
    """Append a value's words, as `translation` reads them, and return what kind of value it is."""
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        words += (value.ctypes.data, *value.shape)
        return value.dtype, value.ndim
    if isinstance(value, tuple):
        return tuple([_flatten(field, words) for field in value])
    if isinstance(value, float):
        words += struct.unpack("q", struct.pack("d", value))
        return float
    assert isinstance(value, int)
    words.append(value)
    return int


def _load(
    function: Callable[..., None], arguments: tuple[Any, ...], kinds: tuple[Any, ...]
) -> Callable[[int], None]:
    def translated() -> bytes:
        from einweave._support.translation import translate

        return translate(function, arguments, _subroutines).encode()

    def assembly() -> str:  # Unlike machine code, this serves other processors than the wheel's.
        return cached_on_disk(f"{machine_code.toolchain()}\n{key}", translated).decode()

    source = _package_source(function.__globals__["__package__"])
    # The machine code needs nothing of Numba's, so it outlives the version that made it.
    key = f"{function.__module__}.{function.__name__}{kinds}\n{source}"
    return machine_code.load(key, assembly, machine_code.Processor.of_host(), arguments=1)


@functools.cache
def _package_source(package: str) -> str:
    """Read all that a kernel may use: its own package, and this module's instructions."""
    files = sorted(resources.files(package).iterdir(), key=lambda file: file.name)
    files += (resources.files(__package__) / name for name in ("compiled.py", "translation.py"))
    return "".join(file.read_text("utf-8") for file in files if file.name.endswith(".py"))
