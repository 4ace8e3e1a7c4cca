"""A semiring's operations in one dtype: all that a kernel needs to know about numbers."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from einweave._support.forks import cached_property
from einweave.errors import ArgumentTypeError
from einweave.semiring.formula import Formula, Instruction
from einweave.semiring.trace import Tracer, literal, scalar_of

Operation = Callable[[Any, Any], Any]

WIDEST_LOAD_BYTES = 16
# How many bits of its factors a GPU's product in float32 must keep: all, 16 in long sums, or 11.
PRECISIONS = FULL, THREE_TF32, TF32 = "full", "3xtf32", "tf32"


def element_alignment(element_bytes: int) -> int:
    """Return the bytes of the widest load that moves an element in whole pieces."""
    return math.gcd(element_bytes, WIDEST_LOAD_BYTES)


def is_bfloat16(dtype: object) -> bool:
    """Whether a dtype is ml_dtypes' bfloat16, without the slow import of that package."""
    return isinstance(dtype, np.dtype) and dtype.type.__name__ == "bfloat16"


def is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.char == "e" or is_bfloat16(dtype)


class Operations(NamedTuple):
    """Functions on numbers, or on tuples of numbers if `zero` and `one` are tuples."""

    add: Operation
    multiply: Operation
    zero: Any
    one: Any

    @property
    def element_shape(self) -> tuple[int, ...]:
        """The trailing axis in which arrays hold a tuple's components, if there is one."""
        return (len(self.zero),) if isinstance(self.zero, tuple) else ()

    def components(self, element: Any) -> tuple[Any, ...]:
        is_tuple = isinstance(element, tuple | list)
        if ((len(element),) if is_tuple else ()) != self.element_shape:
            raise ArgumentTypeError(
                f"a semiring's one, and what its functions return, must be shaped like its zero,"
                f" {self.zero!r}"
            )
        return tuple(element) if is_tuple else (element,)

    def apply(self, function: Operation, x: Any, y: Any) -> Any:
        """Add or multiply two NumPy arrays of elements, of one shape."""
        if not self.element_shape:
            return function(x, y)
        result, indices = np.empty(x.shape, x.dtype), range(x.shape[-1])
        components = function(*[tuple([each[..., i] for i in indices]) for each in (x, y)])
        for i, component in enumerate(components):
            result[..., i] = component
        return result


@dataclass(frozen=True)
class ScalarOps:
    """Operations on elements of `width` machine scalars, which kernels are compiled from."""

    zero: tuple[float, ...]
    add: Formula  # (total, term) -> total
    multiply_add: Formula  # (total, a, b) -> total
    spreads_nan: bool = False  # as in `Arithmetic`

    @property
    def scalar(self) -> np.dtype[Any]:
        return self.add.scalar

    @property
    def width(self) -> int:
        return len(self.zero)

    @property
    def element_bytes(self) -> int:
        return self.width * self.scalar.itemsize

    @cached_property
    def unary(self) -> "ScalarOps":
        """The operations of a step on one tensor. Multiplying by one would spoil a complex inf."""
        return replace(self, multiply_add=self.add)

    @cached_property
    def copying(self) -> "ScalarOps":
        """Operations that keep the last term as it is, shared by all elements of this type."""
        inputs = tuple(Instruction("input", literal=self.width + i) for i in range(self.width))
        keep = Formula(self.scalar, inputs, tuple(range(self.width)))
        return ScalarOps((0,) * self.width, keep, keep)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:  # Kernels are looked up by this at every launch.
        return hash((self.zero, self.add, self.multiply_add))


@dataclass(frozen=True)
class Arithmetic:
    """Operations, and the dtype in which every step does them."""

    operations: Operations
    dtype: np.dtype[Any]
    precision: str = FULL
    # The operations drop NaN, as `fmax` does, so that zero annihilates even an infinity. An
    # operand's NaN must still reach the result, which is left to whatever runs them.
    spreads_nan: bool = False

    @property
    def element_bytes(self) -> int:
        return self.dtype.itemsize * (self.operations.element_shape or (1,))[0]

    @property
    def alignment(self) -> int:
        return element_alignment(self.element_bytes)

    @property
    def is_ordinary(self) -> bool:
        return self.operations == (np.add, np.multiply, 0, 1)

    @property
    def is_homogeneous(self) -> bool:
        """Whether scaling an operand by a positive number scales the result alike."""
        add, *rest = self.operations
        return add in (np.add, np.fmax, np.maximum) and rest == [np.multiply, 0, 1]

    @property
    def is_scalable(self) -> bool:
        return self.is_homogeneous and self.dtype.kind in "fc"

    @property
    def suits_blas(self) -> bool:
        return self.is_ordinary and self.dtype.char in "fdFD"

    @property
    def is_half(self) -> bool:
        """Whether it is in 16-bit floats, which only tensor cores can multiply."""
        return is_half(self.dtype)

    @property
    def is_native(self) -> bool:
        """Whether kernels can hold the dtype. They cannot hold objects or extended precision."""
        return self.dtype.char not in "OgG"

    @property
    def scalar_ops(self) -> ScalarOps:
        if self.is_half:
            return _trace(self.operations, np.dtype(np.uint16), False).copying
        return _trace(self.operations, self.dtype, self.spreads_nan)


@functools.lru_cache(maxsize=256)
def _trace(operations: Operations, dtype: np.dtype[Any], spreads_nan: bool) -> ScalarOps:
    add, multiply, zero, _ = operations
    parts = dtype.itemsize // scalar_of(dtype).itemsize
    count = len(operations.components(zero))

    def constant(element: Any) -> tuple[float, ...]:
        values = operations.components(element)
        if dtype.kind == "c":
            values = tuple(part for value in values for part in (value.real, value.imag))
        return tuple(literal(value, dtype) for value in values)

    def formula(function: Callable[..., Any], arity: int) -> Formula:
        tracer = Tracer(dtype)
        elements: list[Any] = [tracer.element(i * parts) for i in range(arity * count)]
        if operations.element_shape:
            elements = [tuple(elements[i : i + count]) for i in range(0, len(elements), count)]
        return tracer.formula(operations.components(function(*elements)))

    def multiply_add(total: Any, a: Any, b: Any) -> Any:
        product = multiply(a, b)
        operations.components(product)
        return add(total, product)

    return ScalarOps(constant(zero), formula(add, 2), formula(multiply_add, 3), spreads_nan)
