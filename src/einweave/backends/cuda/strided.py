"""Launches symbolic steps on a GPU: strided_sums.cu, strided_tiles.cu, or cuBLAS."""

import functools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from einweave._support.float_flags import UNSEEN
from einweave.backends.cuda import capture, driver, runtime
from einweave.backends.cuda.compiler import Variant, load_kernel
from einweave.backends.cuda.config import GpuConfig, max_totals, plain_rates, run_length
from einweave.backends.cuda.families import blas, tensor_cores
from einweave.backends.cuda.kernel import THREADS, Bases
from einweave.backends.cuda.pool import ROUNDING_BYTES
from einweave.backends.strided import Pick, Recipe, Values
from einweave.schedule.arena import aligned
from einweave.schedule.step import ARENA_SLOT, RESULT_SLOT, Axis, Geometry
from einweave.schedule.symbolic import ONE, Axes, Number, Numbers, SymbolicProgram, SymbolicStep
from einweave.semiring import WIDEST_LOAD_BYTES, Arithmetic
from einweave.semiring.arithmetic import is_bfloat16

# The planner's kernels are quicker on long steps, but take milliseconds to plan for a new shape.
MAX_STEP_SECONDS = 4e-5
LOST_PER_SECOND = 2  # The strided kernels take about three times what the plain rates predict.
# cuBLAS takes longer to call, and repays that from this much work. Past the last, runs are watched.
MIN_BLAS_WORK, MIN_FLOAT32_BLAS_WORK, MAX_BLAS_WORK = 1 << 25, 1 << 27, 1 << 34
MAX_AXES, SIDE, TABLE_TERMS, EACH_BITS = 24, 4, 512, 2  # as the kernels are compiled
MIN_TILED_WORK, MIN_TILED_TERMS = 1 << 22, 4
# The logarithms of a thread block's threads, of a warp's, and of the limits of a tile and a panel.
THREAD_BITS, WARP_BITS, MAX_SIDE_BITS, MAX_DEPTH_BITS = 8, 5, 8, 5
MIN_AREA_BITS, MAX_AREA_BITS, PANELS_BYTES = 10, 12, 56 << 10
MIN_PART, MIN_TILED_PART, MAX_PART = 4, 32, 4096  # terms for a thread. More would lose accuracy.
MIN_PARTS, MIN_SHORT_PARTS = 4, 12  # A sum with fewer does not repay a second launch.
BUSY_BLOCKS = 4  # for each multiprocessor
PIECE = 8  # So many positions along a tensor's fastest axis fill a sector.

_SUMS_HEAD, _TILES_HEAD = "3q7i", "3q9i"  # the kernels' arguments, up to their groups of axes
_JOIN = struct.Struct(f"{_SUMS_HEAD}16i{16 * (MAX_AXES - 2)}x0q")


class GpuStridedKernels:
    def __init__(self, arithmetic: Arithmetic, stored: Arithmetic, gpu: int) -> None:
        """Users' arrays are `stored` in the same arithmetic, or else in 16-bit floats."""
        self.arithmetic, self.stored, self.gpu = arithmetic, stored, gpu
        self.config = GpuConfig(arithmetic, runtime.properties(gpu))
        self.blas_config = GpuConfig(stored, self.config.gpu)
        self.rates = plain_rates(arithmetic, self.config.gpu)
        self.element_bytes, self.is_half = arithmetic.element_bytes, stored.is_half
        self.has_tiles = self.config.has_tiles and max_totals(arithmetic) >= SIDE * SIDE
        self.busy_blocks = BUSY_BLOCKS * self.config.gpu.multiprocessors
        self.variants = Variants.of(arithmetic, stored)
        self._loaded: dict[int, driver.LoadedKernel] = {}
        with runtime.using(gpu):
            self.context = runtime.current_context()
        # It is on every call's path.
        self.current_context = runtime.cupy().cuda.driver.ctxGetCurrent

    def loaded(self, variant: Variant) -> driver.LoadedKernel:
        if id(variant) not in self._loaded:  # It is one of `variants`, and slow to hash.
            with runtime.using(self.gpu), driver.relaxed_capture():
                code = load_kernel(variant, self.arithmetic.scalar_ops, 4, self.gpu)
            self._loaded.setdefault(id(variant), code)  # Another thread may have listed its own.
        return self._loaded[id(variant)]

    def prepare(self, program: SymbolicProgram, plans: int) -> Callable[[Values], Recipe | None]:
        steps = [_Step(self, step, program.numbers) for step in program.steps]
        if any(max(x.sums.axes, x.tiles.axes) > MAX_AXES for x in steps):
            return lambda values: None
        return functools.partial(self._choose, steps, program, plans * MAX_STEP_SECONDS)

    def _choose(
        self, steps: list["_Step"], program: SymbolicProgram, max_seconds: float, values: Values
    ) -> Recipe:
        grids = [None if x.suits_blas(values) else x.grid(values) for x in steps]
        chosen = [*zip(steps, grids, strict=True)]
        seconds = sum(x.seconds(values) if grid else x.seconds_lost(values) for x, grid in chosen)
        headroom = MAX_BLAS_WORK * len(steps) / values[program.work]
        headroom = min(headroom, max_seconds * len(steps) / seconds) if seconds else headroom

        def fill_in(values: Values) -> _Launches | None:
            launches = _Launches(self, values[program.arena] * self.element_bytes)
            if not all(step.add_to(launches, values, grid) for step, grid in chosen):
                return None
            # CuPy's pool would fill up with idle arenas, if each had a size of its own.
            launches.arena_bytes = launches.arena_bytes and 1 << _bits(launches.arena_bytes)
            return launches

        return Recipe(fill_in, headroom)


class Variants(NamedTuple):
    few_sums: Variant
    many_sums: Variant
    tiles: Variant

    @staticmethod
    def of(arithmetic: Arithmetic, stored: Arithmetic) -> "Variants":
        half = stored.is_half * (1 + is_bfloat16(stored.dtype))
        shape = {"THREADS": THREADS, "MAX_AXES": MAX_AXES, "TABLE_TERMS": TABLE_TERMS, "HALF": half}
        is_costly, size = arithmetic.scalar_ops.multiply_add.is_costly, arithmetic.element_bytes
        few = Variant.of("strided_sums", **shape, EACH=1, UNROLL=1 if is_costly else 4)
        many = Variant.of("strided_sums", **shape, EACH=1 << EACH_BITS, UNROLL=2)
        tiles = Variant.of("strided_tiles", **shape, SIDE=SIDE, RUN=run_length(size))
        return Variants(few, few if is_costly or size > WIDEST_LOAD_BYTES else many, tiles)


class _Launches:
    """Calls in a row. In the arena, partial sums or cuBLAS's workspace follow the tensors."""

    __slots__ = "_kernels", "_scratch_start", "arena_bytes", "calls", "cublas_gpu"

    def __init__(self, kernels: GpuStridedKernels, tensors_bytes: int) -> None:
        self.arena_bytes = self._scratch_start = aligned(tensors_bytes, ROUNDING_BYTES)
        self._kernels = kernels
        self.calls = b""
        self.cublas_gpu: int | None = None

    def scratch(self, size_bytes: int) -> int:
        """Make room in the arena, and give its offset."""
        self.arena_bytes = max(self.arena_bytes, self._scratch_start + size_bytes)
        return self._scratch_start

    def run(self, stream: int, bases: Bases, is_current: bool = False) -> int:
        kernels = self._kernels
        if not (is_current or kernels.current_context() == kernels.context):
            with runtime.using(kernels.gpu):
                return self.run(stream, bases, is_current=True)
        if stream and capture.is_capturing(stream):
            capture.keep_for_graph(stream, kernels)
        driver.launch(self.calls, stream, bases, self.cublas_gpu)
        return UNSEEN


class _Arguments:
    """A kernel's arguments for one step: a head, and then strided.cuh's groups of axes."""

    def __init__(self, head: str, groups: Sequence[Axes], numbers: Numbers) -> None:
        """The last group is the terms, which must not be visited twice as pieces may be."""
        described: list[Number] = []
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
        self.tail: Pick = operator.itemgetter(*described)
        spare_bytes = 16 * max(0, MAX_AXES - len(axes))
        self.pack = struct.Struct(f"{head}{len(described)}i{spare_bytes}x0q").pack


def _piece(extent: int, wanted: int) -> int:
    return extent if extent < 2 * wanted else wanted


def _bits(count: int) -> int:
    """Give the logarithm of the least power of two that holds so many."""
    return (count - 1).bit_length()


class _Grid(NamedTuple):
    """How a step is shared among thread blocks, in one family of shapes."""

    variant: Variant
    head: tuple[int, ...]  # the arguments that follow `halves`, up to the parts
    block_bits: tuple[int, ...]  # how much of each kept group a thread block has
    part: int  # its terms, if sums are cut
    threads: int = THREADS
    shared_bytes: int = 0


class _Step:
    def __init__(self, kernels: GpuStridedKernels, step: SymbolicStep, numbers: Numbers) -> None:
        self._kernels, self._step, self._sizes = kernels, step, operator.itemgetter(*step.sizes)
        self._outputs = numbers.volume(step.kept)
        self.sums = _Arguments(_SUMS_HEAD, (step.kept, step.terms), numbers)
        groups = step.batch, step.rows, step.columns, step.terms
        self.tiles = _Arguments(_TILES_HEAD, groups, numbers)
        are_users = [slot >= RESULT_SLOT for slot, _ in step.places]
        self._halves = kernels.is_half * sum(x << bit for bit, x in enumerate(are_users))
        is_plain = kernels.arithmetic.suits_blas and len(step.terms) == 1
        self._may_suit_blas = is_plain and (all(are_users) or not kernels.is_half)
        self._a_along_terms = any(x.a == ONE for x in step.terms)
        self._b_along_terms = any(x.b == ONE for x in step.terms)

    # For a family

    def suits_blas(self, values: Values) -> bool:
        kernels, work = self._kernels, values[self._outputs] * self._sizes(values)[3]
        least = MIN_FLOAT32_BLAS_WORK if kernels.stored.dtype.char == "f" else MIN_BLAS_WORK
        if not (self._may_suit_blas and work >= least):
            return False
        return isinstance(blas.as_it_lies(self._geometry(values), kernels.blas_config), blas.Cublas)

    def seconds(self, values: Values) -> float:
        (*_, terms, a, b), outputs = self._sizes(values), values[self._outputs]
        return self._kernels.rates.seconds(outputs * terms, a + b + outputs)

    def seconds_lost(self, values: Values) -> float:
        """Give what cuBLAS loses to the planner's kernels, on the scale of `seconds`."""
        geometry, config = self._geometry(values), self._kernels.blas_config
        product = blas.as_one_call(geometry, 2)
        assert isinstance(product, blas.Cublas)
        return tensor_cores.seconds_saved(geometry, product, config) / LOST_PER_SECOND

    def grid(self, values: Values) -> _Grid:
        _, rows, columns, terms, a, b = self._sizes(values)
        # Only wide tiles repay reading or writing across the batch.
        side = 4 * SIDE if any(ONE in x[1:] for x in self._step.batch) else SIDE
        is_fat = min(rows, columns) >= side and terms >= MIN_TILED_TERMS
        if is_fat and values[self._outputs] * terms >= MIN_TILED_WORK and self._kernels.has_tiles:
            return self._in_tiles(values)
        along_terms = self._a_along_terms if a >= b else self._b_along_terms
        outputs = self.sums.counts(values)[0]
        lanes = self._lane_bits(outputs, terms, along_terms)
        blocks = (outputs - 1 >> THREAD_BITS - lanes) + 1
        part = self._part(terms, blocks, MIN_PART << lanes, MAX_PART << lanes)
        few, many, _ = self._kernels.variants
        variant = many if blocks > self._kernels.busy_blocks << 1 else few
        bits = THREAD_BITS - lanes + (0 if variant is few else EACH_BITS)
        return _Grid(variant, (self._step.is_unary, lanes, along_terms), (bits,), part)

    def _lane_bits(self, outputs: int, terms: int, along_terms: bool) -> int:
        """Give each output enough threads to fill the GPU, or to read whole runs."""
        bits = min(_bits(self._kernels.busy_blocks * THREADS // outputs + 1), _bits(terms) - 2)
        if along_terms:
            return min(max(bits, min(_bits(terms) - 3, WARP_BITS), 0), THREAD_BITS)
        return max(min(bits, THREAD_BITS - min(_bits(outputs), WARP_BITS)), 0)

    def _part(self, terms: int, blocks: int, shortest: int, longest: int) -> int:
        """Choose a part's terms. Sums are cut if they are long, or have too few thread blocks."""
        parts = min(terms // shortest, self._kernels.busy_blocks // blocks)
        if parts < MIN_PARTS or terms < MIN_SHORT_PARTS * shortest:
            return longest
        return min(aligned(-(-terms // parts), shortest), longest)

    def _in_tiles(self, values: Values) -> _Grid:
        kernels = self._kernels
        size, multiprocessors = kernels.element_bytes, kernels.config.gpu.multiprocessors
        batch, rows, columns, terms = self.tiles.counts(values)
        # Small tiles make more thread blocks, unless a long sum can be cut instead.
        cuts = max(1, terms // (MIN_SHORT_PARTS * MIN_TILED_PART))
        area = (values[self._outputs] * cuts // multiprocessors).bit_length() - 1
        area = min(max(area, MIN_AREA_BITS), MAX_AREA_BITS)
        height, depth = _bits(rows), min(_bits(terms), MAX_DEPTH_BITS)
        width = min(_bits(columns), max(area // 2, area - height), MAX_SIDE_BITS)
        height = min(height, area - width, MAX_SIDE_BITS)
        sides, padding_bytes = (1 << height) + (1 << width), run_length(size) * size
        while (
            panels_bytes := 2 * sides // SIDE * (SIDE * (size << depth) + padding_bytes)
        ) > PANELS_BYTES:
            depth -= 1
        blocks = batch * ((rows - 1 >> height) + 1) * ((columns - 1 >> width) + 1)
        part = self._part(terms, 2 * blocks, MIN_TILED_PART, MAX_PART)
        readers = min(depth, WARP_BITS - 1)
        head = depth, height, width, readers * self._a_along_terms, readers * self._b_along_terms
        threads = THREADS if height + width > MIN_AREA_BITS else THREADS // 2
        return _Grid(
            kernels.variants.tiles,
            head,
            (0, height, width),
            part,
            threads,
            8 * sides + panels_bytes,
        )

    # For a shape

    def add_to(self, launches: _Launches, values: Values, grid: _Grid | None) -> bool:
        """Add the step's calls, and say whether that could be done."""
        kernels, size = self._kernels, self._kernels.element_bytes
        (a, i), (b, j), (c, k) = self._step.places
        i, j, k = values[i] * size, values[j] * size, values[k] * size
        if grid is None:
            if not isinstance(product := blas.as_one_call(self._geometry(values), 2), blas.Cublas):
                return False
            addresses = (ARENA_SLOT, launches.scratch(blas.WORKSPACE_BYTES)), (a, i), (b, j), (c, k)
            launches.calls += product.listed(kernels.stored, blas.WORKSPACE_BYTES, addresses)
            launches.cublas_gpu = kernels.gpu
            return True
        variant, head, block_bits, part, threads, shared_bytes = grid
        arguments = self.tiles if variant is kernels.variants.tiles else self.sums
        counts, outputs, blocks = arguments.counts(values), values[self._outputs], 1
        for count, bits in zip(counts, block_bits, strict=False):
            blocks *= (count - 1 >> bits) + 1
        parts, halves, joining = -(-counts[-1] // part), self._halves, b""
        if parts > 1:
            partial = launches.scratch(parts * outputs * size)
            joining = self._join(outputs, parts, partial, c, k)
            c, k, halves = ARENA_SLOT, partial, halves & 3
        tail = arguments.tail(values)
        words = arguments.pack(i, j, k, halves, *head, part, blocks, outputs, *tail)
        code = kernels.loaded(variant)
        launches.calls += code.listed(parts * blocks, threads, shared_bytes, words, (a, b, c))
        launches.calls += joining
        return True

    def _join(self, outputs: int, parts: int, partial: int, slot: int, offset: int) -> bytes:
        """List the call that adds up the parts' results, which lie end to end in the arena."""
        lanes = self._lane_bits(outputs, parts, False)
        blocks = (outputs - 1 >> THREAD_BITS - lanes) + 1
        head = self._halves & 4, True, lanes, False, parts, blocks, outputs
        groups = 0, 1, outputs, outputs, 1, 1, parts, parts
        axes = outputs, 1, 0, 1, parts, outputs, 0, 0
        words = _JOIN.pack(partial, partial, offset, *head, *groups, *axes)
        code = self._kernels.loaded(self._kernels.variants.few_sums)
        return code.listed(blocks, THREADS, 0, words, (ARENA_SLOT, ARENA_SLOT, slot))

    def _geometry(self, values: Values) -> Geometry:
        groups = self._step.kept, self._step.terms
        return Geometry.of(*([Axis(*(values[n] for n in x)) for x in each] for each in groups))
