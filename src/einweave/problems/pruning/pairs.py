"""Chooses, from their scopes alone, which regions to join and which to pass messages between."""

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from einweave.problems.factors.propagation import holders_of
from einweave.problems.factors.terms import Scope

MAX_PARTNERS = 6  # among the other holders of one variable, which keeps a hub's pairs linear
# A join is preferred by the bits of its result, less this share of those of its two regions.
SHRINKING_BONUS = 0.65
LEAF_BITS = 9  # Tables are added up densely while their sum is this small.

Pair = tuple[int, int]


class Neighbours:
    """Some scopes, and the pairs of them that share a variable."""

    def __init__(self, scopes: Iterable[Iterable[int]], bits: Sequence[float]) -> None:
        self._bits, self._scopes = bits, list(map(frozenset, scopes))
        holders = defaultdict(list)
        for number, scope in enumerate(self._scopes):
            for variable in scope:
                holders[variable].append(number)
        self._lone, self._paired = ({x for x, y in holders.items() if len(y) == n} for n in (1, 2))
        self.pairs = sorted(
            {
                (first, second)
                for own in holders.values()
                for place, first in enumerate(own, 1)
                for second in own[place : place + MAX_PARTNERS]
            }
        )

    def kept(self, pair: Pair) -> Scope:
        """Give the variables of a pair that some other scope has."""
        return tuple(sorted(self._kept(pair)))

    def without(self, pairs: Iterable[Pair]) -> "Neighbours":
        others = copy.copy(self)
        others.pairs = sorted(set(self.pairs).difference(pairs))
        return others

    def to_join(self, max_bits: float, is_dense: bool = False) -> list[Pair]:
        """Match scopes whose join keeps so many bits at most, or if it is dense, has so many."""
        scopes, ranked = self._scopes, []
        own = [self._bits_of(scope - self._lone) for scope in scopes]
        for pair in self.pairs:
            first, second = pair
            if is_dense and self._bits_of(scopes[first] | scopes[second]) > max_bits:
                continue
            if (bits := self._bits_of(self._kept(pair))) <= max_bits:
                ranked.append((bits - SHRINKING_BONUS * (own[first] + own[second]), bits, pair))
        ranked.sort()
        best = {x: rank for rank, _, pair in reversed(ranked) for x in pair}
        # A scope whose best partner is taken had better wait for the result.
        return _matching(x for rank, _, x in ranked if rank <= min(map(best.__getitem__, x)))

    def to_link(self) -> list[list[Pair]]:
        """Give matchings of pairs that connect each variable's holders, by the most that they can.

        A pair is left out if others, which share more, connect it in each of its variables.
        """
        shared = {pair: self._scopes[pair[0]] & self._scopes[pair[1]] for pair in self.pairs}
        groups: dict[tuple[int, int], set[int]] = {}  # by variable and holder
        links = []
        for pair in sorted(shared, key=lambda pair: -len(shared[pair])):
            apart = [x for x in shared[pair] if pair[1] not in groups.get((x, pair[0]), ())]
            links += [pair] * bool(apart)
            for variable in apart:
                few, many = sorted((groups.setdefault((variable, x), {x}) for x in pair), key=len)
                many |= few
                groups.update(((variable, holder), many) for holder in few)
        matchings = []
        while links:
            matchings.append(_matching(links))
            links = list(itertools.filterfalse(set(matchings[-1]).__contains__, links))
        return matchings

    def _kept(self, pair: Pair) -> frozenset[int]:
        first, second = self._scopes[pair[0]], self._scopes[pair[1]]
        return (first | second) - self._lone - (first & second & self._paired)

    def _bits_of(self, variables: Iterable[int]) -> float:
        return math.fsum(map(self._bits.__getitem__, variables))


def leaves(scopes: Sequence[Scope], bits: Sequence[float]) -> list[list[int]]:
    """Group the tables into small, compact parts of the graph."""
    groups = _stars(scopes, bits)
    while pairs := Neighbours((x for _, x in groups), bits).to_join(LEAF_BITS, is_dense=True):
        for first, second in pairs:
            groups[first][0].extend(groups[second][0])
            groups[first][1].update(groups[second][1])
        absorbed = {second for _, second in pairs}
        groups = [group for number, group in enumerate(groups) if number not in absorbed]
    return [tables for tables, _ in groups]


def _stars(scopes: Sequence[Scope], bits: Sequence[float]) -> list[tuple[list[int], set[int]]]:
    """Give each variable the tables that a sweep meets there first, with all their variables.

    Stars then point the same way, and so tile a lattice however its tables were listed.
    """
    holders, groups = holders_of(scopes), [([i], set[int]()) for i, x in enumerate(scopes) if not x]
    is_taken = [False] * len(scopes)
    for variable in _sweep(scopes, holders, reversed(_sweep(scopes, holders, holders))):
        first = len(groups)
        for table in sorted(x for x in holders[variable] if not is_taken[x]):
            is_taken[table], scope = True, {*scopes[table], *groups[-1][1]} if groups else set()
            if len(groups) > first and math.fsum(bits[x] for x in scope) <= LEAF_BITS:
                groups[-1] = [*groups[-1][0], table], scope
            else:
                groups.append(([table], set(scopes[table])))
    return groups


def _sweep(
    scopes: Sequence[Scope], holders: dict[int, set[int]], starts: Iterable[int]
) -> list[int]:
    """List the variables breadth first. The last of a component lies at its edge."""
    order, seen = list[int](), set[int]()
    for start in (x for x in starts if x not in seen):
        seen.add(start)
        for variable in (found := [start]):
            found += (new := {x for table in holders[variable] for x in scopes[table]} - seen)
            seen |= new
        order += found
    return order


def _matching(pairs: Iterable[Pair]) -> list[Pair]:
    matched, taken = [], set[int]()
    for pair in pairs:
        if taken.isdisjoint(pair):
            matched.append(pair)
            taken.update(pair)
    return matched
