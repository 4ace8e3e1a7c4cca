"""The family for sums of products that cuBLAS can run, as they lie or between copies."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from einweave._support import call_list
from einweave._support.call_list import OWN
from einweave.backends.cuda import driver
from einweave.backends.cuda.config import (
    GpuConfig,
    blas_rate,
    copy_seconds,
    overlapped,
    plain_rates,
)
from einweave.backends.cuda.driver import FIRST_BASE
from einweave.backends.cuda.families.tiled import MIN_COPYING_WORK, MIN_FORCED_SIDE, split_for_tiles
from einweave.backends.cuda.kernel import GpuKernel, LaunchContext, LibraryCall
from einweave.backends.cuda.libraries import cublas_address
from einweave.schedule.arena import aligned
from einweave.schedule.matrix import (
    MAX_BLAS_INTEGER,
    MatrixProduct,
    Rearrangement,
    suitable_rearrangements,
)
from einweave.schedule.program import Address, Launch
from einweave.schedule.selection import Family, Rewrite
from einweave.schedule.step import ARENA_SLOT, Axis, Geometry, volume
from einweave.semiring.arithmetic import TF32, WIDEST_LOAD_BYTES, Arithmetic

# As timed on an H100: its usual tile, how far its arithmetic hides its memory, and by an element's
# bytes what it loses on rows that do not start where the widest loads may.
TILE_SIDE, OVERLAP, UNALIGNED_SLOWDOWNS = 128, 0.45, {2: 2.0, 8: 1.3}
MIN_SIDE_BYTES, MIN_WORK = 384, 1 << 22  # cuBLAS wastes much of its tiles on shorter sides.
# The multiply-adds for each copied element that repay a copy. cuBLAS gains least in float32.
USES_PER_FLOAT32_COPY, USES_PER_COPY = 512, 128
# Tensor cores are so much quicker that they repay shorter sides, and copies sooner.
MIN_TF32_SIDE, USES_PER_TF32_COPY = 64, 32
# With its own workspace, cuBLAS repeats bit for bit on any stream. It may fail with a smaller one.
MIN_WORKSPACE_BYTES, WORKSPACE_BYTES = 16 << 10, 4 << 20

# cuBLAS's numbers for dtypes, for the types that it computes in, and for its options.
_DATA_TYPES = {"float32": 0, "float64": 1, "complex64": 4, "complex128": 5}
_DATA_TYPES |= {"float16": 2, "bfloat16": 14}
_FLOAT32, _FLOAT64, _TF32 = 68, 70, 77
_ANY_ALGORITHM = -1
_ONE_AT, _ZERO_AT = 192, 208  # The scalars follow a product's arguments, in bytes.


class Cublas(MatrixProduct, GpuKernel):
    @property
    def widened_terms(self) -> int:
        return self.term.extent

    def workspace_bytes(self, allowed_bytes: float) -> int:
        return max(MIN_WORKSPACE_BYTES, int(min(allowed_bytes, WORKSPACE_BYTES)))

    def prepare(
        self, launches: Sequence[Launch[Any]], arguments: list[int], context: LaunchContext
    ) -> LibraryCall:
        ((_, addresses, _, arithmetic),), size_bytes = launches, context.workspace_bytes
        listed = functools.partial(self.listed, arithmetic, size_bytes)
        return LibraryCall((Address(ARENA_SLOT, -size_bytes), *addresses), listed)

    def listed(
        self, arithmetic: Arithmetic, workspace_bytes: int, addresses: driver.Relative
    ) -> bytes:
        """List the calls, given a base and an offset for the workspace, a, b and c."""
        row, column, term = self.row, self.column, self.term
        (batch,) = self.batch or (Axis(1, 0, 0, 0),)
        (w, at_w), (a, at_a), (b, at_b), (c, at_c) = addresses
        stored, computed, one_and_zero = _types(arithmetic)
        # cuBLAS is column-major, so it is asked for the transpose: b times a.
        words = (
            *(0, column.b != 1, term.a != 1, column.extent, row.extent, term.extent, _ONE_AT),
            *(at_b, stored, max(column.b, term.b), batch.b),
            *(at_a, stored, max(term.a, row.a), batch.a),
            *(_ZERO_AT, at_c, stored, row.c, batch.c, batch.extent, computed, _ANY_ALGORITHM, 0),
        )
        tensors = 7, FIRST_BASE + b, 11, FIRST_BASE + a, 16, FIRST_BASE + c
        return (
            _listed("cublasSetStream_v2", (1, driver.STREAM), (0, 0))
            + _listed("cublasSetWorkspace_v2", (1, FIRST_BASE + w), (0, at_w, workspace_bytes))
            + _listed(
                "cublasGemmStridedBatchedEx", (6, OWN, 15, OWN, *tensors), words, one_and_zero
            )
        )


def _listed(
    name: str, relocations: Sequence[int], words: Sequence[int], data: bytes = b""
) -> bytes:
    """List a call whose first argument is the handle."""
    relocations = 0, driver.CUBLAS_HANDLE, *relocations
    return call_list.call(cublas_address(name), driver.CUBLAS_TAG, relocations, words, data)


@functools.lru_cache(16)
def _types(arithmetic: Arithmetic) -> tuple[int, int, bytes]:
    """Give the numbers of the stored type and the computed one, and the two scalars' bytes."""
    dtype = arithmetic.dtype
    computed = _FLOAT64 if dtype.char in "dD" else _FLOAT32
    one = np.array(1, np.float32 if arithmetic.is_half else dtype).tobytes()
    computed = _TF32 if arithmetic.precision == TF32 else computed
    return _DATA_TYPES[dtype.name], computed, one.ljust(2 * (_ZERO_AT - _ONE_AT), b"\0")


def choose(geometry: Geometry, config: GpuConfig) -> Cublas | Rewrite | None:
    arithmetic = config.arithmetic
    if arithmetic.is_half:  # The plain cores do not multiply these.
        return _at_any_cost(geometry, config, 2)
    if not arithmetic.suits_blas or (work := geometry.multiply_adds) < MIN_WORK:
        return None
    suits = functools.partial(as_it_lies, config=config)
    if (product := suits(geometry)) or work < MIN_COPYING_WORK:
        return product
    uses = USES_PER_FLOAT32_COPY if arithmetic.dtype.char == "f" else USES_PER_COPY
    uses = USES_PER_TF32_COPY if config.uses_tf32 else uses
    return _best_rearrangement(
        geometry, suits, min(work / uses, config.max_copied_elements), config
    )


def seconds(geometry: Geometry, answer: Cublas | Rewrite, config: GpuConfig) -> float:
    """Predict the time of one of this family's answers for a step."""
    if isinstance(answer, Rearrangement):
        product = as_one_call(answer.product, 2)
        assert product
        return copy_seconds(answer, config) + seconds(answer.product, product, config)
    product = answer if isinstance(answer, Cublas) else as_one_call(geometry.swapped(), 2)
    assert isinstance(product, Cublas)
    arithmetic, gpu, size = config.arithmetic, config.gpu, config.arithmetic.element_bytes
    row, column, term, batch = product.row, product.column, product.term, volume(product.batch)
    area = batch * math.prod(
        aligned(x, TILE_SIDE >> (2 * x <= TILE_SIDE)) for x in (row.extent, column.extent)
    )
    arms = (
        area * term.extent / blas_rate(arithmetic, gpu),
        plain_rates(arithmetic, gpu).seconds(0, geometry.elements_moved),
    )
    # It splits a sum only if there is no batch, and only into the parts that its workspace holds.
    parts = 1 if product.batch else max(1, WORKSPACE_BYTES // (geometry.outputs * max(4, size)))
    busy = min(1, 2 * parts * area / (TILE_SIDE**2 * gpu.multiprocessors))
    strides = (x for axis in (row, column, term) for x in axis[1:] if x > 1)
    is_aligned = math.gcd(*strides) * size % WIDEST_LOAD_BYTES == 0
    return (
        overlapped(*arms, OVERLAP) / busy * (1 if is_aligned else UNALIGNED_SLOWDOWNS.get(size, 1))
    )


def _best_rearrangement(
    geometry: Geometry, suits: Callable[[Geometry], object], max_elements: float, config: GpuConfig
) -> Rearrangement | None:
    options = suitable_rearrangements(geometry, suits, max_elements)
    return min(options, key=lambda x: seconds(geometry, x, config), default=None)


def as_it_lies(geometry: Geometry, config: GpuConfig) -> Cublas | Rewrite | None:
    """Recognise a product that cuBLAS is quick at, without any copy."""
    if config.arithmetic.is_half:
        return as_one_call(geometry, 2)
    side = MIN_SIDE_BYTES // config.arithmetic.element_bytes
    side = min(side, MIN_TF32_SIDE) if config.uses_tf32 else side
    # cuBLAS splits a long sum well only if there is no batch.
    is_slow = geometry.terms < side or (
        len(geometry.kept) > 2 and split_for_tiles(geometry, config)
    )
    return None if is_slow else as_one_call(geometry, side)


def _forced(geometry: Geometry, config: GpuConfig) -> Cublas | Rewrite | None:
    is_able = config.is_tunable(geometry) and config.arithmetic.suits_blas
    return _at_any_cost(geometry, config, MIN_FORCED_SIDE) if is_able else None


def _at_any_cost(geometry: Geometry, config: GpuConfig, side: int) -> Cublas | Rewrite | None:
    """Take the step as it lies, or else after any copies that fit in the workspace."""
    suits = functools.partial(as_one_call, side=side)
    return suits(geometry) or _best_rearrangement(
        geometry, suits, config.max_copied_elements, config
    )


def as_one_call(geometry: Geometry, side: int) -> Cublas | Rewrite | None:
    """Recognise a product with at most one batch axis, which is all that cuBLAS takes."""
    is_one_call = len(geometry.kept) <= 3 and all(
        min(axis) >= 0 and axis.extent <= MAX_BLAS_INTEGER for axis in geometry.kept
    )
    return Cublas.of(geometry, side) if is_one_call else None


FAMILY = Family(choose, {"blas": _forced})
