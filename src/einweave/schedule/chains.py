"""Finds thin steps that follow one another on one large tensor, so that a kernel can fuse them.

Each *link* of a chain takes the large tensor that the last one made, and a small one. Their axes
are matched through the strides of the tensor between them, and become *wires*: a wire enters with
the first large tensor or a small one, and is summed by some link or leaves with the last tensor.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from einweave.schedule.step import ARENA_SLOT, Axis, Buffer, Geometry, Place, Step, When

MAX_LINKS = 6
MIN_LARGE_ELEMENTS, LARGE_PER_SMALL = 1 << 21, 16


class Wire(NamedTuple):
    """An extent, and its stride in each tensor of a chain, which is zero where it is absent."""

    extent: int
    large: tuple[int, ...]
    small: tuple[int, ...]

    def cut(self, piece: int) -> tuple["Wire", "Wire"]:
        large, small = (tuple([piece * stride for stride in x]) for x in self[1:])
        return self._replace(extent=piece), Wire(self.extent // piece, large, small)


Wires = tuple[Wire, ...]


class Chain(NamedTuple):
    """Links that run as one step. The tensors between them are never stored."""

    links: tuple[Step, ...]
    wires: Wires
    is_unary: bool = False

    @property
    def places(self) -> tuple[Place, ...]:
        return self.links[0].a, self.c, *(link.places[1] for link in self.links)

    @property
    def c(self) -> Place:
        return self.links[-1].c

    @property
    def when(self) -> When:
        return self.links[0].when

    @property
    def work(self) -> int:
        return sum(link.work for link in self.links)

    @property
    def origins(self) -> tuple[Geometry, ...]:
        return tuple(link.origins[0] for link in self.links)


def best_chains(
    items: Sequence[Any], may_join: Callable[[Geometry], bool], saving: Callable[[Chain], float]
) -> Iterator[tuple[Sequence[int], Chain]]:
    """Yield the chains that save most among these steps, each with the positions of its links."""
    for run in _runs(items, may_join):
        positions, links = zip(*run, strict=True)
        for start, chain in _cut_into_chains(links, saving):
            yield positions[start : start + len(chain.links)], chain


def _runs(
    items: Sequence[Any], may_join: Callable[[Geometry], bool]
) -> list[list[tuple[int, Step]]]:
    """Find the longest series of thin steps in which each alone reads what the last one made."""
    thin = [
        (position, link)
        for position, item in enumerate(items)
        if isinstance(item, Step) and (link := _as_link(item)) and may_join(item.geometry)
    ]
    uses = Counter(at.buffer for item in items for at in item.places) if thin else {}
    runs: dict[Buffer, list[tuple[int, Step]]] = {}
    finished: list[list[tuple[int, Step]]] = []
    for position, link in thin:
        run = runs.get(link.a.buffer)
        if not (run and run[-1][1].c == link.a and run[-1][1].when == link.when):
            finished.append(run := [])
        run.append((position, link))
        if link.c.buffer.slot == ARENA_SLOT and uses[link.c.buffer] == 2:
            runs[link.c.buffer] = run
    return [run for run in finished if len(run) > 1]


def _as_link(step: Step) -> Step | None:
    """Return the step with its large operand first, if it is thin."""
    geometry = step.geometry
    if step.is_unary or geometry.multiply_adds < MIN_LARGE_ELEMENTS:
        return None
    small, large = sorted((geometry.a_elements, geometry.b_elements))
    if max(large, geometry.outputs) < max(MIN_LARGE_ELEMENTS, LARGE_PER_SMALL * small):
        return None
    step = step._replace(origins=(geometry,))
    step = step.swapped() if geometry.a_elements < large else step
    # A wire that one tensor sums by itself, or that neither has, would have no place in a tile.
    kept, summed = step.geometry
    is_product = all(x.a and x.b for x in summed)
    return step if is_product and all(x.a or x.b for x in kept) else None


def _cut_into_chains(
    links: Sequence[Step], saving: Callable[[Chain], float]
) -> list[tuple[int, Chain]]:
    """Find the best chains and where each starts, by dynamic programming over where they end."""
    best: list[tuple[float, list[tuple[int, Chain]]]] = [(0.0, [])] * (len(links) + 1)
    for start in range(len(links)):
        saved, chains = best[start]
        best[start + 1] = max(best[start + 1], best[start], key=lambda each: each[0])
        wires: Wires | None = _first_wires(links[start].geometry)
        for stop in range(start + 2, min(start + MAX_LINKS, len(links)) + 1):
            if not (wires := wires and _extended(wires, links[stop - 1].geometry)):
                break
            chain = Chain(tuple(links[start:stop]), wires)
            if (gain := saving(chain)) == -math.inf:  # A longer one will not fit either.
                break
            if saved + gain > best[stop][0]:
                best[stop] = saved + gain, [*chains, (start, chain)]
    return best[-1][1]


def _first_wires(geometry: Geometry) -> Wires:
    return tuple(Wire(x.extent, (x.a, x.c), (x.b,)) for x in geometry.kept + geometry.summed)


def _extended(wires: Wires, geometry: Geometry) -> Wires | None:
    """Extend the wires by a link, unless it cuts up the tensor between them in another way."""
    axes, links = geometry.kept + geometry.summed, len(wires[0].small)
    joined = [(x, Axis(x.extent, 0, 0, 0)) for x in wires if not x.large[-1]]
    joined += ((Wire(x.extent, (0,) * (links + 1), (0,) * links), x) for x in axes if not x.a)
    written = sorted((x for x in wires if x.large[-1]), key=lambda x: -x.large[-1])
    read = sorted((x for x in axes if x.a), key=lambda x: -x.a)
    while written and read:
        wire, axis = written.pop(), read.pop()
        shorter, longer = sorted((wire.extent, axis.extent))
        if wire.large[-1] != axis.a or longer % shorter:
            return None
        if wire.extent > shorter:
            wire, rest = wire.cut(shorter)
            written.append(rest)
        elif axis.extent > shorter:
            read.append(Axis(longer // shorter, *(shorter * stride for stride in axis[1:])))
        joined.append((wire, axis))
    if written or read:
        return None
    return tuple(Wire(x.extent, (*x.large, axis.c), (*x.small, axis.b)) for x, axis in joined)
