"""Batches a contraction and takes its higher derivatives, for both torch and JAX.

A sum of products is linear in each operand. So each of its derivatives is a contraction, or the
gradients of one, with an operand replaced. Nothing is conjugated here.

Those of log-sum-exp are means of the tangents, and their covariances with the operands' states,
over each output's terms. A mean of positive weights is a contraction with their logarithms added to
an operand, and a tangent is the difference of two such weights. No exponential of an operand is
ever formed, so they have the semiring's whole range.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from einweave.backends.arrays import Descriptor
from einweave.errors import ArgumentError
from einweave.planner.dtypes import numpy_dtype
from einweave.semiring import Array, Semiring
from einweave.semiring.named import Derivative, derivative_of, has_derivative

Positions = tuple[int, ...]  # of operands
ByPosition = Mapping[int, Array]  # An operand that is absent has zero.


class ContractionOps(NamedTuple):
    """A request's two operations in a framework, and the derivatives that are made of them."""

    xp: Any
    semiring: Semiring
    contract: Callable[[Sequence[Array]], Array]
    gradients: Callable[[Sequence[Array], Array, Positions], Sequence[Array]]

    def jvp(self, operands: Sequence[Array], tangents: ByPosition) -> Array:
        """Give the result's tangent, from those of at least one operand."""
        require_smooth(self.semiring)
        if is_linear(self.semiring):
            return _sum(self.contract(_replaced(operands, *each)) for each in tangents.items())
        return _sum(mean for _, mean in self._means(operands, tangents))

    def hvp(
        self,
        operands: Sequence[Array],
        seed: Array,
        tangents: ByPosition,
        wanted: Collection[int],
        seed_tangent: Array | None = None,
    ) -> ByPosition:
        """Give the wanted gradients' tangents. Hessians are symmetric, so it serves both modes."""
        require_smooth(self.semiring)
        if is_linear(self.semiring):
            passes = [
                (_replaced(operands, i, tangent), seed, tuple(j for j in wanted if j != i))
                for i, tangent in tangents.items()
            ]
        elif wanted and tangents:
            means = [*self._means(operands, tangents)]
            means.append((list(operands), -_sum(mean for _, mean in means)))
            passes = [(given, seed * mean, tuple(wanted)) for given, mean in means]
        else:
            passes = []
        if seed_tangent is not None:
            passes.append((list(operands), seed_tangent, tuple(wanted)))
        totals: dict[int, Array] = {}
        for given, cotangent, positions in passes:
            parts = self.gradients(given, cotangent, positions) if positions else ()
            for position, part in zip(positions, parts, strict=True):
                totals[position] = totals[position] + part if position in totals else part
        return totals

    def _means(
        self, operands: Sequence[Array], tangents: ByPosition
    ) -> Iterator[tuple[list[Array], Array]]:
        """Yield the operands with each weight, and its signed mean. Those add up to the tangent."""
        xp, result = self.xp, self.contract(operands)
        is_impossible = result == -math.inf  # It has no terms, and stays so.
        result = xp.where(is_impossible, 0, result)
        for i, tangent in tangents.items():
            tangent = xp.where(operands[i] == -math.inf, 0, tangent)
            # A weight of zero would have no derivative. What both have cancels, but for rounding.
            size = abs(tangent).sum()
            least = xp.finfo(tangent.dtype).eps ** 0.5 * xp.where((size > 0) & (size < 1), size, 1)
            for sign in 1, -1:
                weights = abs(tangent) + sign * tangent / 2 + least
                given = _replaced(operands, i, operands[i] + xp.log(weights))
                yield given, sign * xp.exp(self.contract(given) - result)


def _sum(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def is_linear(semiring: Semiring) -> bool:
    return has_derivative(semiring) and derivative_of(semiring) is Derivative.LINEAR


def is_smooth(semiring: Semiring) -> bool:
    return has_derivative(semiring) and derivative_of(semiring) is not Derivative.CHOICE


def require_smooth(semiring: Semiring) -> None:
    if derivative_of(semiring) is Derivative.CHOICE:
        raise ArgumentError(
            f"{semiring} has only first derivatives, in reverse mode; forward mode and"
            " higher derivatives need sum-product or log-sum-exp"
        )


def over_power_of_two(operand: Array, power: Any, exp2: Callable[[Any], Any]) -> Array:
    """Divide by 2**power, in two steps, since the operand's dtype may not hold that number."""
    return operand * exp2(-(power // 2)) * exp2(power // 2 - power)


def descriptors_of(arrays: Sequence[Array]) -> list[Descriptor]:
    return [Descriptor.dense(tuple(x.shape), numpy_dtype(x.dtype)) for x in arrays]


def batch_first(
    xp: Any, arrays: Sequence[Array], axes: Sequence[int | None], spread: Collection[int] = ()
) -> tuple[list[Array], list[bool]]:
    """Move the batch's axis to the front of each array, and say which of them have one.

    Those at the positions in `spread` are broadcast to have one, as a gradient's operand must be
    for each example to get its own.
    """
    move = getattr(xp, "movedim", xp.moveaxis)  # torch cannot batch it under the other name.
    moved = [x if i is None else move(x, i, 0) for x, i in zip(arrays, axes, strict=True)]
    flags = [axis is not None for axis in axes]
    size = moved[flags.index(True)].shape[0]
    for i in spread:
        if not flags[i]:
            moved[i], flags[i] = xp.broadcast_to(moved[i], (size, *moved[i].shape)), True
    return moved, flags


def without_batch_axis(operands: Sequence[Descriptor], flags: Sequence[int]) -> list[Descriptor]:
    """Describe one example of a batch, whose axis is the first of the flagged operands."""
    return [Descriptor.dense(x.shape[n:], x.dtype) for x, n in zip(operands, flags, strict=True)]


def positions_of(flags: Iterable[int]) -> Positions:
    return tuple(itertools.compress(itertools.count(), flags))


def _replaced(operands: Sequence[Array], position: int, value: Array) -> list[Array]:
    return [*operands[:position], value, *operands[position + 1 :]]
