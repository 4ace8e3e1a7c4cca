"""The loops over slices, and the facts about each slice that decide which steps run in it.

One schedule serves every slice. A step whose shape depends on a ragged last block is there in each
variant, and so are the steps that add up the slices' partial sums. Each names the facts it needs.
"""

import itertools
import math
from collections.abc import Container, Iterator
from typing import NamedTuple

from einweave.network import Label
from einweave.schedule.step import When
from einweave.search import SlicedTree
from einweave.search.slicing import FIRST_LOOP_LEVEL, MOST_RAGGED_LABELS, block_count

# Partial sums are added in turn, this many to a total, and those totals likewise in the next tier.
# Rounding errors then grow as in one kernel's sum, however many slices there are.
TIER = 4096
# The facts about a tier: a part has come; it is its total's first; an odd number are to follow.
ARRIVED, FIRST, ODD = (1 << MOST_RAGGED_LABELS + bit for bit in range(3))
BITS_PER_TIER = 3


class Slice(NamedTuple):
    number: int
    level: int  # of the outermost loop that has moved on
    facts: int
    blocks: dict[Label, slice]


class Loops:
    def __init__(self, sliced: SlicedTree) -> None:
        network = sliced.tree.network
        self._loops = list(zip(sliced.blocks.items(), sliced.counts, strict=True))
        self.slices = sliced.slices
        # How many slices add up to each block of the result.
        self.parts = math.prod(n for (label, _), n in self._loops if label not in network.output)
        rests = {label: network.sizes[label] % block for label, block in sliced.blocks.items()}
        self.ragged = {label: rest for label, rest in rests.items() if rest}
        self._bits = {label: 1 << bit for bit, label in enumerate(self.ragged)}

    @property
    def tiers(self) -> int:
        return next(n for n in itertools.count() if self.parts <= TIER**n)

    def variants(
        self, labels: Container[Label], when: When
    ) -> Iterator[tuple[When, dict[Label, int]]]:
        """Each mix of whole and ragged blocks of these labels, with the ragged ones' lengths."""
        ragged = [label for label in self.ragged if label in labels]
        mask = sum(map(self._bits.__getitem__, ragged))
        for count in range(len(ragged) + 1):
            for short in itertools.combinations(ragged, count):
                facts = sum(map(self._bits.__getitem__, short))
                yield when.given(mask, facts), {label: self.ragged[label] for label in short}

    def each_slice(self, first_level: int) -> Iterator[Slice]:
        """The slices in order. They share one dictionary of blocks."""
        blocks: dict[Label, slice] = {}
        ragged = 0
        for number in range(self.slices):
            rest, level = number, first_level
            for depth in reversed(range(len(self._loops))):
                (label, block), count = self._loops[depth]
                rest, index = divmod(rest, count)
                blocks[label] = slice(index * block, (index + 1) * block)
                bit = self._bits.get(label, 0)
                ragged = ragged | bit if index == count - 1 else ragged & ~bit
                if index:
                    level = FIRST_LOOP_LEVEL + depth
                    break
            yield Slice(number, level, ragged | _sums(number % self.parts, self.parts), blocks)


def _sums(position: int, parts: int) -> int:
    """The facts about the tiers, when the part at this position arrives in the first."""
    if parts == 1:
        return ARRIVED
    earlier = position % TIER
    later = min(TIER - 1 - earlier, parts - 1 - position)
    facts = ARRIVED | FIRST * (earlier == 0) | ODD * (later % 2)
    if later:
        return facts
    return facts | _sums(position // TIER, block_count(parts, TIER)) << BITS_PER_TIER
