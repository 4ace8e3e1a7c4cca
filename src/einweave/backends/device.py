"""The devices that users name, and what each one means for planning and running."""

import contextlib
import math
import re
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from einweave._support import host
from einweave.backends.cpu import rates as cpu_rates
from einweave.backends.cpu import workspace
from einweave.backends.cpu.interpreter import InterpretedProgram
from einweave.backends.cuda import (
    capture,
    compiler,
    copy_threads,
    libraries,
    pool,
    runtime,
    transfer,
)
from einweave.backends.cuda import config as gpu_config
from einweave.backends.cuda import families as gpu_families
from einweave.backends.cuda.config import GpuConfig
from einweave.backends.cuda.program import GpuProgram
from einweave.backends.cuda.strided import GpuStridedKernels
from einweave.backends.strided import StridedKernels
from einweave.errors import ArgumentError, DeviceError
from einweave.network import Network
from einweave.schedule.arena import allocate_aligned, start_of
from einweave.schedule.program import Tuning
from einweave.schedule.runs import Limits, Program
from einweave.schedule.step import Step, Transfer
from einweave.search import Rates, SlicedTree, find_tree
from einweave.semiring import Arithmetic
from einweave.semiring.arithmetic import TF32

GPU_START_SECONDS = 1.0  # to import CuPy, make a context and load kernels
QUICKLY_PRICED_OPERANDS = 300  # Past this, looking for a GPU comes before pricing the work.
SURELY_FREE_BYTES = 16 << 20  # Asking what is free takes longer than a call that needs less.
SURE_SHARE = 1 / 64  # So little of what the host had a moment ago is still there.
# Under such a limit the compiler's own memory matters. It then comes with the first plan, and not
# with whichever later call first misses the disk cache.
TIGHT_LIMIT_BYTES = 256 << 20
LOOKS_AT_VALUES = "this semiring checks the values of such operands"  # which a graph cannot replay


@dataclass(frozen=True)
class Cpu:
    def __str__(self) -> str:
        return "cpu"

    def require(self) -> None:
        pass

    def free_bytes(self) -> int:
        return host.free_bytes()

    def surely_has(self, size_bytes: int) -> bool:
        is_little = size_bytes <= SURELY_FREE_BYTES
        return is_little or size_bytes <= SURE_SHARE * host.recent_free_bytes()

    def tidying(self, own_bytes: int) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def give_back(self, freed_bytes: int) -> None:
        workspace.release(freed_bytes)

    def expect_limit(self, limit_bytes: float) -> None:
        """Start the compiler now if a later call that has this limit could not afford to."""
        if limit_bytes <= TIGHT_LIMIT_BYTES:
            from einweave._support import machine_code

            machine_code.start_compiler()

    def current_stream(self) -> int:
        return 0

    def refuse_capture(self, cause: str) -> None:
        pass

    def allocate(self, size_bytes: int) -> tuple[object, int]:
        """Give memory for one run: its owner, and its address."""
        memory = allocate_aligned(size_bytes)
        return memory, size_bytes and start_of(memory)

    def strided_kernels(self, arithmetic: Arithmetic, stored: np.dtype[Any]) -> StridedKernels:
        from einweave.backends.cpu.strided import CpuStridedKernels

        return CpuStridedKernels(arithmetic)

    rates = staticmethod(cpu_rates.predicted_rates)
    search_rates = staticmethod(cpu_rates.search_rates)

    @property
    def algorithms(self) -> tuple[str, ...]:
        from einweave.backends.cpu.families import ALGORITHMS

        return ALGORITHMS

    def program(
        self,
        steps: list[Step | Transfer],
        arithmetic: Arithmetic,
        operands: int,
        tuning: Tuning,
        limits: Limits,
        downloads: int,
    ) -> Program:
        if not arithmetic.is_native:
            return InterpretedProgram(steps, arithmetic)
        from einweave.backends.cpu.program import CpuProgram  # LLVM is slow to load.

        self.expect_limit(limits.limit_bytes)
        return CpuProgram(steps, arithmetic, operands, limits, tuning)


@dataclass(frozen=True)
class Gpu:
    index: int

    def __str__(self) -> str:
        return f"gpu:{self.index}" if self.index else "gpu"

    def require(self) -> None:
        """Raise a DeviceError with the remedy, unless this GPU can run kernels."""
        runtime.properties(self.index)
        libraries.require()

    @property
    def properties(self) -> runtime.Properties:
        try:
            return runtime.properties(self.index)
        except DeviceError:  # Planning needs no GPU. Running will report what is wrong.
            return runtime.NOMINAL

    def free_bytes(self) -> int:
        self.require()
        return pool.free_bytes(self.index)

    def surely_has(self, size_bytes: int) -> bool:
        return size_bytes <= SURELY_FREE_BYTES or pool.surely_has(self.index, size_bytes)

    def tidying(self, own_bytes: int) -> contextlib.AbstractContextManager[None]:
        return pool.tidying(self.index, own_bytes)

    def give_back(self, freed_bytes: int) -> None:
        """Return memory to the driver, if much has been freed that will not be used again."""
        if freed_bytes > pool.KEPT_BYTES and self.index in runtime.gpus_in_use():
            pool.release(self.index)

    def current_stream(self) -> int:
        return runtime.cupy().cuda.get_current_stream(self.index).ptr  # type: ignore[no-any-return]

    def refuse_capture(self, cause: str) -> None:
        """Raise if the caller is capturing a graph, which could not replay the host's part."""
        if self.index in runtime.gpus_in_use() and capture.is_capturing(self.current_stream()):
            raise DeviceError(
                f"{cause}, so the call cannot be captured in a CUDA graph; make it outside"
            )

    def allocate(self, size_bytes: int) -> tuple[object, int]:
        memory = pool.allocate(size_bytes, self.current_stream())
        return memory, memory.ptr

    def strided_kernels(self, arithmetic: Arithmetic, stored: np.dtype[Any]) -> StridedKernels:
        """Give the kernels for users' arrays in this dtype, which may be a 16-bit float."""
        self.require()
        return GpuStridedKernels(arithmetic, replace(arithmetic, dtype=stored), self.index)

    def rates(self, arithmetic: Arithmetic) -> Rates:
        own = self.search_rates(arithmetic)
        if not (arithmetic.is_half or arithmetic.precision == TF32):
            return own
        quickest = max(
            own.multiply_adds_per_second, gpu_config.blas_rate(arithmetic, self.properties)
        )
        return replace(own, multiply_adds_per_second=quickest)

    def search_rates(self, arithmetic: Arithmetic) -> Rates:
        """Give the rates of our own kernels. Most of a network's steps are too thin for cuBLAS."""
        if not arithmetic.is_native:
            raise DeviceError(f"a GPU cannot compute in {arithmetic.dtype}; pass device='cpu'")
        return gpu_config.rates(arithmetic, self.properties)

    @property
    def algorithms(self) -> tuple[str, ...]:
        return gpu_families.ALGORITHMS

    def program(
        self,
        steps: list[Step | Transfer],
        arithmetic: Arithmetic,
        operands: int,
        tuning: Tuning,
        limits: Limits,
        downloads: int,
    ) -> Program:
        config = GpuConfig(arithmetic, self.properties, workspace_bytes=limits.workspace_bytes)
        return GpuProgram(steps, config, tuning, self.index, operands, limits, downloads)


Device = Cpu | Gpu
CPU = Cpu()


def named_device(name: object, source_device: Device) -> Device:
    """Give the device that `device=` names, for operands that live on `source_device`."""
    if name is None or (name == "gpu" and isinstance(source_device, Gpu)):
        return source_device
    if name == "cpu":
        return CPU
    if isinstance(name, str) and (match := re.fullmatch(r"gpu(?::([0-9]{1,4}))?", name)):
        return Gpu(int(match[1] or 0))
    raise ArgumentError(f"device is {name!r}; pass 'cpu', 'gpu', 'gpu:1' and so on, or 'auto'")


def quicker_device(network: Network, arithmetic: Arithmetic, source_device: Device) -> Device:
    """Choose where a greedy tree is predicted to finish first, counting copies and start-up."""
    if isinstance(source_device, Gpu) or not arithmetic.is_native:
        return source_device
    gpu = Gpu(0)
    if len(network.inputs) > QUICKLY_PRICED_OPERANDS and why_unusable(gpu):
        return CPU
    is_started = bool(runtime.gpus_in_use())
    start_seconds = 0 if is_started else GPU_START_SECONDS
    is_worth_it = seconds_to_gain(network, arithmetic) > start_seconds
    if not is_worth_it or why_unusable(gpu):
        return CPU
    # A card that has only now been found may be far slower than the one that was assumed.
    return gpu if is_started or seconds_to_gain(network, arithmetic) > 0 else CPU


def seconds_to_gain(network: Network, arithmetic: Arithmetic) -> float:
    """Predict the time that host arrays save on a started GPU. One not yet found is an H100."""
    whole = SlicedTree(find_tree(network, CPU.search_rates(arithmetic), optimize="greedy"))
    properties = Gpu(0).properties if runtime.gpus_in_use() else runtime.NOMINAL
    copies = transfer.seconds_for(whole.elements_copied() * arithmetic.element_bytes)
    on_gpu = whole.run_seconds(gpu_config.rates(arithmetic, properties), copies=copies)
    return whole.run_seconds(CPU.rates(arithmetic)) - on_gpu


def release_devices() -> None:
    """Free the loaded kernels, the CPU's cached workspace, and each GPU's idle memory."""
    workspace.release(math.inf)
    if "einweave.backends.cpu.codegen.loading" in sys.modules:  # or else LLVM is not even loaded
        from einweave.backends.cpu.codegen.loading import release_kernels

        release_kernels()
    copy_threads.release()
    capture.release_unused()
    for gpu in runtime.gpus_in_use():
        compiler.release_kernels(gpu)
        transfer.release_sources()
        pool.release(gpu)


def why_unusable(device: Device) -> str | None:
    try:
        device.require()
    except DeviceError as error:
        return str(error)
    return None
