"""Describes some steps of a tree, from the top down, for the kernel that traces optima back.

The kernel takes elements of the first step's result. At each step it finds the first term that
equals the element, and goes on with that term's factors. It notes each one's offset and value.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from einweave.schedule.step import Geometry
from einweave.semiring import Array

HEAD_WORDS, AXIS_WORDS = 6, 4


class TracedStep(NamedTuple):
    """A step whose tensors are numbered within the subtree, of which the root is 0."""

    made: int
    a: int
    b: int  # which is a, in a step on one tensor
    geometry: Geometry

    @property
    def words(self) -> tuple[int, ...]:
        """The tensors; the numbers of terms, of kept axes and of summed ones; and then the axes."""
        return self.made, self.a, self.b, *_words_of(self.geometry)


class Subtree(NamedTuple):
    steps: Sequence[TracedStep]
    words: Array  # the numbers of steps and of tensors, and then each step's words


class TracedTensor(NamedTuple):
    memory: Array
    start: int  # in elements
    # For each element in turn, the int32 number of its term, if those have been found beforehand.
    argmax: Array | None = None


@functools.lru_cache(1024)
def _words_of(geometry: Geometry) -> tuple[int, ...]:
    kept, summed = geometry
    return geometry.terms, len(kept), len(summed), *(n for axis in kept + summed for n in axis)
