"""What a GPU offers an arithmetic: its rates, its registers and its widest loads."""

import math
from dataclasses import dataclass, replace

from einweave._support.forks import cached_property
from einweave.backends.cuda.kernel import THREADS
from einweave.backends.cuda.runtime import Properties
from einweave.schedule.matrix import Rearrangement
from einweave.schedule.selection import Config
from einweave.schedule.step import Geometry
from einweave.search import Rates
from einweave.semiring import WIDEST_LOAD_BYTES, Arithmetic
from einweave.semiring.arithmetic import TF32
from einweave.semiring.decompositions import is_log_sum_exp, shifting

SECTOR_BYTES, BANKS_BYTES = 32, 128  # what global and shared memory serve at once
TOTAL_REGISTERS = 64  # half of a thread's registers, at two thread blocks a multiprocessor
LARGE_WORK = 1 << 24  # Below this, a better kernel saves less than the time of a launch.

# The float32 and float64 results that a multiprocessor gives in a cycle, by compute capability.
# From "Throughput of Native Arithmetic Instructions" in NVIDIA's CUDA C++ Best Practices Guide.
CORES, USUAL_CORES = {75: (64, 2), 80: (64, 32), 90: (128, 64), 100: (128, 64)}, (128, 2)
# The multiply-adds that our kernel gets from its tensor cores in a cycle, by the bytes of a scalar.
# Hopper's are measured. The others are NVIDIA's peaks, by the shares that an H100 reaches with the
# older instructions. Elsewhere, splitting a float32 would lose, and float64 has no quick ones.
TENSOR_CORES = {75: {}, 80: {2: 400, 4: 80, 8: 45}, 90: {2: 1000, 4: 200, 8: 104}}
USUAL_TENSOR_CORES = {2: 200}
ACHIEVED = 0.8  # the share of a GPU's peak rates that whole networks reach
PERMUTATION_SLOWDOWN = 1.15  # beside a plain copy
SECONDS_PER_STEP = 2e-6  # Most steps are tiny, and share their launch.
# cuBLAS over the plain cores in TF32 and in 16-bit floats, and over our own kernel in float64.
TF32_GAIN, HALF_GAIN, FLOAT64_GAIN, TF32_CAPABILITY = 6, 13, 1.15, 80
# The search counts on fusion for tensors this large, on tensor cores. Elsewhere thin steps often
# come alone, and counting on it made as many trees slower as quicker.
MIN_PRICED_FUSION = 1 << 26
PASSES_PER_SHIFT = 4  # The exact log-sum-exp kernel takes about as long on steps too thin to shift.


def rates(arithmetic: Arithmetic, gpu: Properties) -> Rates:
    """Work out rates from the GPU's properties. Nothing is timed, so that plans repeat."""
    if is_log_sum_exp(arithmetic):
        plain = rates(shifting(arithmetic.dtype).product, gpu)
        moving = plain.elements_per_second / PASSES_PER_SHIFT
        return Rates(plain.multiply_adds_per_second, moving, plain.seconds_per_step)
    plain = plain_rates(arithmetic, gpu)
    quickest = max(plain.multiply_adds_per_second, tensor_core_rate(arithmetic, gpu))
    fused = MIN_PRICED_FUSION if quickest > plain.multiply_adds_per_second else math.inf
    return replace(plain, multiply_adds_per_second=quickest, min_fused_elements=fused)


def plain_rates(arithmetic: Arithmetic, gpu: Properties) -> Rates:
    """Give the rates of kernels that work out every term as the semiring's formula has it."""
    scalar_ops = arithmetic.scalar_ops
    cores, float64_cores = CORES.get(gpu.capability, USUAL_CORES)
    if scalar_ops.scalar.itemsize == 8:
        cores = float64_cores if scalar_ops.scalar.kind == "f" else cores // 2
    return Rates(
        ACHIEVED * gpu.multiprocessors * cores * gpu.cycles_per_second / instructions(arithmetic),
        ACHIEVED * gpu.bytes_per_second / scalar_ops.element_bytes,
        SECONDS_PER_STEP,
    )


def blas_rate(arithmetic: Arithmetic, gpu: Properties) -> float:
    """Give the multiply-adds a second of cuBLAS, on a large product of floats."""
    plain = plain_rates(arithmetic, gpu).multiply_adds_per_second
    if arithmetic.is_half:
        return HALF_GAIN * plain
    if arithmetic.dtype.char in "dD":
        return max(plain, FLOAT64_GAIN * tensor_core_rate(arithmetic, gpu))
    return plain * TF32_GAIN if GpuConfig(arithmetic, gpu).uses_tf32 else plain


def tensor_core_rate(arithmetic: Arithmetic, gpu: Properties) -> float:
    """Give the multiply-adds a second of our kernel on tensor cores, or zero if it has none."""
    if not (arithmetic.suits_blas or (arithmetic.is_half and arithmetic.is_ordinary)):
        return 0
    scalar_ops = arithmetic.scalar_ops
    by_size = TENSOR_CORES.get(gpu.capability, USUAL_TENSOR_CORES)
    per_cycle = by_size.get(scalar_ops.scalar.itemsize, 0) / scalar_ops.width**2
    return gpu.multiprocessors * gpu.cycles_per_second * per_cycle


def overlapped(one: float, other: float, share: float) -> float:
    """Give the time of two things at once, if the longer hides this share of the shorter."""
    return one + other - share * min(one, other)


def instructions(arithmetic: Arithmetic) -> int:
    """Count those of one multiply-add. Ordinary products and sums are fused."""
    return max(1, arithmetic.scalar_ops.multiply_add.cost // (2 if arithmetic.suits_blas else 1))


def run_length(element_bytes: int) -> int:
    """Count the elements that a kernel moves in one instruction, which are called a *run*."""
    return min(4, WIDEST_LOAD_BYTES // element_bytes)


def max_totals(arithmetic: Arithmetic) -> int:
    """Count the running sums that a thread's registers hold."""
    scalar_ops = arithmetic.scalar_ops
    if scalar_ops.multiply_add.is_costly:
        return 1
    return max(1, TOTAL_REGISTERS * 4 // (scalar_ops.width * max(4, scalar_ops.scalar.itemsize)))


@dataclass(frozen=True)
class GpuConfig(Config):
    gpu: Properties

    @property
    def busy_threads(self) -> int:
        return self.gpu.multiprocessors * 2 * THREADS

    @property
    def uses_tf32(self) -> bool:
        return self.arithmetic.precision == TF32 and self.gpu.capability >= TF32_CAPABILITY

    @cached_property
    def has_tiles(self) -> bool:
        """Whether the arithmetic suits the kernels that share loads through shared memory."""
        is_even = WIDEST_LOAD_BYTES % self.arithmetic.element_bytes == 0
        return is_even and max_totals(self.arithmetic) > 1

    def is_tunable(self, geometry: Geometry) -> bool:
        """Say whether several families could run a step, so that tuning may force one."""
        return self.has_tiles and not self.arithmetic.is_half and geometry.multiply_adds > 0


def copy_seconds(copies: Rearrangement, config: GpuConfig) -> float:
    rates = plain_rates(config.arithmetic, config.gpu)
    return sum(rates.seconds(0, 2 * x.outputs) for x in copies.copies if x) * PERMUTATION_SLOWDOWN
