"""The angles of a circuit's rotations, as functions of its unbound parameters."""

import contextlib
import math
import numbers
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from einweave._support.forks import cached_property
from einweave.errors import ArgumentError, ArgumentTypeError, reason_for
from einweave.problems.circuits.replay import Entries, input_entries
from einweave.semiring import Array


class _Affine(NamedTuple):
    """Angles that are offsets plus multiples of parameters: a sparse matrix, by its entries."""

    offsets: Array
    angles: Array
    parameters: Array
    slopes: Array


class Angles:
    """Each rotation has an angle of its own, so that no rule can rely on two being equal."""

    def __init__(self, parameters: Sequence[Any]) -> None:
        self.parameters = tuple(parameters)  # Qiskit's
        self._columns = {parameter: i for i, parameter in enumerate(self.parameters)}
        self._offsets: list[float] = []
        self._entries: list[tuple[int, int, float]] = []
        self._curved: dict[int, Any] = {}  # Qiskit evaluates these, which is slower.
        self._random = random.Random(0)

    def __len__(self) -> int:
        return len(self._offsets)

    def add(self, expression: Any, scale: float) -> Entries:
        """Add a multiple of an expression as an angle, and give its input."""
        number, offset = len(self), 0.0
        if (
            expression.is_symbol() and expression in self._columns
        ):  # Qiskit calls a + 0 * b one too.
            self._entries.append((number, self._columns[expression], scale))
        elif (affine := _offset_and_slopes(expression)) is None:
            self._curved[number] = scale * expression
        else:
            offset = scale * affine[0]
            self._entries += [(number, self._columns[x], scale * y) for x, y in affine[1].items()]
        self._offsets.append(offset)
        return input_entries(number, self._random.uniform(0.3, 1.2))

    def checked(self, given: object) -> Array:
        """Check the values of `parameters=`, and put them in order."""
        count = len(self.parameters)
        if given is None and count:
            raise ArgumentError(
                f"the circuit has {count:,} unbound parameters, from"
                f" {self.parameters[0].name!r:.40} on; pass their values as parameters=, in the"
                " order of circuit.parameters"
            )
        listed = self._in_order(given) if isinstance(given, Mapping) else given
        try:
            values = np.asarray(() if given is None else listed).astype(float, casting="same_kind")
        except (TypeError, ValueError, RuntimeError) as error:
            raise ArgumentTypeError(
                f"parameters must be real numbers, in a list, array or dict ({reason_for(error)})"
            ) from None
        if values.shape != (count,):
            raise ArgumentError(
                f"parameters has shape {values.shape} but the circuit has {count:,} unbound;"
                " give one number for each, in the order of circuit.parameters"
            )
        if not np.isfinite(values).all():
            raise ArgumentError("parameters holds a number that is not finite")
        return values

    def inputs(self, values: Array) -> Array:
        """Give each angle's input to a replay, for these values of the parameters."""
        offsets, rows, columns, slopes = self._affine
        angles = offsets + np.bincount(rows, slopes * values[columns], len(self))
        bound = self._bound(values)
        for number, expression in self._curved.items():
            angles[number] = _evaluated(expression, bound)
        return np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=1)

    def gradient(self, values: Array, inputs: Array, by_input: Array) -> Array:
        """Turn a gradient by the inputs into one by the parameters."""
        by_angle = by_input[:, 2] * inputs[:, 1] - by_input[:, 1] * inputs[:, 2]
        _, rows, columns, slopes = self._affine
        found, bound = np.zeros(len(values)), self._bound(values)
        np.add.at(found, columns, slopes * by_angle[rows])
        for number, column, slope in self._curved_slopes:
            found[column] += by_angle[number] * _evaluated(slope, bound)
        return found

    @cached_property
    def _affine(self) -> _Affine:
        rows, columns, slopes = np.array(self._entries, float).reshape(-1, 3).T
        return _Affine(np.array(self._offsets), rows.astype(int), columns.astype(int), slopes)

    @cached_property
    def _curved_slopes(self) -> list[tuple[int, int, Any]]:
        try:
            return [
                (number, self._columns[parameter], expression.gradient(parameter))
                for number, expression in self._curved.items()
                for parameter in expression.parameters
            ]
        except RuntimeError as error:
            raise ArgumentError(
                f"Qiskit cannot differentiate one of the angles ({reason_for(error)}); give it a"
                " parameter of its own"
            ) from None

    def _bound(self, values: Array) -> dict[Any, float]:
        return dict(zip(self.parameters, values.tolist(), strict=True)) if self._curved else {}

    def _in_order(self, given: Mapping[Any, Any]) -> list[Any]:
        """Order the values of a dict, whose keys are parameters, vectors of them, or names."""
        by_name: dict[str, Any] = {}
        for key, value in given.items():
            if not hasattr(key, "params"):
                by_name[str(getattr(key, "name", key))] = value
            elif np.shape(value) == (len(key),):
                by_name.update(zip((x.name for x in key), value, strict=True))
            else:
                raise ArgumentError(f"the vector {key.name!r:.40} needs {len(key):,} values")
        names = [parameter.name for parameter in self.parameters]
        if strangers := by_name.keys() - set(names):
            raise ArgumentError(f"the circuit has no parameter {min(strangers)!r:.40}")
        if missing := [name for name in names if name not in by_name]:
            raise ArgumentError(f"parameters has no value for {missing[0]!r:.40}")
        return [by_name[name] for name in names]


def _offset_and_slopes(expression: Any) -> tuple[float, dict[Any, float]] | None:
    """Give these if the expression is affine."""
    with contextlib.suppress(
        RuntimeError, ArgumentError
    ):  # It has no derivative, or no value at 0.
        slopes = {x: expression.gradient(x) for x in sorted(expression.parameters, key=str)}
        if all(isinstance(x, numbers.Real) for x in slopes.values()):
            return _evaluated(expression, dict.fromkeys(slopes, 0.0)), slopes
    return None


def _evaluated(expression: Any, bound: Mapping[Any, float]) -> float:
    try:
        is_number = isinstance(expression, numbers.Number)
        value = complex(expression if is_number else expression.bind_all(bound))
    except (ArithmeticError, RuntimeError, TypeError, ValueError):
        value = math.nan
    if value.imag or not math.isfinite(value.real):
        raise ArgumentError(f"{expression!s:.60} is not a finite real number at these parameters")
    return value.real
