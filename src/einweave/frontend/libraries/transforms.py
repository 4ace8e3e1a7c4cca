"""Batching and higher derivatives, written once for torch and JAX.

A sum of products is linear in each operand. So each of its derivatives is a contraction, or the
gradients of one, with an operand replaced. Nothing is conjugated here.
"""

import functools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from einweave.engine.arrays import Form
from einweave.engine.dtypes import numpy_dtype
from einweave.errors import ArgumentError
from einweave.frontend.request import Request
from einweave.semiring import Array, Semiring
from einweave.semiring.derivatives import Derivative, derivative_of

ByPosition = Mapping[int, Array]  # An operand that is absent has zero.


class Calculus(NamedTuple):
    """A request's two operations, as a framework differentiates them."""

    semiring: Semiring
    contract: Callable[[Sequence[Array]], Array]
    gradients: Callable[[Sequence[Array], Array, tuple[int, ...]], Sequence[Array]]

    def tangent(self, operands: Sequence[Array], tangents: ByPosition) -> Array:
        """How the result changes along the tangents, of which there is at least one."""
        self._require_linear()
        terms = (self.contract(_replaced(operands, *each)) for each in tangents.items())
        return functools.reduce(operator.add, terms)

    def curvature(
        self,
        operands: Sequence[Array],
        cotangent: Array,
        tangents: ByPosition,
        wanted: Collection[int],
        cotangent_tangent: Array | None = None,
    ) -> ByPosition:
        """How the wanted gradients change. Hessians are symmetric, so this serves both modes."""
        self._require_linear()
        walks = [
            (_replaced(operands, i, tangent), cotangent, tuple(j for j in wanted if j != i))
            for i, tangent in tangents.items()
        ]
        if cotangent_tangent is not None:
            walks.append((list(operands), cotangent_tangent, tuple(wanted)))
        totals: dict[int, Array] = {}
        for given, seed, positions in walks:
            parts = self.gradients(given, seed, positions) if positions else ()
            for position, part in zip(positions, parts, strict=True):
                totals[position] = totals[position] + part if position in totals else part
        return totals

    def _require_linear(self) -> None:
        if derivative_of(self.semiring) is not Derivative.LINEAR:
            raise ArgumentError(
                f"{self.semiring} has only first derivatives, in reverse mode; forward mode and"
                " higher derivatives need sum-product"
            )


def forms_of(arrays: Sequence[Array]) -> list[Form]:
    return [Form.dense(tuple(x.shape), numpy_dtype(x.dtype)) for x in arrays]


def batched(
    xp: Any, request: Request, operands: Sequence[Array], axes: Sequence[int | None]
) -> tuple[Request, list[Array]]:
    """One request for a whole batch, and its operands. `axes` says where each has the batch."""
    moved = [x if i is None else xp.moveaxis(x, i, 0) for x, i in zip(operands, axes, strict=True)]
    positions = [position for position, axis in enumerate(axes) if axis is not None]
    forms = [Form.dense(x.shape[i in positions :], x.dtype) for i, x in enumerate(forms_of(moved))]
    return request.batched(forms, positions), moved


def batched_gradients(
    xp: Any,
    request: Request,
    inputs: Sequence[Array],
    axes: Sequence[int | None],
    wanted: Collection[int],
) -> tuple[Request, list[Array], Array]:
    """The inputs are the operands and then the cotangent. Each example has its own gradients."""
    inputs, axes = list(inputs), list(axes)
    size = next(x.shape[axis] for x, axis in zip(inputs, axes, strict=True) if axis is not None)
    for i in (*wanted, -1):
        if axes[i] is None:
            inputs[i], axes[i] = xp.broadcast_to(inputs[i], (size, *inputs[i].shape)), 0
    cotangent = xp.moveaxis(inputs.pop(), axes.pop(), 0)
    return *batched(xp, request, inputs, axes), cotangent


def _replaced(operands: Sequence[Array], position: int, value: Array) -> list[Array]:
    return [*operands[:position], value, *operands[position + 1 :]]
