"""The loops over slices, and the predicates that decide which steps run in each slice.

One schedule serves every slice. A step whose shape depends on a ragged last block is there in each
variant, and so are the steps that add up the slices' partial sums. Each names its predicates.

The slices are grouped in *chunks*: some rounds of one loop, with all of the loops inside it. A sum
that is longer than a chunk is *cut*, and a schedule then adds up only each chunk's share of it.
"""

import itertools
import math
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from einweave.network import Label
from einweave.schedule.step import When
from einweave.search import SlicedTree
from einweave.search.slicing import CALL_LEVEL, FIRST_LOOP_LEVEL, MAX_RAGGED_LABELS, block_count

# Parts are added in turn, at most this many to a total, and those totals likewise in the next tier.
# Rounding errors then grow as in one kernel's sum, however many slices there are.
TIER = 4096
# The predicates of a part: it is its total's first; an odd number are to follow; none are.
FIRST, ODD, LAST = (1 << MAX_RAGGED_LABELS + bit for bit in range(3))


def tiers_for(parts: int) -> int:
    return next(n for n in itertools.count() if parts <= TIER**n)


class Slice(NamedTuple):
    number: int
    level: int  # of the outermost loop that has moved on
    predicates: int
    blocks: dict[Label, slice]


class _LabelLoop(NamedTuple):
    label: Label
    block: int
    rounds: int
    period: int  # the slices in each round


class Loops:
    def __init__(self, sliced: SlicedTree, max_span: int = TIER) -> None:
        network, blocks, counts = sliced.tree.network, sliced.blocks, sliced.counts
        self.slices = sliced.slices
        self.periods = [math.prod(counts[depth + 1 :]) for depth in range(len(counts))]
        self._loops = [*map(_LabelLoop, blocks, blocks.values(), counts, self.periods)]
        # How many slices add up to each block of the result.
        self.parts = math.prod(x.rounds for x in self._loops if x.label not in network.output)
        rests = {label: network.sizes[label] % block for label, block in blocks.items()}
        self.ragged = {label: rest for label, rest in rests.items() if rest}
        self._bits = {label: 1 << bit for bit, label in enumerate(self.ragged)}

        # A stretch is all the rounds of the loop that chunks divide. Its last chunk may be short.
        self.span = self._stretch = self.slices
        for _, _, rounds, period in self._loops:
            if period <= max_span < rounds * period:
                shares = block_count(rounds, max_span // period)
                self.span, self._stretch = block_count(rounds, shares) * period, rounds * period
        self._shares = block_count(self._stretch, self.span)
        self.chunks = self.chunks_in(self.slices)
        self.is_cut = self.span < self.parts

    def chunks_in(self, period: int) -> int:
        """Count the chunks in one round of a loop, which is one if a chunk holds it all."""
        return max(1, period // self._stretch * self._shares)

    def chunk_at(self, number: int) -> range:
        """Return the slices of a chunk. The one after the last starts where they all end."""
        stretch, share = divmod(number, self._shares)
        start = stretch * self._stretch + share * self.span
        return range(start, min(start + self.span, (stretch + 1) * self._stretch))

    def slice_with(self, states: Mapping[Label, int]) -> int:
        """Give the number of the slice in which the sliced labels have these states."""
        return sum(states[x.label] // x.block * x.period for x in self._loops)

    def chunk_with(self, number: int) -> int:
        """Give the number of the chunk that holds a slice."""
        stretch, within = divmod(number, self._stretch)
        return stretch * self._shares + within // self.span

    def box(self, slices: range) -> dict[Label, slice]:
        """Return the values that each sliced label takes in a chunk."""
        return {
            label: slice(
                slices[0] // period % rounds * block, (slices[-1] // period % rounds + 1) * block
            )
            for label, block, rounds, period in self._loops
        }

    def boxes_before(self, number: int) -> list[dict[Label, slice]]:
        """Cover with a few boxes the blocks of the result that are done before a slice."""
        done = number - number % self.parts
        stops = sorted({0, done, *(done - done % period for period in self.periods)})
        return [self.box(range(*ends)) for ends in itertools.pairwise(stops)]

    def level_between(self, earlier: int, later: int) -> int:
        """Return the outermost level that is due between two slices. The innermost always is."""
        for level, period in enumerate(self.periods, FIRST_LOOP_LEVEL):
            if earlier // period != later // period:
                return level
        return CALL_LEVEL + len(self.periods)

    def variants(
        self, labels: Container[Label], when: When
    ) -> Iterator[tuple[When, dict[Label, int]]]:
        """Yield each mix of whole and ragged blocks of these labels, with the ragged lengths."""
        ragged = [label for label in self.ragged if label in labels]
        mask = sum(map(self._bits.__getitem__, ragged))
        for count in range(len(ragged) + 1):
            for short in itertools.combinations(ragged, count):
                predicates = sum(map(self._bits.__getitem__, short))
                yield when.given(mask, predicates), {label: self.ragged[label] for label in short}

    def each_slice(self, slices: range, level: int) -> Iterator[Slice]:
        """Yield the slices of a chunk or of whole sums, from this level on. They share `blocks`."""
        blocks: dict[Label, slice] = {}
        ragged, terms = 0, min(self.parts, len(slices))
        for earlier, number in enumerate(slices):
            rest = number
            for depth in reversed(range(len(self._loops))):
                label, block, rounds, _ = self._loops[depth]
                rest, index = divmod(rest, rounds)
                blocks[label] = slice(index * block, (index + 1) * block)
                bit = self._bits.get(label, 0)
                ragged = ragged | bit if index == rounds - 1 else ragged & ~bit
                if index and earlier:
                    level = FIRST_LOOP_LEVEL + depth
                    break
            later = terms - 1 - earlier % terms
            sums = FIRST * (later == terms - 1) | ODD * (later % 2) | LAST * (later == 0)
            yield Slice(number, level, ragged | sums, blocks)
