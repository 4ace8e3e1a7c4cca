"""Branch and bound on bit sets. A node takes about a microsecond, and is never reduced."""

from collections.abc import Sequence

import numpy as np

from einweave.problems.branching import bit_nodes
from einweave.problems.branching.bit_nodes import BRANCHES, CANDIDATES, DEPTH, RESULT, WORK
from einweave.problems.branching.tree import Explored, Forecast, OpenNode, SearchTree
from einweave.problems.reduction.graph import Flags, Integers, WeightedGraph

MAX_VERTICES = 1024  # A larger graph's nodes would each take too long.
SECONDS_PER_WORK = 1.2e-9  # on a typical core
# A forecast samples so many nodes at each depth: more, where a longer search is in question.
SAMPLED_PER_SECOND, MIN_SAMPLED, MAX_SAMPLED = 50, 6, 128


class BitTree(SearchTree):
    """A node's code is its three sets, and then the weight that it has chosen."""

    name = "bits"
    turn_seconds = 0.004  # which hides the Python around it

    def __init__(self, graph: WeightedGraph) -> None:
        self.graph, self._size = graph, graph.weights.size
        self._words, (order, weights, places) = -(-self._size // 64), _empty(3, self._size)
        self._bits = bit_nodes.BitGraph(
            order, np.zeros((self._size, self._words), np.int64), weights
        )
        bit_nodes.arrange(graph, self._bits, graph.degrees, places)
        self._everything = np.full(self._words, -1)
        self._everything[-1] = (1 << self._size % 64) - 1 or -1
        self.lane_bytes = 8 * self._size * (4 * self._words + 6)

    def root(self) -> OpenNode:
        code = np.zeros(3 * self._words + 1, np.int64)
        code[: self._words] = self._everything
        return OpenNode(self._size, int(self.graph.weights.sum()), code)

    def explore(self, stack: Sequence[OpenNode], weight: int, seconds: float) -> Explored:
        scratch, held = self._scratch(stack, weight), self._nodes(stack, len(stack) + self._size)
        best_set = np.zeros(self._words, np.int64)
        bit_nodes.dive(self._bits, scratch, held, best_set, _work_in(seconds))
        left = []
        if stop := scratch.counters[DEPTH] + 1:
            is_open, bound = held.sets[:stop, BRANCHES].any(axis=1), max(x.bound for x in stack)
            sets, totals = (array[:stop][is_open] for array in held)
            sizes = np.bitwise_count(sets[:, CANDIDATES].view(np.uint64)).sum(axis=1).tolist()
            codes = np.column_stack([sets.reshape(-1, 3 * self._words), totals])
            left = [OpenNode(size, bound, code) for size, code in zip(sizes, codes, strict=True)]
        found = self._unpacked(best_set) if best_set.any() else None
        return Explored(left, found, SECONDS_PER_WORK * int(scratch.counters[WORK]))

    def forecast(self, nodes: Sequence[OpenNode], weight: int, enough: float) -> Forecast:
        sampled = int(min(MIN_SAMPLED + SAMPLED_PER_SECOND * enough, MAX_SAMPLED))
        scratch, room = self._scratch(nodes, weight), max(len(nodes), sampled + 1)
        both = self._nodes(nodes, room), self._nodes([], room)
        bit_nodes.estimate(self._bits, scratch, *both, sampled, _work_in(enough))
        return Forecast(SECONDS_PER_WORK * int(scratch.counters[RESULT]))

    def bound(self, nodes: Sequence[OpenNode], weight: int) -> int:
        scratch, known = self._scratch(nodes, weight), super().bound(nodes, weight)
        bit_nodes.bound(self._bits, scratch, self._nodes(nodes, len(nodes)), known)
        return int(scratch.counters[RESULT])

    def is_code(self, code: Integers) -> bool:
        is_sized = code.size == 3 * self._words + 1
        return is_sized and not (code[:-1].reshape(3, -1) & ~self._everything).any()

    def _nodes(self, given: Sequence[OpenNode], room: int) -> bit_nodes.Nodes:
        held = bit_nodes.Nodes(_empty(room, 3, self._words), _empty(room))
        if given:
            codes = np.array([node.code for node in given])
            held.sets[: len(given)] = codes[:, :-1].reshape(len(given), 3, -1)
            held.totals[: len(given)] = codes[:, -1]
        return held

    def _scratch(self, given: Sequence[OpenNode], weight: int) -> bit_nodes.Scratch:
        size, words = self._size, self._words
        shapes = (size, words), (size,), (size,), (size, 2), (size,), (2, words)
        arrays = [_empty(*shape) for shape in shapes]
        return bit_nodes.Scratch._make([*arrays, np.array([len(given) - 1, weight, 0, 0])])

    def _unpacked(self, words: Integers) -> Flags:
        octets, is_chosen = words.astype("<i8").view(np.uint8), np.empty(self._size, bool)
        is_chosen[self._bits.order] = np.unpackbits(octets, count=self._size, bitorder="little")
        return is_chosen


def _empty(*shape: int) -> Integers:
    return np.empty(shape, np.int64)


def _work_in(seconds: float) -> int:
    return int(min(seconds / SECONDS_PER_WORK, bit_nodes.MAX_WORK))
