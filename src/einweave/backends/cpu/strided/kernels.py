"""The CPU's strided kernels. Each is compiled once for an arithmetic, and serves every shape."""

import itertools

from llvmlite import ir

from einweave.backends.cpu.codegen.access import LaneLayout, loader
from einweave.backends.cpu.codegen.emitter import I32, I64, Emitter, Int, Pointer
from einweave.backends.cpu.codegen.loading import kernel_cache
from einweave.backends.cpu.codegen.vectors import Vector, Vectors, adds_by_multiplying
from einweave.backends.cpu.strided.blocks import PITCH, Block, StridedFrame
from einweave.backends.cpu.target import Simd

MAX_TILE_ROWS = 8  # Each takes an integer register for its address.
UNROLL = 4  # So many vectors share a branch on their spacing, unless arithmetic takes the time.


def tile_of(simd: Simd) -> tuple[int, int]:
    """Give the rows, and the vectors in each, whose totals fit in registers with their factors."""
    if simd.scalar_ops.multiply_add.is_costly:
        return 2, 1
    room = simd.registers - 1 - adds_by_multiplying(simd.target, simd.scalar_ops)
    width = 2 if room >= 14 else 1
    return max(1, min(MAX_TILE_ROWS, room // width - 1) // 2) * 2, width


@kernel_cache(256)
def in_tiles(simd: Simd) -> Emitter:
    """Multiply matrices, as in Matthews' TBLIS. The groups are columns, rows, batch and terms.

    A block of b is packed into panels of a few vectors. Elements of a are read where they lie.
    """
    frame = StridedFrame(simd.target, simd.scalar_ops, groups=4)
    emitter, vectors, lanes = frame.emitter, frame.vectors, simd.lanes
    (height, width), parts = tile_of(simd), simd.scalar_ops.width
    panel = width * lanes
    spacings = frame.new_spacings()  # of the vectors in c
    tile = emitter.array(height * panel, vectors.scalar, parts)

    def multiply(rows: list[Pointer], packed: Pointer, terms: Block) -> None:
        totals = [[vectors.new_total() for _ in range(width)] for _ in rows]
        with emitter.loop(0, terms.length) as k:
            ys = [_load_packed(vectors, packed + (k * panel + j * lanes)) for j in range(width)]
            for row, line in zip(rows, totals, strict=True):
                x = loader(vectors, LaneLayout.SPLAT, terms.a)(row + terms.a[k])
                for total, y in zip(line, ys, strict=True):
                    vectors.multiply_add(total, x, y)
                    if 2 * len(rows) * width * parts > simd.target.registers:
                        vectors.settle(total)
        for i, total in enumerate(itertools.chain(*totals)):
            _store_packed(vectors, tile + i * lanes, vectors.read(total))

    with frame.each_block([panel, height, 1]) as (columns, rows, batch, terms):
        a, b, c = frame.a + batch.a[0], frame.b + batch.b[0], frame.c + batch.c[0]
        with emitter.loop(0, columns.length.over(panel) * panel, lanes) as j:
            at = j.at_most(columns.length)  # A vector beyond the end repeats the last column.
            (spacings + j // lanes).store(frame.spacing(columns.c + at).value)
            spacing = frame.spacing(columns.b + at)
            packed = frame.scratch + (j // panel * panel * terms.length + j % panel)
            with emitter.loop(0, terms.length) as k:
                vector = frame.load(b + terms.b[k], columns.b + at, spacing)
                _store_packed(vectors, packed + k * panel, vector)
        with emitter.loop(0, rows.length, height) as i:
            count = (rows.length - i).at_most(height)
            starts = [a + rows.a[i + n] for n in range(height)]
            with emitter.loop(0, columns.length, panel) as j:
                with emitter.builder.if_else(count.compare(">", height // 2)) as branches:
                    for branch, own in zip(branches, (starts, starts[: height // 2]), strict=True):
                        with branch:
                            multiply(own, frame.scratch + j * terms.length, terms)
                with emitter.loop(j, (j + panel).at_most(columns.length), lanes) as column:
                    spacing, made = spacings[column // lanes], tile + (column - j)
                    with emitter.loop(0, count) as n:
                        total = vectors.new_total()
                        vectors.write(total, _load_packed(vectors, made + n * panel))
                        frame.store(c + rows.c[i + n], columns.c + column, spacing, total, terms)
    return emitter


@kernel_cache(256)
def across_outputs(simd: Simd) -> Emitter:
    """Run any step, an output in each lane. The groups are inner outputs, outer ones and terms."""
    frame = StridedFrame(simd.target, simd.scalar_ops, groups=3)
    emitter, vectors, lanes = frame.emitter, frame.vectors, simd.lanes
    spacings = [frame.new_spacings() for _ in "abc"]
    parts, is_costly = simd.scalar_ops.width, simd.scalar_ops.multiply_add.is_costly
    tile, unroll = (
        emitter.array(PITCH, vectors.scalar, parts),
        1 if is_costly else UNROLL // parts or 1,
    )

    def add_terms(row: Int, i: Int, total: Vector, ks: list[Int]) -> None:
        a, b = frame.a + outer.a[row], frame.b + outer.b[row]
        xs = frame.load_all([(a + terms.a[k], inner.a + i) for k in ks], spacings[0][i // lanes])
        ys = frame.load_all([(b + terms.b[k], inner.b + i) for k in ks], spacings[1][i // lanes])
        for x, y in zip(xs, ys, strict=True):
            vectors.multiply_add(total, x, y)

    def total_before(k: Int, i: Int) -> Vector:
        total = vectors.new_total()
        with emitter.builder.if_then(k.compare(">", 0)):
            vectors.write(total, _load_packed(vectors, tile + i))
        return total

    with frame.each_block([lanes, 1]) as (inner, outer, terms):
        frame.find_spacings(inner, spacings)
        unrolled = terms.length // unroll * unroll
        with emitter.loop(0, outer.length) as row:
            # A few terms at a time, so that memory is read along the outputs.
            with emitter.loop(0, unrolled, unroll) as k, emitter.loop(0, inner.length, lanes) as i:
                add_terms(row, i, total := total_before(k, i), [k + n for n in range(unroll)])
                _store_packed(vectors, tile + i, vectors.read(total))
            with emitter.loop(0, inner.length, lanes) as i:
                total = total_before(unrolled, i)
                with emitter.loop(unrolled, terms.length) as k:
                    add_terms(row, i, total, [k])
                c = frame.c + outer.c[row]
                frame.store(c, inner.c + i, spacings[2][i // lanes], total, terms)
    return emitter


@kernel_cache(256)
def along_terms(simd: Simd) -> Emitter:
    """Run any step, with a term in each lane. The groups are the kept axes and the terms."""
    frame = StridedFrame(simd.target, simd.scalar_ops, groups=2)
    emitter, vectors, lanes = frame.emitter, frame.vectors, simd.lanes
    spacings = [frame.new_spacings() for _ in "ab"]
    with frame.each_block([1]) as (kept, terms):
        frame.find_spacings(terms, spacings)
        with emitter.loop(0, kept.length) as i:
            total, a, b = vectors.new_total(), frame.a + kept.a[i], frame.b + kept.b[i]
            with emitter.loop(0, terms.length, lanes) as k:
                x = frame.load(a, terms.a + k, spacings[0][k // lanes])
                y = frame.load(b, terms.b + k, spacings[1][k // lanes])
                before = vectors.read(total)
                vectors.multiply_add(total, x, y)
                with emitter.builder.if_then((terms.length - k).compare("<", lanes), likely=False):
                    _keep_from(vectors, total, before, terms.length - k)
            _store_folded(frame, total, frame.c + kept.c[i], terms)
    return emitter


def _keep_from(vectors: Vectors, total: Vector, before: Vector, lane: Int) -> None:
    """Undo the last term in the lanes from this one on."""
    builder, numbers = vectors.builder, ir.VectorType(I64, vectors.lanes)([*range(vectors.lanes)])
    is_term = builder.icmp_signed("<", numbers, vectors.splat(lane.value))
    pairs = zip(vectors.read(total), before, strict=True)
    vectors.write(total, [builder.select(is_term, *pair) for pair in pairs])


def _store_folded(frame: StridedFrame, total: Vector, at: Pointer, terms: Block) -> None:
    """Add up a total's lanes, and what earlier blocks left at this element."""
    vectors, builder = frame.vectors, frame.emitter.builder
    for bit in range(vectors.lanes.bit_length() - 1):
        partners = [lane ^ 1 << bit for lane in range(vectors.lanes)]
        vectors.add(total, [vectors.shuffle(x, partners) for x in vectors.read(total)])
    with builder.if_then(terms.start.compare(">", 0)):
        vectors.add(total, loader(vectors, LaneLayout.SPLAT, terms.c)(at))
    for part, register in enumerate(vectors.read(total)):
        (at.scalars() + part).store(builder.extract_element(register, I32(0)))


def _load_packed(vectors: Vectors, at: Pointer) -> Vector:
    """Load a vector of our own, whose registers lie end to end."""
    parts = range(vectors.scalar_ops.width)
    return [(at.scalars() + part * vectors.lanes).load(vectors.register) for part in parts]


def _store_packed(vectors: Vectors, at: Pointer, vector: Vector) -> None:
    for part, register in enumerate(vector):
        (at.scalars() + part * vectors.lanes).store(register)
