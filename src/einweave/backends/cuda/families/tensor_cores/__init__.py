"""The family for sums of products of floats on tensor cores, in any layout (tensor_cores.cu).

It takes a step wherever it is predicted to be quicker than cuBLAS and the plain cores. It may first
split the sum, or copy a tensor that it could not move in runs.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from einweave.backends.cuda.config import (
    GpuConfig,
    copy_seconds,
    overlapped,
    plain_rates,
    tensor_core_rate,
)
from einweave.backends.cuda.families import blas, tiled
from einweave.backends.cuda.families.tensor_cores.buffers import is_float32
from einweave.backends.cuda.families.tensor_cores.cost import floor_seconds
from einweave.backends.cuda.families.tensor_cores.kernel import TensorCores
from einweave.backends.cuda.families.tensor_cores.partial_sums import HALVES, Float32Split
from einweave.backends.cuda.families.tensor_cores.tiles import best_kernel
from einweave.schedule.matrix import rearrangements
from einweave.schedule.selection import Family, Rewrite, Swap
from einweave.schedule.split import Split
from einweave.schedule.step import Geometry

MIN_WORK = 1 << 26  # Less does not repay the kernel's start.
MIN_FLOAT32_TERMS = 16  # Plain float32 rounds a shorter sum less than tensor cores truncate it.
MAX_TERMS, MIN_PART = 1 << 16, 256  # The first bounds the tables, and the rounding errors.
# A sum is split so that each multiprocessor has about so many tiles. More would gain nothing.
ROUNDS = 1, 2, 4
WIDE_SIDE = 64  # A side this long may serve as the rows, although the other is longer.
PLAIN_OVERLAP = 0.3  # of arithmetic and memory, in the staged and tiled kernels
TILED_SLOWDOWN = 2  # The tiled kernel suffers more from any layout, and has hardly ever won.
STAGED_PREFERENCE = 0.9  # In a near tie, the staged kernel is the less likely to be much slower.
RAGGED_SLOWDOWN = 1.5  # A ragged last part has a launch of its own, on few multiprocessors.
WORTHWHILE = 0.9  # of the time that a copy or a split would replace


class Option(NamedTuple):
    seconds: float
    geometry: Geometry  # with the operands in the order that the answer is for
    answer: TensorCores | Rewrite

    def answer_for(self, geometry: Geometry) -> TensorCores | Rewrite:
        return self.answer if geometry == self.geometry else Swap()


def choose(geometry: Geometry, config: GpuConfig) -> TensorCores | Rewrite | None:
    if geometry.multiply_adds < MIN_WORK or not _is_able(geometry, config):
        return None
    best = _if_quickest(_either_way(geometry), config)
    return best and best.answer_for(geometry)


def _forced(geometry: Geometry, config: GpuConfig) -> TensorCores | Rewrite | None:
    if not _is_able(geometry, config):
        return None
    return _as_it_lies(_either_way(geometry), config).answer_for(geometry)


def seconds_saved(geometry: Geometry, product: blas.Cublas, config: GpuConfig) -> float:
    """Estimate what the kernel would gain on cuBLAS, without searching for its tile."""
    if not _is_able(geometry, config):
        return 0
    own = floor_seconds(geometry, config.arithmetic, config.gpu) / WORTHWHILE
    return max(0, blas.seconds(geometry, product, config) - own)


def _is_able(geometry: Geometry, config: GpuConfig) -> bool:
    arithmetic, terms = config.arithmetic, geometry.terms
    if (
        not tensor_core_rate(arithmetic, config.gpu)
        or min(geometry.rows, geometry.columns, terms) < 2
    ):
        return False
    return not is_float32(arithmetic) or terms * arithmetic.scalar_ops.width >= MIN_FLOAT32_TERMS


def _either_way(geometry: Geometry) -> Geometry:
    """Give a step and its swap one form, so that they get one decision and swap at most once."""
    return max(geometry, geometry.swapped())


@functools.lru_cache(maxsize=1024)  # Fitting a memory limit asks about the same steps many times.
def _if_quickest(geometry: Geometry, config: GpuConfig) -> Option | None:
    least = otherwise = _seconds_otherwise(geometry, config)
    if (floor := floor_seconds(geometry, config.arithmetic, config.gpu)) > WORTHWHILE * least:
        return None
    best = _as_it_lies(geometry, config)
    for copies in sorted(rearrangements(geometry), key=lambda x: x.copied_elements):
        least, copying = min(least, best.seconds), copy_seconds(copies, config)
        if (
            copies.copied_elements > config.max_copied_elements
            or floor + copying > WORTHWHILE * least
        ):
            break
        seconds = copying + _as_it_lies(_either_way(copies.product), config).seconds
        best = Option(seconds, geometry, copies) if seconds < WORTHWHILE * least else best
    return best if best.seconds < otherwise else None


def _seconds_otherwise(geometry: Geometry, config: GpuConfig) -> float:
    """Predict the time of the families that come after this one."""
    if answer := blas.choose(geometry, config):
        return blas.seconds(geometry, answer, config)
    if config.arithmetic.is_half:
        return math.inf
    seconds = plain_rates(config.arithmetic, config.gpu).seconds
    arms = seconds(geometry.multiply_adds, 0), seconds(0, geometry.elements_moved)
    is_tiled = tiled.is_fat(geometry, config.arithmetic)
    return overlapped(*arms, PLAIN_OVERLAP) * (TILED_SLOWDOWN if is_tiled else STAGED_PREFERENCE)


def _as_it_lies(geometry: Geometry, config: GpuConfig) -> Option:
    """Find the best option without copies, with either operand for the rows."""
    forms = (x for x in (geometry, geometry.swapped()) if x.rows >= min(x.columns, WIDE_SIDE))
    return min((x for form in forms for x in _options(form, config)), key=lambda x: x.seconds)


def _options(geometry: Geometry, config: GpuConfig) -> Iterator[Option]:
    """Yield the kernel, and splits of a sum that is too long or leaves multiprocessors idle."""
    terms, multiprocessors = geometry.terms, config.gpu.multiprocessors
    seconds, kernel = best_kernel(geometry, config)
    if terms <= MAX_TERMS:
        yield Option(seconds, geometry, kernel)
        if kernel.tiles >= ROUNDS[-1] * multiprocessors:
            return
    rates, is_half = plain_rates(config.arithmetic, config.gpu), config.arithmetic.is_half
    for split in _splits(geometry, kernel.tiles, multiprocessors):
        parts = split.geometry(geometry)
        elements = parts.outputs * (HALVES if is_half else 1)
        seconds = best_kernel(parts, config)[0] + rates.seconds(0, elements)
        if (share := parts.multiply_adds / geometry.multiply_adds) < 1:
            seconds *= RAGGED_SLOWDOWN / share
        seconds = seconds / WORTHWHILE if elements <= config.max_copied_elements else math.inf
        yield Option(seconds, geometry, Float32Split(split, config) if is_half else split)


def _splits(geometry: Geometry, tiles: int, multiprocessors: int) -> Iterator[Split]:
    """Yield splits whose parts about fill some rounds, with these tiles or larger ones."""
    counts = {max(2, rounds * multiprocessors // tiles) for rounds in (*ROUNDS, 2 * ROUNDS[-1])}
    # Evening shortens the parts, so longer ones are tried too.
    lengths = {
        min(MAX_TERMS, -(-geometry.terms // x) * more // 3) for x in counts for more in (3, 4)
    }
    usable = sorted({max(x, MIN_PART) for x in lengths})
    yield from dict.fromkeys(Split(x).evened(geometry) for x in usable if x < geometry.terms)


FAMILY = Family(choose, {"tensor cores": _forced})
