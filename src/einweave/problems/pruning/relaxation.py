"""Bounds the best score by letting each region choose its own row, and drops hopeless rows.

A *message* moves score from one region to another, as a function of the variables that they share.
That changes no assignment's total, so the sum of the regions' best rows is always a bound.
Messages make neighbours' distributions agree at a falling temperature, which minimises a smoothed
bound (Johnson, Malioutov and Willsky, 2007). A row's *regret* is how far choosing it lowers the
bound.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from einweave._support import host
from einweave._support.compiled import kernel, subroutine
from einweave._support.threads import parallel_map
from einweave.problems.pruning.pairs import Pair
from einweave.problems.pruning.regions import Numbers, Region, shared_states
from einweave.problems.reduction.graph import Integers
from einweave.search.cost import Floats

# These keep weights and messages within the range of floats. Any message gives a true bound.
MIN_EXPONENT, MIN_SUM, MAX_FACTOR = -150.0, 1e-200, 1e30
MIN_SHARED_ENTRIES = 1 << 17  # Fewer are not worth sharing among threads.


class _Links(NamedTuple):
    """Pairs of regions. Each has two ends, and each end an entry for each row of its region."""

    regions: Integers  # by end
    starts: Integers  # of each region's rows
    first_entries: Integers  # by end
    entries: Numbers  # the number of the row's state of the shared variables
    first_states: Integers  # by link


class Relaxation:
    """`matchings` have the links. Those of one matching touch no region twice."""

    def __init__(self, regions: Sequence[Region], matchings: Sequence[Sequence[Pair]]) -> None:
        self._regions, self._bounds = regions, _starts(list(map(len, matchings)))
        pairs = [pair for matching in matchings for pair in matching]
        shared = parallel_map(lambda x: shared_states(regions[x[0]], regions[x[1]]), pairs)
        self._link(
            np.array(pairs, np.int64).reshape(-1),
            np.array([region.scores.size for region in regions]),
            np.concatenate([end for *ends, _ in shared for end in ends], dtype=np.int32),
            _starts([count for *_, count in shared]),
        )
        self._shifted = np.concatenate([region.shifted for region in regions])
        self._rows = np.concatenate([np.arange(region.scores.size) for region in regions])
        self._sums = np.empty((2, self._links.first_states[-1]))

    @property
    def entries(self) -> int:
        """What one pass over the links reads."""
        return self._links.entries.size + self._sums.size

    @property
    def bound(self) -> float:
        return math.fsum(self._tops())

    def regions(self) -> list[Region]:
        cuts = itertools.starmap(slice, itertools.pairwise(self._links.starts.tolist()))
        return [
            region.only(self._rows[cut], self._shifted[cut].copy())
            for region, cut in zip(self._regions, cuts, strict=True)
        ]

    def pass_messages(self, temperature: float, sweeps: int) -> None:
        links, sums = self._links, self._sums
        weights = np.exp(np.maximum(self._own_regrets() / -temperature, MIN_EXPONENT))
        factors, threads = np.ones(sums.shape[1]), host.thread_count()
        stages = [[(0, int(self._bounds[-1]))]]
        if threads > 1 and links.entries.size >= MIN_SHARED_ENTRIES:
            stages = [self._shares(*x, threads) for x in itertools.pairwise(self._bounds)]
        for shares in stages * sweeps:
            parallel_map(lambda share: _balance(links, weights, sums, factors, *share), shares)
        self._shifted = self._shifted.copy()  # A copy of this relaxation may share it.
        _shift(links, temperature * np.log(factors), self._shifted)

    def regrets(self) -> Floats:
        """Give each row's own regret, plus the least that it forces on each linked region."""
        own = self._own_regrets()
        self._sums.fill(math.inf)
        _add_forced(self._links, own, self._sums, regrets := own.copy())
        return regrets

    def prune(self, cutoff: float) -> bool:
        """Drop rows that no assignment of this score has, and say if each region has some left."""
        links, regrets = self._links, self.regrets()
        is_kept = (regrets <= self.bound - cutoff) & (regrets < math.inf)
        sizes = np.add.reduceat(is_kept, links.starts[:-1], dtype=np.int64)
        if sizes.all() and not is_kept.all():
            by_region = np.split(is_kept, links.starts[1:-1])
            entries = links.entries[np.concatenate([by_region[x] for x in links.regions])]
            self._link(links.regions, sizes, entries, links.first_states)
            self._shifted, self._rows = self._shifted[is_kept], self._rows[is_kept]
        return bool(sizes.all())

    def _link(self, ends: Integers, sizes: Integers, entries: Numbers, states: Integers) -> None:
        self._links = _Links(ends, _starts(sizes), _starts(sizes[ends]), entries, states)

    def _tops(self) -> Floats:
        return np.maximum.reduceat(self._shifted, self._links.starts[:-1])

    def _own_regrets(self) -> Floats:
        return self._tops().repeat(np.diff(self._links.starts)) - self._shifted

    def _shares(self, start: int, stop: int, threads: int) -> list[tuple[int, int]]:
        """Cut a stretch of links into parts with about as many entries each."""
        firsts = self._links.first_entries[2 * start : 2 * stop + 1 : 2]
        cuts = start + firsts.searchsorted(np.linspace(firsts[0], firsts[-1], threads + 1))
        return list(itertools.pairwise(np.unique(cuts).tolist()))


def _starts(sizes: Sequence[int] | Integers) -> Integers:
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


@subroutine
def _end(links: _Links, end: int, by_row: Floats) -> tuple[Numbers, Floats]:
    """Give an end's entries, and its region's part of an array."""
    region = links.regions[end]
    entries = links.entries[links.first_entries[end] : links.first_entries[end + 1]]
    return entries, by_row[links.starts[region] : links.starts[region + 1]]


@kernel
def _balance(
    links: _Links, weights: Floats, sums: Floats, factors: Floats, start: int, stop: int
) -> None:
    """Scale the weights at each link's ends towards one sum for each state. Note the factors."""
    for link in range(start, stop):
        first, last = links.first_states[link], links.first_states[link + 1]
        for side in range(2):
            own, (entries, rows) = sums[side][first:last], _end(links, 2 * link + side, weights)
            for state in range(len(own)):
                own[state] = MIN_SUM
            for row in range(len(rows)):
                own[np.uint32(entries[row])] += rows[row]
        for state in range(first, last):
            # The root would make them equal. Going half as far again converges sooner.
            root = math.sqrt(sums[1, state] / sums[0, state])
            total = min(max(factors[state] * root * math.sqrt(root), 1 / MAX_FACTOR), MAX_FACTOR)
            sums[0, state], sums[1, state] = total / factors[state], factors[state] / total
            factors[state] = total
        for side in range(2):
            own, (entries, rows) = sums[side][first:last], _end(links, 2 * link + side, weights)
            for row in range(len(rows)):
                rows[row] *= own[np.uint32(entries[row])]


@kernel
def _shift(links: _Links, messages: Floats, shifted: Floats) -> None:
    for end in range(len(links.regions)):
        own, (entries, rows) = messages[links.first_states[end >> 1] :], _end(links, end, shifted)
        for row in range(len(rows)):
            rows[row] += (1 - 2 * (end & 1)) * own[entries[row]]


@kernel
def _add_forced(links: _Links, own: Floats, least: Floats, regrets: Floats) -> None:
    for end in range(len(links.regions)):
        by_state = least[end & 1][links.first_states[end >> 1] :]
        entries, rows = _end(links, end, own)
        for row in range(len(rows)):
            by_state[entries[row]] = min(by_state[entries[row]], rows[row])
    for end in range(len(links.regions)):
        by_state = least[1 - (end & 1)][links.first_states[end >> 1] :]
        entries, rows = _end(links, end, regrets)
        for row in range(len(rows)):
            rows[row] += by_state[entries[row]]
