"""Models the tensor-core kernel's time, from its tile and the runs of memory that it moves."""

from collections.abc import Sequence

from einweave.backends.cuda.config import SECTOR_BYTES, overlapped, tensor_core_rate
from einweave.backends.cuda.families.tensor_cores.buffers import LINE_BYTES, is_float32
from einweave.backends.cuda.families.tensor_cores.kernel import TensorCores, Traversal
from einweave.backends.cuda.runtime import Properties
from einweave.schedule.nest import Nest, take, trips
from einweave.schedule.step import Geometry
from einweave.semiring import WIDEST_LOAD_BYTES, Arithmetic

# In cycles of one multiprocessor, fitted to 700 timed tilings of random pairs on an H100. Half of
# those are predicted within 7%. A *run* is up to one line of what a warp moves at once.
START, PANEL, TILE, SPLIT_ROW = 10_000, 700, 200, 1.9
PRODUCTS = 0.55  # the share of a fat step's time that does not go on the rest
LOADED_RUN, NARROW_LINE, TWO_BYTE_LOAD = 0.4, 1.4, 0.29  # The second passes through the cache.
STORE, STORED_RUN, PERMUTED = 0.78, 1.1, 0.033  # The first is for one thread's instruction.
# In bytes of memory: for each run that a tile reads or writes, and for one that splits a sector.
READ_RUN, WRITTEN_RUN, SPLIT_SECTOR = 3.4, 42, 22
COPY_SHARE = 0.89  # of the memory's peak
MEMORY_OVERLAP, TEAMS_OVERLAP = 0.84, 0.3


def seconds(
    geometry: Geometry, kernel: TensorCores, traversals: Sequence[Traversal], arithmetic: Arithmetic
) -> float:
    """Predict a kernel's time. `traversals` are its sides', which many tiles share."""
    size, sides, tile, gpu = arithmetic.element_bytes, kernel.sides, kernel.tile, kernel.gpu
    height, width, (a, b, c), piece = kernel.height, kernel.width, traversals, sides.piece
    rows = sides.patch + take(sides.rows, height // trips(sides.patch), fill=True)[0]
    columns = take(sides.columns, width, fill=True)[0]
    a_run, b_run = _run(rows + sides.terms, "a"), _run(columns + sides.terms, "b")
    c_run, warp_run = _run(rows + columns, "c"), piece * sides.columns[0].trips or c.run

    panels = -(-geometry.terms // tile.depth)
    terms = geometry.terms if arithmetic.dtype.char in "dD" else panels * tile.depth
    rate = tensor_core_rate(arithmetic, gpu) / gpu.multiprocessors / gpu.cycles_per_second
    summing = PRODUCTS * tile.rows * tile.columns * terms / rate
    summing += panels * (PANEL + SPLIT_ROW * tile.rows * is_float32(arithmetic))
    summing += geometry.terms * (height * _load(a, a_run, size) + width * _load(b, b_run, size))
    store = STORE / c.length(size) + STORED_RUN / min(warp_run, LINE_BYTES // size)
    writing = TILE + height * width * (store + PERMUTED * (len(sides.patch) > 1))
    cycles = overlapped(summing, writing, TEAMS_OVERLAP * (kernel.teams > 1))
    cycles *= -(-kernel.tiles // gpu.multiprocessors)

    splits_sectors = (warp_run if piece else c.alignment) * size % SECTOR_BYTES > 0
    moved_bytes: float = geometry.elements_moved * size
    moved_bytes += READ_RUN * (geometry.a_elements // a_run + geometry.b_elements // b_run)
    moved_bytes += geometry.outputs * (
        WRITTEN_RUN / c_run + SPLIT_SECTOR * splits_sectors / warp_run
    )
    memory = moved_bytes / (COPY_SHARE * gpu.bytes_per_second)
    start, busy = START / gpu.cycles_per_second, cycles / gpu.cycles_per_second
    return start + overlapped(busy, memory, MEMORY_OVERLAP)


def floor_seconds(geometry: Geometry, arithmetic: Arithmetic, gpu: Properties) -> float:
    """Give about the least that the kernel could take, in the best of layouts."""
    memory = (
        geometry.elements_moved * arithmetic.element_bytes / (COPY_SHARE * gpu.bytes_per_second)
    )
    busy = geometry.multiply_adds / tensor_core_rate(arithmetic, gpu)
    return START / gpu.cycles_per_second + max(busy, memory)


def _load(traversal: Traversal, tile_run: int, element_bytes: int) -> float:
    """Price the copying of one element into a panel."""
    line = LINE_BYTES // element_bytes
    copied_bytes = traversal.length(element_bytes) * element_bytes
    narrow = NARROW_LINE / min(tile_run, line) if copied_bytes < WIDEST_LOAD_BYTES else 0
    return LOADED_RUN / min(traversal.run, line) + narrow + TWO_BYTE_LOAD * (copied_bytes == 2)


def _run(nest: Nest, tensor: str) -> int:
    """Count the elements that a nest visits side by side."""
    run = 1
    for stride, count in sorted([(x.step * abs(getattr(x.axis, tensor)), x.trips) for x in nest]):
        if stride > run:
            break
        run = max(run, stride * count)
    return run
