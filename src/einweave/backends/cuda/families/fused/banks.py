"""Lays out a tile in shared memory, so that neither its writer nor its reader meets bank conflicts.

The lanes that are served together visit a few positions of a few wires: a *pattern*. Wires are cut
into *digits*, mostly of two positions, so that a pattern is some digits. One pattern's digits lie
innermost. The other's lie outermost, where a little padding moves them to any bank.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Digit(NamedTuple):
    """So many positions of a wire, `step` apart."""

    wire: int
    step: int
    extent: int


def digits_of(wire: int, count: int) -> Iterator[Digit]:
    """Cut so many positions of a wire into twos, and then an odd rest."""
    step = 1
    while step < count:
        own = count // step if count // step % 2 else 2
        yield Digit(wire, step, own)
        step *= own


def beginning(digits: Sequence[Digit], positions: int) -> Sequence[Digit]:
    """Give the first digits, as far as they are needed to count so many positions."""
    reached = (
        n for n in range(len(digits)) if math.prod(x.extent for x in digits[:n]) >= positions
    )
    return digits[: next(reached, len(digits))]


def pitches_for(
    digits: Sequence[Digit], dense: Sequence[Digit], padded: Sequence[Digit], banks: int, run: int
) -> dict[Digit, int]:
    """Lay out a tensor for two patterns, among so many banks. Padding keeps runs aligned."""
    pitches: dict[Digit, int] = {}
    end = 1
    for digit in dict.fromkeys([*dense, *(x for x in digits if x not in padded), *padded]):
        pitch = end
        if digit in padded and digit not in dense:
            starts = [0]
            for other in filter(pitches.__contains__, padded):
                starts = _lanes(starts, other.extent, pitches[other], banks)
            options = range(end, end + banks, run)
            pitch = min(options, key=lambda x: _conflicts(starts, digit.extent, x, banks))
        pitches[digit] = pitch
        end += (digit.extent - 1) * pitch
    return pitches


def _lanes(starts: Sequence[int], extent: int, pitch: int, banks: int) -> list[int]:
    """Extend the offsets of the lanes that are served together by one more digit."""
    return [x + i * pitch for i in range(min(extent, banks)) for x in starts][:banks]


def _conflicts(starts: Sequence[int], extent: int, pitch: int, banks: int) -> int:
    """Count the most lanes that meet in a bank."""
    return max(Counter(x % banks for x in _lanes(starts, extent, pitch, banks)).values())
