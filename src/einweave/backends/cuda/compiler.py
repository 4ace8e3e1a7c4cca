"""Compiles kernels with NVRTC, once per machine.

CuPy's own compiler would flush subnormal numbers to zero, and so disagree with the CPU.
"""

import collections
import contextlib
import functools
import weakref
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from einweave._support import host
from einweave._support.disk_cache import cached_on_disk
from einweave.backends.cuda import driver, runtime
from einweave.backends.cuda.libraries import nvrtc
from einweave.backends.cuda.source import kernel_source
from einweave.errors import DeviceError
from einweave.semiring import ScalarOps


class Variant(NamedTuple):
    """One of the files in kernels/, and the constants that shape it."""

    name: str
    shape: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def of(name: str, **shape: int) -> "Variant":
        return Variant(name, tuple(shape.items()))


Source = tuple[Variant, ScalarOps]

HOPPER = 90  # Its own instructions need a target of their own, "sm_90a".
MAX_KEPT_CODES = 64
_met: set[tuple[Variant, ScalarOps, int, int]] = set()
# For each GPU, the modules that nothing can launch any more, though their kernels may be queued.
_unused = collections.defaultdict[int, list[Any]](list)
MAX_UNUSED = 64  # Unloading waits for the GPU, which would spoil any capture of a graph.


@functools.lru_cache(maxsize=1024)
def load_kernel(
    variant: Variant, scalar_ops: ScalarOps, offset_bytes: int, gpu: int
) -> driver.LoadedKernel:
    """Load a kernel into the context of this GPU, which must be the current one."""
    if len(_unused[gpu]) >= MAX_UNUSED:
        _unload_unused(gpu)
    module, properties = runtime.cupy().cuda.Module(), runtime.properties(gpu)
    module.load(compile_kernel(variant, scalar_ops, offset_bytes, properties.capability))
    function = driver.LoadedKernel(module.get_function("step").ptr, properties.shared_bytes)
    weakref.finalize(function, _unused[gpu].append, module).atexit = False
    return function


def release_kernels(gpu: int) -> None:
    """Unload the kernels that no program holds."""
    load_kernel.cache_clear()
    compile_kernel.cache_clear()
    _met.clear()
    _unload_unused(gpu)


def _unload_unused(gpu: int) -> None:
    unused, modules = _unused[gpu], []
    with contextlib.suppress(IndexError):
        while True:  # Other threads may be adding and taking some.
            modules.append(unused.pop())
    if modules:
        with runtime.cupy().cuda.Device(gpu) as device:
            device.synchronize()
            modules.clear()  # CuPy unloads a module when it is dropped.


def compile_together(sources: Collection[Source], offset_bytes: int, gpu: int) -> None:
    """Compile kernels that are about to be loaded, on several threads."""
    capability = runtime.properties(gpu).capability
    new = {(*x, offset_bytes, capability) for x in sources} - _met
    if len(new) > 1:
        with ThreadPoolExecutor(host.thread_count()) as pool:
            list(pool.map(lambda arguments: compile_kernel(*arguments), new))
    _met.update(new)


@functools.lru_cache(MAX_KEPT_CODES)
def compile_kernel(
    variant: Variant, scalar_ops: ScalarOps, offset_bytes: int, capability: int
) -> bytes:
    """Return machine code for GPUs of this capability. It needs no GPU."""
    source = kernel_source(variant.name, scalar_ops, offset_bytes, dict(variant.shape))
    target = b"sm_%d" % capability + b"a" * (capability == HOPPER)
    options = [b"--std=c++17", b"--gpu-architecture=" + target]
    key = f"{nvrtc().nvrtcVersion()[1:]} {options}\n{source}"
    return cached_on_disk(key, lambda: _compile(source, options))


def _compile(source: str, options: list[bytes]) -> bytes:
    api = nvrtc()
    _, program = api.nvrtcCreateProgram(source.encode(), b"step.cu", 0, [], [])
    try:
        (status,) = api.nvrtcCompileProgram(program, len(options), options)
        if status != api.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(api.nvrtcGetProgramLogSize(program)[1])
            api.nvrtcGetProgramLog(program, log)
            raise DeviceError(
                "NVRTC could not compile a kernel; a GPU newer than NVRTC needs the newest CUDA"
                f" extra. It said:\n{log[:-1].decode(errors='replace')}"
            )
        code = bytearray(api.nvrtcGetCUBINSize(program)[1])
        api.nvrtcGetCUBIN(program, code)
        return bytes(code)
    finally:
        api.nvrtcDestroyProgram(program)
