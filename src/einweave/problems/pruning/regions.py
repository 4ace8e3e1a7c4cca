"""Sparse tables, which list the assignments that they have left, and the step that joins two."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from einweave._support.compiled import kernel
from einweave.problems.factors.terms import FORBIDDEN, Factor, Scope
from einweave.problems.reduction.graph import Flags, Integers
from einweave.search.cost import Floats

States: TypeAlias = NDArray[np.uint8]  # a row for each assignment
Numbers: TypeAlias = NDArray[np.int32]

MAX_STATES = 256
MULTIPLIER = 0x61C8864680B583EB  # 2^64 over the golden ratio's square, which spreads keys well
USUAL_TIES = 2  # for each row of a result
NONE = -1


class Leaf(NamedTuple):
    """Some of the graph's tables, added up."""

    tables: Sequence[int]
    scope: Scope
    states: States


class Join(NamedTuple):
    """The pairs of two regions' rows that give each row of their result its score."""

    origins: tuple["Join | Leaf", "Join | Leaf"]
    pairs: Numbers  # a row for each origin, and then one for the result


class Region(NamedTuple):
    scope: Scope
    states: States
    scores: Floats  # the best that the variables which are summed out can give
    shifted: Floats  # the same with the messages, which cancel over all the regions
    numbers: Numbers  # by which the origin knows the rows
    origin: Join | Leaf
    ties: int = 0  # the pairs that the origin holds, with those before it

    @staticmethod
    def of(extents: Sequence[int], factors: Sequence[Factor], tables: Sequence[int]) -> "Region":
        scope = tuple(sorted({x for table in tables for x in factors[table].scope}))
        total = np.zeros([extents[x] for x in scope])
        for own, scores in (factors[table] for table in tables):
            axes = sorted(range(len(own)), key=own.__getitem__)
            total += scores.transpose(axes).reshape([extents[x] if x in own else 1 for x in scope])
        is_allowed = total != FORBIDDEN
        states, scores = np.argwhere(is_allowed).astype(np.uint8), total[is_allowed]
        numbers = np.arange(scores.size, dtype=np.int32)
        return Region(scope, states, scores, scores, numbers, Leaf(tables, scope, states))

    def columns(self, variables: Sequence[int]) -> States:
        return self.states.take([*map(self.scope.index, variables)], axis=1)

    def only(self, rows: Integers, shifted: Floats) -> "Region":
        states = self.states.take(rows, axis=0)
        scores, numbers = self.scores[rows], self.numbers[rows]
        return self._replace(states=states, scores=scores, shifted=shifted, numbers=numbers)


def shared_states(first: Region, second: Region) -> tuple[Numbers, Numbers, int]:
    """Number the states of the variables that two regions share, for each row, and count them."""
    shared = [x for x in first.scope if x in second.scope]
    numbers, count = _numbered(np.concatenate([first.columns(shared), second.columns(shared)]))
    return numbers[: first.scores.size], numbers[first.scores.size :], count


class _Pairs(NamedTuple):
    """Each row of a first region has a stretch of a second's rows for its partners."""

    starts: Integers
    stops: Integers
    majors: Numbers  # by row of the first: the number of its state of the variables that are kept
    minors: Numbers  # by row of the second, for those that only it has
    first_scores: Floats
    second_scores: Floats


class Partners:
    """The pairs of two regions' rows that agree, and together lose at most `gap` to the best."""

    def __init__(self, first: Region, second: Region, kept: Scope, gap: float) -> None:
        self._scopes = [[x for x in kept if (x in first.scope) == y] for y in (True, False)]
        majors, major_count = _numbered(first.columns(self._scopes[0]))
        minors, self._minor_count = _numbered(second.columns(self._scopes[1]))
        wanted, offered, count = shared_states(first, second)
        left, right = majors.argsort(kind="stable"), np.lexsort((-second.shifted, offered))
        bounds = offered[right].searchsorted(np.arange(count + 1))
        starts, stops = bounds[wanted[left]], bounds[wanted[left] + 1]
        least = first.shifted.max() + second.shifted.max() - gap - first.shifted[left]
        _cut_short(second.shifted[right], least, starts, stops)
        scores = first.scores[left], second.scores[right]
        self._pairs = _Pairs(starts, stops, majors[left], minors[right], *scores)
        self._regions, self._orders = (first, second), (left, right)
        self.pairs = int((stops - starts).sum())
        self.max_rows = min(self.pairs, major_count * self._minor_count)

    def joined(self, is_one: bool, max_ties: float, margin: float = 0.0) -> Region | None:
        """Keep one best pair or all for each state of the kept variables, unless too many tie.

        Scores within the margin count as ties.
        """
        (first, second), (left, right) = self._regions, self._orders
        room = min(self.max_rows * (1 if is_one else USUAL_TIES), self.pairs)
        scores, ties, counts = (
            np.empty(self.max_rows),
            np.empty((3, 0), np.int32),
            np.array([0, room]),
        )
        while counts[1] > ties.shape[1]:  # A second time, it knows the room that the ties need.
            if counts[1] > max(room, max_ties):
                return None
            ties = np.empty((3, counts[1]), np.int32)
            results = np.full(self._minor_count, NONE)
            _join(self._pairs, int(is_one), margin, results, scores, ties, counts)
        left, right, results = left[ties[0, : counts[1]]], right[ties[1, : counts[1]]], ties[2]
        pairs = np.stack([first.numbers[left], second.numbers[right], results[: counts[1]]])
        chosen = np.empty(counts[0], np.int64)
        chosen[pairs[2]] = np.arange(counts[1])
        left, right, (own, rest) = left[chosen], right[chosen], self._scopes
        scores, shifted = scores[: counts[0]].copy(), first.shifted[left] + second.shifted[right]
        if margin:  # The chosen pair may fall short of the best.
            shifted += scores - (first.scores[left] + second.scores[right])
        return Region(
            (*own, *rest),
            np.hstack([first.columns(own).take(left, 0), second.columns(rest).take(right, 0)]),
            scores,
            shifted,
            np.arange(counts[0], dtype=np.int32),
            Join((first.origin, second.origin), pairs),
            first.ties + second.ties + int(counts[1]),
        )


def optimal_rows(region: Region, is_one: bool, margin: float = 0.0) -> Iterator[Leaf]:
    """Yield each leaf with only the rows that are in a region's best assignments, or in one."""
    stop, is_best = 1 if is_one else None, region.scores >= region.scores.max() - margin
    waiting = [(region.origin, region.numbers[is_best][:stop])]
    while waiting:
        origin, numbers = waiting.pop()
        if isinstance(origin, Leaf):
            yield origin._replace(states=origin.states[np.unique(numbers)])
        else:
            is_used: Flags = np.isin(origin.pairs[2], numbers, kind="table")
            waiting += zip(origin.origins, origin.pairs[:2, is_used][:, :stop], strict=True)


def _numbered(rows: States) -> tuple[Numbers, int]:
    """Give equal rows one number, from zero up, and count the numbers."""
    size, width = rows.shape
    if width % 8:
        rows, given = np.zeros((size, width // 8 * 8 + 8), np.uint8), rows
        rows[:, :width] = given
    numbers, slots = np.empty(size, np.int32), np.full(2 << size.bit_length(), NONE, np.int32)
    _number(rows.view(np.int64), slots, numbers)
    return numbers, int(numbers.max(initial=NONE)) + 1


@kernel
def _number(rows: Integers, slots: Numbers, numbers: Numbers) -> None:
    """Look each row up in a hash table of the earlier ones."""
    count, mask = 0, len(slots) - 1
    for row in range(len(rows)):
        digest = 0
        for i in range(rows.shape[1]):
            digest = (digest ^ rows[row, i]) * MULTIPLIER
            digest ^= digest >> 32
        slot = (digest * MULTIPLIER >> 32) & mask
        while slots[slot] != NONE:
            difference = 0
            for i in range(rows.shape[1]):
                difference |= rows[row, i] ^ rows[slots[slot], i]
            if not difference:
                break
            slot = (slot + 1) & mask
        if slots[slot] == NONE:
            slots[slot], numbers[row] = row, count
            count += 1
        else:
            numbers[row] = numbers[slots[slot]]


@kernel
def _cut_short(falling: Floats, least: Floats, starts: Integers, stops: Integers) -> None:
    """End each stretch of falling values where they pass below its least, by bisection."""
    for i in range(len(starts)):
        low, high = starts[i], stops[i]
        while low < high:
            middle = (low + high) >> 1
            if falling[middle] >= least[i]:
                low = middle + 1
            else:
                high = middle
        stops[i] = low


@kernel
def _join(
    pairs: _Pairs,
    is_one: int,
    margin: float,
    results: Integers,
    scores: Floats,
    ties: Numbers,
    counts: Integers,
) -> None:
    """Find the best score of each major and minor state, and then the pairs that have it.

    Rows with one major state lie together, and `results` has their result for each minor one.
    """
    starts, stops, majors, minors, first_scores, second_scores = pairs
    made = tied = start = 0
    while start < len(majors):
        stop, earlier = start, made
        while stop < len(majors) and majors[stop] == majors[start]:
            for right in range(starts[stop], stops[stop]):
                score, result = first_scores[stop] + second_scores[right], results[minors[right]]
                if result < earlier:
                    results[minors[right]], scores[made] = made, score
                    made += 1
                else:
                    scores[result] = max(scores[result], score)
            stop += 1
        for left in range(start, stop):
            for right in range(starts[left], stops[left]):
                score, result = first_scores[left] + second_scores[right], results[minors[right]]
                if result != NONE and score >= scores[result] - margin:
                    if tied < ties.shape[1]:
                        ties[0, tied], ties[1, tied], ties[2, tied] = left, right, result
                    tied += 1
                    results[minors[right]] = NONE if is_one else result
        start = stop
    counts[0], counts[1] = made, tied
