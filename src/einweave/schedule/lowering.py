"""From a sliced tree to the steps and transfers that run it, level by level."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from einweave.network import Label
from einweave.schedule.arena import aligned
from einweave.schedule.layout import Layout, dense, lay_out, step_between
from einweave.schedule.loops import ARRIVED, BITS_PER_TIER, FIRST, ODD, Loops
from einweave.schedule.step import (
    ARENA_SLOT,
    FIRST_OPERAND_SLOT,
    RESULT_SLOT,
    Buffer,
    Place,
    Step,
    Transfer,
    When,
)
from einweave.search import SlicedTree
from einweave.search.room import JOINED_BLOCKS

ALIGNED_ELEMENTS = 32
_PAIR = object()  # The label along which a total and its next part lie.


class Access(NamedTuple):
    """How kernels meet a user's array: by its own strides, or in a dense copy of each block."""

    strides: Mapping[Label, int]  # in elements; of a staged array, only their order counts
    is_staged: bool


def lower(
    sliced: SlicedTree, loops: Loops, operands: Sequence[Access], result: Access, small: float
) -> list[Step | Transfer]:
    """Staged blocks of up to `small` elements travel together, one parcel to a level."""
    return _Lowering(sliced, loops).run(operands, result, small)


class _Lowering:
    def __init__(self, sliced: SlicedTree, loops: Loops) -> None:
        self._tree, self._levels, self._loops = sliced.tree, sliced.levels, loops
        self._extents = {**sliced.tree.network.sizes, **sliced.blocks, _PAIR: 2}
        self._by_level: list[list[Step | Transfer]] = [[] for _ in range(1 + self._levels[-1])]

    def run(
        self, operands: Sequence[Access], result: Access, small: float
    ) -> list[Step | Transfer]:
        inputs = [self._layout(*each) for each in enumerate(operands, FIRST_OPERAND_SLOT)]
        staged = {i for i, access in enumerate(operands) if access.is_staged}
        staged -= self._load_parcels(inputs, staged, small)
        final = self._layout(RESULT_SLOT, result)
        tiers = [self._tier(final) for _ in range(self._loops.tiers)]
        layouts = lay_out(self._tree, self._extents, inputs, tiers[0][1] if tiers else final)

        for made, step in enumerate(self._tree.steps, len(inputs)):
            for operand in sorted(staged.intersection(step)):
                self._transfer(inputs[operand], [FIRST_OPERAND_SLOT + operand], self._when(operand))
            self._step([layouts[tensor] for tensor in step], layouts[made], self._when(made))

        last, total = self._when(-1), final
        for number, tier in enumerate(tiers):
            self._add_up(tier, last, number)
            arrived = ARRIVED << BITS_PER_TIER * (number + 1)
            last, total = self._when(-1).given(arrived, arrived), tier[0]
            if number + 1 < len(tiers):
                self._step([total], tiers[number + 1][1], last)
            elif not result.is_staged:
                self._step([total], final, last)
        if result.is_staged:
            self._transfer(total, [RESULT_SLOT], last, final.place.buffer.elements)
        return [item for level in self._by_level for item in level]

    def _layout(self, slot: int, access: Access) -> Layout:
        in_place = Layout(Place(Buffer(slot)), access.strides)
        if not access.is_staged:
            return in_place
        copy = dense([x for x in in_place.fastest_first() if access.strides[x]], self._extents)
        return copy._replace(strides={**access.strides, **copy.strides})

    def _load_parcels(self, inputs: list[Layout], staged: set[int], small: float) -> set[int]:
        """Move the small operands into parcels, and say which they are."""
        parcels: dict[When, list[int]] = {}
        for operand in sorted(staged):
            place, _, labels, _ = inputs[operand]
            if place.buffer.elements <= small and self._loops.ragged.keys().isdisjoint(labels):
                parcels.setdefault(self._when(operand), []).append(operand)
        for when, members in parcels.items():
            sizes = [inputs[operand].place.buffer.elements for operand in members]
            place = Place(Buffer(ARENA_SLOT, sum(sizes)))
            for operand, size in zip(members, sizes, strict=True):
                inputs[operand], place = inputs[operand]._replace(place=place), place.moved(size)
            self._transfer(inputs[members[0]], [FIRST_OPERAND_SLOT + i for i in members], when)
        return {operand for members in parcels.values() for operand in members}

    def _tier(self, final: Layout) -> list[Layout]:
        """Three blocks of the result side by side: an even total, a part and an odd total."""
        block = dense(final.fastest_first(), self._extents)
        pitch = aligned(block.place.buffer.elements, ALIGNED_ELEMENTS)
        buffer = Buffer(ARENA_SLOT, JOINED_BLOCKS * pitch, carries_over=True)
        return [block._replace(place=Place(buffer, i * pitch)) for i in range(JOINED_BLOCKS)]

    def _add_up(self, tier: list[Layout], arrived: When, number: int) -> None:
        """Add each part to one total and write the other, so that the last lands in the even one.

        Kernels may compute an output twice, so they cannot add in place.
        """
        even, part, odd = tier
        first_bit, odd_bit = (bit << BITS_PER_TIER * number for bit in (FIRST, ODD))
        for total, pair, parity in ((even, part, 0), (odd, even, odd_bit)):
            pair = pair._replace(strides={**pair.strides, _PAIR: part.place.offset})
            self._step([part], total, arrived.given(first_bit | odd_bit, first_bit | parity))
            self._step([pair], total, arrived.given(first_bit | odd_bit, parity))

    def _step(self, consumed: list[Layout], made: Layout, when: When) -> None:
        labels = {**consumed[0].strides, **consumed[-1].strides}
        for variant, ragged in self._loops.variants(labels, when):
            step = step_between(consumed, made, self._extents, ragged, variant)
            self._by_level[when.level].append(step)

    def _transfer(self, at: Layout, slots: list[int], when: When, elements: int = 0) -> None:
        buffer = at.place.buffer
        transfer = Transfer(buffer, elements or buffer.elements, tuple(slots), when)
        self._by_level[when.level].append(transfer)

    def _when(self, tensor: int) -> When:
        return When(self._levels[tensor])
