"""Launches symbolic steps on a GPU: strided_sums.cu, strided_tiles.cu, or cuBLAS."""

import functools
import operator
import struct
import threading
from collections.abc import Callable, Sequence

from einweave._support.float_flags import UNSEEN
from einweave._support.forks import cached_property
from einweave.backends.cuda import capture, driver, runtime
from einweave.backends.cuda.compiler import Variant, load_kernel
from einweave.backends.cuda.config import GpuConfig, max_totals, plain_rates, run_length
from einweave.backends.cuda.families import blas
from einweave.backends.cuda.kernel import THREADS, Bases
from einweave.backends.cuda.pool import ROUNDING_BYTES
from einweave.backends.strided import FillIn, Launches
from einweave.schedule.arena import aligned
from einweave.schedule.step import ARENA_SLOT, RESULT_SLOT, Axis, Geometry
from einweave.schedule.symbolic import ONE, Axes, Numbers, SymbolicProgram, SymbolicStep
from einweave.semiring import Arithmetic
from einweave.semiring.arithmetic import is_bfloat16

# The planner's kernels are quicker on long steps, but take milliseconds to plan for a new shape.
MAX_STEP_SECONDS = 6e-5
# cuBLAS takes longer to call, and repays that from this much work. Past the last, runs are watched.
MIN_BLAS_WORK, MIN_HALF_BLAS_WORK, MAX_BLAS_WORK = 1 << 28, 1 << 25, 1 << 34
MAX_AXES, SIDE, TABLE_TERMS = 24, 4, 512  # as the kernels are compiled
MIN_TILED_WORK, MIN_TILED_TERMS = 1 << 22, 4
# The logarithms of a thread block's threads, of a warp's, and of the limits of a tile and a panel.
THREAD_BITS, WARP_BITS, MAX_SIDE_BITS, MAX_DEPTH_BITS = 8, 5, 8, 5
MIN_AREA_BITS, MAX_AREA_BITS, PANELS_BYTES = 10, 12, 56 << 10
# The terms that a thread adds up. Fewer do not repay a second launch, and more lose accuracy.
MIN_PART, MIN_TILED_PART, MAX_PART = 16, 32, 4096
MIN_PARTS, BUSY_BLOCKS = 4, 4  # The second is for each multiprocessor.
PIECE = 8  # So many positions along a tensor's fastest axis fill a sector.

_SUMS_HEAD, _TILES_HEAD = "3q7i", "3q9i"  # the kernels' arguments, up to their groups of axes
_JOIN = struct.Struct(f"{_SUMS_HEAD}16i{16 * (MAX_AXES - 2)}x")

Place = tuple[int, int]  # a slot, and an offset in bytes
Launch = Callable[[int, Bases], None]  # on a stream


class GpuStridedKernels:
    def __init__(self, arithmetic: Arithmetic, stored: Arithmetic, gpu: int) -> None:
        """Users' arrays are `stored` in the same arithmetic, or else in 16-bit floats."""
        self.arithmetic, self.stored, self.gpu = arithmetic, stored, gpu
        self.config = GpuConfig(arithmetic, runtime.properties(gpu))
        self.rates = plain_rates(arithmetic, self.config.gpu)
        self.element_bytes, self.is_half = arithmetic.element_bytes, stored.is_half
        self.has_tiles = self.config.has_tiles and max_totals(arithmetic) >= SIDE * SIDE
        self.min_blas_work = MIN_HALF_BLAS_WORK if self.is_half else MIN_BLAS_WORK
        self.multiprocessors = self.config.gpu.multiprocessors
        with runtime.using(gpu):
            self.context = runtime.current_context()

    @cached_property
    def sums(self) -> driver.LoadedKernel:
        return self._load(variants(self.arithmetic, self.stored)[0])

    @cached_property
    def tiles(self) -> driver.LoadedKernel:
        return self._load(variants(self.arithmetic, self.stored)[1])

    def prepare(self, program: SymbolicProgram) -> FillIn:
        steps = [_Step(self, step, program.numbers) for step in program.steps]
        fit = all(max(x.sums.axes, x.tiles.axes) <= MAX_AXES for x in steps)

        def fill_in(values: list[int]) -> Launches | None:
            products = [step.as_product(values) for step in steps]
            own = [x.seconds(values) for x, blas in zip(steps, products, strict=True) if not blas]
            if sum(own) > MAX_STEP_SECONDS * len(steps):
                return None
            series = _Series(self, values[program.arena] * self.element_bytes)
            for step, product in zip(steps, products, strict=True):
                step.add_to(series, values, product)
            # CuPy's pool would fill up with idle arenas, if each had a size of its own.
            return Launches(series.run, series.size_bytes and 1 << _bits(series.size_bytes))

        return fill_in if fit else lambda values: None

    def _load(self, variant: Variant) -> driver.LoadedKernel:
        with runtime.using(self.gpu), driver.relaxed_capture():
            return load_kernel(variant, self.arithmetic.scalar_ops, 4, self.gpu)


def variants(arithmetic: Arithmetic, stored: Arithmetic) -> tuple[Variant, Variant]:
    half = stored.is_half * (1 + is_bfloat16(stored.dtype))
    shape = {"THREADS": THREADS, "MAX_AXES": MAX_AXES, "TABLE_TERMS": TABLE_TERMS, "HALF": half}
    unroll = 1 if arithmetic.scalar_ops.multiply_add.is_costly else 4
    return (
        Variant.of("strided_sums", **shape, UNROLL=unroll),
        Variant.of("strided_tiles", **shape, SIDE=SIDE, RUN=run_length(arithmetic.element_bytes)),
    )


class _Series:
    """Launches in a row. In the arena, partial sums or cuBLAS's workspace follow the tensors."""

    def __init__(self, kernels: GpuStridedKernels, tensors_bytes: int) -> None:
        self.size_bytes = self._scratch_start = aligned(tensors_bytes, ROUNDING_BYTES)
        self.launches: list[Launch] = []
        self._kernels, self._lock = kernels, threading.Lock()

    def scratch(self, size_bytes: int) -> Place:
        self.size_bytes = max(self.size_bytes, self._scratch_start + size_bytes)
        return ARENA_SLOT, self._scratch_start

    def add(self, call: driver.Call, a: Place, b: Place, c: Place) -> None:
        words = call.words

        def launch(stream: int, bases: Bases) -> None:
            words[0], words[1] = bases[a[0]] + a[1], bases[b[0]] + b[1]
            words[2] = bases[c[0]] + c[1]
            call.launch(driver.as_stream(stream))

        self.launches.append(launch)

    def run(self, stream: int, bases: Bases) -> int:
        if runtime.current_context() != self._kernels.context:
            with runtime.using(self._kernels.gpu):
                self._launch(stream, bases)
        else:
            self._launch(stream, bases)
        return UNSEEN

    def _launch(self, stream: int, bases: Bases) -> None:
        if stream and capture.is_capturing(stream):
            capture.keep_for_graph(stream, self._kernels)
        with self._lock:  # Threads share the calls' words.
            for launch in self.launches:
                launch(stream, bases)


class _Arguments:
    """Packs a kernel's arguments: some that are given, and then strided.cuh's groups of axes."""

    def __init__(self, head: str, groups: Sequence[Axes], numbers: Numbers) -> None:
        """The last group is the terms, which must not be visited twice as pieces may be."""
        described: list[int] = []
        axes: list[Axis] = []
        for position, (first, *others) in enumerate(groups, 1):
            piece = padded = first.extent
            fastest = [x for x in others if ONE in x[1:]]  # in the other tensors
            if fastest and ONE in first[1:] and position < len(groups):
                others = fastest + [x for x in others if x not in fastest]
                piece = numbers.of(_piece, first.extent, PIECE)
                padded = numbers.of(aligned, first.extent, piece)
            count = numbers.times(padded, numbers.volume(others))
            described += len(axes), 1 + len(others), piece, count
            axes += first, *others
        self.axes, self.counts = len(axes), operator.itemgetter(*described[3::4])
        described += [number for axis in axes for number in axis]
        self._described = operator.itemgetter(*described)
        self._pack = struct.Struct(f"{head}{len(described)}i{16 * max(0, MAX_AXES - len(axes))}x")

    def packed(self, values: list[int], *head: int) -> bytes:
        return self._pack.pack(0, 0, 0, *head, *self._described(values))


def _piece(extent: int, wanted: int) -> int:
    return extent if extent < 2 * wanted else wanted


def _bits(count: int) -> int:
    """Give the logarithm of the least power of two that holds so many."""
    return (count - 1).bit_length()


class _Step:
    """Chooses a step's kernel and grid from its sizes alone, in a few microseconds."""

    def __init__(self, kernels: GpuStridedKernels, step: SymbolicStep, numbers: Numbers) -> None:
        self._kernels, self._step, self._sizes = kernels, step, operator.itemgetter(*step.sizes)
        self.sums = _Arguments(_SUMS_HEAD, (step.kept, step.terms), numbers)
        groups = step.batch, step.rows, step.columns, step.terms
        self.tiles = _Arguments(_TILES_HEAD, groups, numbers)
        are_users = [slot >= RESULT_SLOT for slot, _ in step.places]
        self._halves = kernels.is_half * sum(x << bit for bit, x in enumerate(are_users))
        is_plain = kernels.arithmetic.suits_blas and len(step.terms) == 1
        self._may_suit_blas = is_plain and (all(are_users) or not kernels.is_half)
        self._a_along_terms = any(x.a == ONE for x in step.terms)
        self._b_along_terms = any(x.b == ONE for x in step.terms)
        # Tiles that are this thin cannot repay reading and writing across the batch.
        self._min_side = 4 * SIDE if any(ONE in x[1:] for x in step.batch) else SIDE

    def as_product(self, values: list[int]) -> blas.Cublas | None:
        batch, rows, columns, terms, _, _ = self._sizes(values)
        work, kernels = batch * rows * columns * terms, self._kernels
        if not (self._may_suit_blas and kernels.min_blas_work <= work <= MAX_BLAS_WORK):
            return None
        groups = self._step.kept, self._step.terms
        geometry = Geometry.of(*([Axis(*(values[n] for n in x)) for x in each] for each in groups))
        product = blas.as_it_lies(geometry, GpuConfig(kernels.stored, kernels.config.gpu))
        return product if isinstance(product, blas.Cublas) else None

    def seconds(self, values: list[int]) -> float:
        batch, rows, columns, terms, a, b = self._sizes(values)
        outputs = batch * rows * columns
        return self._kernels.rates.seconds(outputs * terms, a + b + outputs)

    def add_to(self, series: _Series, values: list[int], product: blas.Cublas | None) -> None:
        kernels, size = self._kernels, self._kernels.element_bytes
        a, b, c = [(slot, values[start] * size) for slot, start in self._step.places]
        if product:
            places = series.scratch(blas.WORKSPACE_BYTES), a, b, c
            gemm = functools.partial(
                product.gemm(kernels.stored, kernels.gpu), blas.WORKSPACE_BYTES
            )
            series.launches.append(lambda on, bases: gemm(on, *[bases[i] + x for i, x in places]))
            return
        batch, rows, columns, terms, in_a, in_b = self._sizes(values)
        outputs = batch * rows * columns
        is_fat = min(rows, columns) >= self._min_side and terms >= MIN_TILED_TERMS
        if is_fat and outputs * terms >= MIN_TILED_WORK and kernels.has_tiles:
            call, parts = self._in_tiles(values, outputs)
        else:
            along_terms = self._a_along_terms if in_a >= in_b else self._b_along_terms
            call, parts = self._in_sums(values, outputs, along_terms)
        if parts == 1:
            series.add(call, a, b, c)
            return
        partial = series.scratch(parts * outputs * size)
        series.add(call, a, b, partial)
        series.add(self._joining(outputs, parts), partial, partial, c)

    def _in_sums(
        self, values: list[int], outputs: int, along_terms: bool
    ) -> tuple[driver.Call, int]:
        count, terms = self.sums.counts(values)
        lane_bits, blocks = self._lanes(count, terms, along_terms)
        length, parts = self._parts(terms, blocks, MIN_PART << lane_bits, MAX_PART << lane_bits)
        halves = self._halves if parts == 1 else self._halves & 3
        head = halves, self._step.is_unary, lane_bits, along_terms, length, blocks, outputs
        words = self.sums.packed(values, *head)
        return driver.Call(self._kernels.sums, parts * blocks, THREADS, 0, words), parts

    def _joining(self, outputs: int, parts: int) -> driver.Call:
        lane_bits, blocks = self._lanes(outputs, parts, False)
        head = self._halves & 4, True, lane_bits, False, parts, blocks, outputs
        groups = 0, 1, outputs, outputs, 1, 1, parts, parts
        words = _JOIN.pack(0, 0, 0, *head, *groups, outputs, 1, 0, 1, parts, outputs, 0, 0)
        return driver.Call(self._kernels.sums, blocks, THREADS, 0, words)

    def _lanes(self, outputs: int, terms: int, along_terms: bool) -> tuple[int, int]:
        """Give each output threads enough to fill the GPU, or to read runs. Count the blocks too."""
        busy = BUSY_BLOCKS * THREADS * self._kernels.multiprocessors
        bits = min(_bits(busy // outputs + 1), _bits(terms) - 2)
        if along_terms:
            bits = min(max(bits, min(_bits(terms) - 3, WARP_BITS)), THREAD_BITS)
        else:
            bits = min(bits, THREAD_BITS - min(_bits(outputs), WARP_BITS))
        bits = max(bits, 0)
        return bits, (outputs - 1 >> THREAD_BITS - bits) + 1

    def _parts(self, terms: int, blocks: int, shortest: int, longest: int) -> tuple[int, int]:
        """Cut a sum that is too long, or has too few thread blocks. Give each part's terms first."""
        parts = min(terms // shortest, BUSY_BLOCKS * self._kernels.multiprocessors // blocks)
        if parts < MIN_PARTS and terms <= longest:
            return terms, 1
        length = min(aligned(-(-terms // max(parts, 1)), shortest), longest)
        return length, -(-terms // length)

    def _in_tiles(self, values: list[int], outputs: int) -> tuple[driver.Call, int]:
        kernels, size = self._kernels, self._kernels.element_bytes
        batch, rows, columns, terms = self.tiles.counts(values)
        # Small tiles have more thread blocks, unless a long sum can be cut instead.
        busy_area = (
            outputs * max(1, terms // (MIN_PARTS * MIN_TILED_PART)) // kernels.multiprocessors
        )
        area = min(max(busy_area.bit_length() - 1, MIN_AREA_BITS), MAX_AREA_BITS)
        row_bits, depth_bits = _bits(rows), min(_bits(terms), MAX_DEPTH_BITS)
        column_bits = min(_bits(columns), max(area // 2, area - row_bits), MAX_SIDE_BITS)
        row_bits = min(row_bits, area - column_bits, MAX_SIDE_BITS)
        sides = (1 << row_bits) + (1 << column_bits)
        while True:
            buffers = 1 if terms <= 1 << depth_bits else 2
            panels_bytes = (
                buffers * sides * ((size << depth_bits) + run_length(size) * size // SIDE)
            )
            if panels_bytes <= PANELS_BYTES:
                break
            depth_bits -= 1
        blocks = batch * ((rows - 1 >> row_bits) + 1) * ((columns - 1 >> column_bits) + 1)
        length, parts = self._parts(terms, 2 * blocks, MIN_TILED_PART, MAX_PART)
        halves = self._halves if parts == 1 else self._halves & 3
        readers = min(depth_bits, WARP_BITS - 1)
        tile = depth_bits, row_bits, column_bits
        reading = readers * self._a_along_terms, readers * self._b_along_terms
        words = self.tiles.packed(values, halves, *tile, *reading, length, blocks, outputs)
        shared_bytes = 8 * sides + panels_bytes
        threads = THREADS if row_bits + column_bits > MIN_AREA_BITS else THREADS // 2
        return driver.Call(kernels.tiles, parts * blocks, threads, shared_bytes, words), parts
