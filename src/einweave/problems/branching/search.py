"""Branch and bound for a heaviest independent set, on all cores and with one result for a seed.

A fixed number of *lanes* search in rounds of counted work. Between rounds they share the best set,
and an idle lane takes a branch from another. So nothing depends on the threads, or on any clock.
"""

import bisect
import math

import numpy as np

from einweave._support.threads import parallel_map
from einweave.problems.branching import nodes
from einweave.problems.branching.incumbent import annealed_set, clique_bound
from einweave.problems.branching.nodes import BEST, BRANCHES, CANDIDATES, DEPTH, WORK
from einweave.problems.reduction.graph import Flags, Integers, WeightedGraph

SECONDS_PER_WORK = 1e-9  # on a typical core
LANES, ROUND_SECONDS = 32, 0.004  # of each lane, which hides the Python between rounds
SAMPLED_NODES = 48  # at each depth, to estimate the size of the tree


class BranchAndBound:
    """Times are counted work, in the seconds that one typical core would take."""

    def __init__(self, graph: WeightedGraph, seed: int, limit_bytes: float) -> None:
        self._whole, self._rng = graph, np.random.default_rng(seed)
        self._order, self._adjacent = _densest_last(graph)
        self._graph = nodes.BitGraph(_packed(self._adjacent), graph.weights[self._order])
        size, words = self._graph.adjacent.shape
        self._max_lanes = int(max(1, min(LANES, limit_bytes / (8 * size * (4 * words + 6)))))
        self._lanes, self._scratch = [self._new_lane()], self._new_lane().scratch
        self.weight, self._best_set = 0, np.zeros(words, np.int64)
        self._bound = 0
        self.improve(0)
        root = self._lanes[0]
        root.nodes[0, CANDIDATES], root.scratch.counters[DEPTH] = _packed(np.ones(size, bool)), 0
        nodes.expand(self._graph, self._scratch, root.nodes[:1], np.array([self.weight]))

    @property
    def is_done(self) -> bool:
        return not any(map(_is_busy, self._lanes))

    @property
    def seconds(self) -> float:
        """The time that it has searched."""
        return SECONDS_PER_WORK * sum(int(lane.scratch.counters[WORK]) for lane in self._lanes)

    @property
    def best_set(self) -> Flags:
        is_chosen = np.empty(self._order.size, bool)
        is_chosen[self._order] = _unpacked(self._best_set, self._order.size)
        return is_chosen

    def improve(self, seconds: float) -> bool:
        """Anneal for about so long, and say whether that found a heavier set."""
        found = annealed_set(self._whole, seconds, int(self._rng.integers(1 << 62)))
        before = self.weight
        self.offer(found)
        return self.weight > before

    def offer(self, is_chosen: Flags) -> None:
        """Keep an independent set if it is the heaviest so far."""
        self._offer(int(self._whole.weights @ is_chosen), _packed(is_chosen[self._order]))

    def run_round(self, is_alone: bool = False) -> None:
        if not is_alone:
            self._share_branches()
        busy, work = list(filter(_is_busy, self._lanes)), int(ROUND_SECONDS / SECONDS_PER_WORK)
        for lane in busy:
            lane.scratch.counters[BEST] = self.weight
        try:
            parallel_map(lambda lane: nodes.dive(self._graph, lane, work), busy)
        finally:  # After Ctrl-C, the bound must not pass over a lane's best.
            for lane in busy:
                self._offer(int(lane.scratch.counters[BEST]), lane.best_set.copy())

    def seconds_left(self, enough: float) -> float:
        """Estimate the rest of the search from a sample of each depth, or stop beyond `enough`."""
        sampled, totals = self._open_nodes()
        size, counters = self._order.size, self._scratch.counters
        represented, seconds = 1.0, 0.0  # the nodes that each one of the sample stands for
        while seconds <= enough:
            branches = _unpacked(sampled[:, BRANCHES], size)
            parents, vertices = np.nonzero(branches)
            if not (count := parents.size):
                break
            picks = self._rng.permutation(count)[:SAMPLED_NODES]
            parents, vertices = parents[picks], vertices[picks]
            taken_before = branches[parents] & (np.arange(size) >= vertices[:, None])
            sampled, totals = sampled[parents], totals[parents] + self._graph.weights[vertices]
            sampled[:, CANDIDATES] &= ~_packed(taken_before | self._adjacent[vertices])
            before, represented = int(counters[WORK]), represented * count / picks.size
            nodes.expand(self._graph, self._scratch, sampled, self.weight - totals)
            seconds += represented * SECONDS_PER_WORK * (int(counters[WORK]) - before)
        return seconds

    def bound(self) -> int:
        """Find a weight that no set exceeds: one at which no open node would have a branch."""
        waiting, totals = self._open_nodes()

        def is_bound(weight: int) -> bool:
            nodes.expand(self._graph, self._scratch, waiting, weight - totals)
            return not waiting[:, BRANCHES].any() and bool((totals <= weight).all())

        weights = range(self.weight, max(self.weight, self._bound or clique_bound(self._whole)))
        self._bound = weights.start + bisect.bisect_left(weights, True, key=is_bound)
        return self._bound

    def _offer(self, weight: int, chosen: Integers) -> None:
        if weight > self.weight:
            self._best_set, self.weight = chosen, weight

    def _open_nodes(self) -> tuple[Integers, Integers]:
        """Copy the nodes that have branches left, with the weight that each has chosen."""
        stops = [lane.scratch.counters[DEPTH] + 1 for lane in self._lanes]
        found = np.concatenate([x.nodes[:n] for x, n in zip(self._lanes, stops, strict=True)])
        totals = np.concatenate([x.totals[:n] for x, n in zip(self._lanes, stops, strict=True)])
        is_open = found[:, BRANCHES].any(axis=1)
        return found[is_open], totals[is_open]

    def _share_branches(self) -> None:
        """Give each idle lane the next branch of whichever open node has the most candidates."""
        self._lanes += (self._new_lane() for _ in range(self._max_lanes - len(self._lanes)))
        idle = [lane for lane in self._lanes if not _is_busy(lane)]
        offers = [_largest_open(lane) for lane in self._lanes] if idle else []
        for thief in idle:
            if not max(offers)[0]:
                return
            number = offers.index(max(offers))
            lane, (_, depth) = self._lanes[number], offers[number]
            vertex = np.flatnonzero(_unpacked(lane.nodes[depth, BRANCHES], self._order.size))[-1]
            branch = _packed(np.arange(self._order.size) == vertex)
            thief.nodes[0], thief.totals[0] = lane.nodes[depth], lane.totals[depth]
            thief.nodes[0, BRANCHES], thief.scratch.counters[DEPTH] = branch, 0
            lane.nodes[depth, [CANDIDATES, BRANCHES]] &= ~branch
            offers[number] = _largest_open(lane)

    def _new_lane(self) -> nodes.Lane:
        size, words = self._graph.adjacent.shape
        shapes = (size, words), size, size, (size, 2), size, (2, words), 3
        scratch = nodes.Scratch(*(np.zeros(shape, np.int64) for shape in shapes))
        scratch.counters[DEPTH] = -1
        stack = (np.zeros(shape, np.int64) for shape in ((size + 1, 3, words), size + 1, words))
        return nodes.Lane(next(stack), next(stack), next(stack), scratch)


def _is_busy(lane: nodes.Lane) -> bool:
    return bool(lane.scratch.counters[DEPTH] >= 0)


def _largest_open(lane: nodes.Lane) -> tuple[int, int]:
    """Give the candidates and the depth of a lane's first node that has a branch, or zeros."""
    depths = np.flatnonzero(lane.nodes[: lane.scratch.counters[DEPTH] + 1, BRANCHES].any(axis=1))
    if not depths.size:
        return 0, 0
    return int(np.bitwise_count(lane.nodes[depths[0], CANDIDATES].view(np.uint64)).sum()), depths[0]


def _densest_last(graph: WeightedGraph) -> tuple[Integers, Flags]:
    """Order the vertices by removing the one with the most neighbours, and give their matrix.

    Cliques then cover the sparse part, and the branches fall on vertices that rule out the most.
    """
    size = graph.weights.size
    adjacent, order = np.zeros((size, size), bool), np.empty(size, np.int64)
    adjacent[graph.sources, graph.neighbours] = True
    degrees = np.diff(graph.starts).astype(float)
    for place in reversed(range(size)):
        order[place] = vertex = degrees.argmax()
        degrees -= adjacent[vertex]
        degrees[vertex] = -math.inf
    return order, adjacent[np.ix_(order, order)]


def _packed(flags: Flags) -> Integers:
    padded = np.zeros((*flags.shape[:-1], -(-flags.shape[-1] // 64) * 64), bool)
    padded[..., : flags.shape[-1]] = flags
    return np.packbits(padded, axis=-1, bitorder="little").view("<i8")


def _unpacked(words: Integers, size: int) -> Flags:
    octets = np.ascontiguousarray(words, "<i8").view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=size, bitorder="little").view(bool)
