"""Turns a function that writes a kernel into one that loads it, from memory or disk if it can."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec

from einweave._support import machine_code
from einweave._support.machine_code import NativeFunction
from einweave.backends.cpu.codegen.emitter import ARGUMENTS, Emitter

Parameters = ParamSpec("Parameters")

_PACKAGE = Path(__file__).parents[3]
_SOURCES = "backends/cpu", "schedule", "semiring"  # all that decides what a kernel's writer writes
_caches: list[Any] = []


def kernel_cache(
    size: int,
) -> Callable[[Callable[Parameters, Emitter]], Callable[Parameters, NativeFunction]]:
    """Keep so many of a writer's kernels loaded. Its first argument is a target, or has one.

    Writing takes milliseconds, so the disk knows a kernel by the writer's source and arguments.
    Their `repr` must spell them out in full.
    """

    def decorate(write: Callable[Parameters, Emitter]) -> Any:
        @functools.lru_cache(size)
        def load(*arguments: Any) -> NativeFunction:
            target = getattr(arguments[0], "target", arguments[0])
            key = f"{write.__module__}.{write.__name__}{arguments} {_source_digest()}"
            processor = machine_code.Processor(target.cpu, target.features)
            writer: Callable[..., Emitter] = write
            return machine_code.load(key, lambda: writer(*arguments).finish(), processor, ARGUMENTS)

        _caches.append(load)
        return load

    return decorate


def release_kernels() -> None:
    """Forget every arithmetic's kernels. Programs hold the ones that they use."""
    for cache in _caches:
        cache.cache_clear()


@functools.cache
def _source_digest() -> str:
    files = sorted(file for folder in _SOURCES for file in (_PACKAGE / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
