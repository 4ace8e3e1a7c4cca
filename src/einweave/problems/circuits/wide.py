"""Complex numbers that cannot underflow, as a semiring.

A typical amplitude of n qubits is 2^(-n/2), which leaves a double's range near 2,000 qubits. Here
an element is (real, imaginary, power), and stands for (real + i imaginary) * BASE^power. The base
is so large that one step restores the range after any sum or product, and a step never rounds.
"""

from typing import Any

import numpy as np

from einweave.semiring import Array, Semiring

BASE_BITS = 256
BASE = 2.0**BASE_BITS

_Element = tuple[Any, Any, Any]


def _restored(real: Any, imaginary: Any, power: Any) -> _Element:
    size = np.fmax(abs(real), abs(imaginary))
    is_small, is_large = size < BASE**-0.5, size > BASE**0.5
    scale = np.where(is_small, BASE, np.where(is_large, 1 / BASE, 1))
    power = power + np.where(is_small, -1, np.where(is_large, 1, 0))
    return real * scale, imaginary * scale, np.where(size == 0, -np.inf, power)


def _add(x: _Element, y: _Element) -> _Element:
    power = np.fmax(x[2], y[2])
    a, b = (np.where(z[2] == power, 1, np.where(z[2] + 1 == power, 1 / BASE, 0)) for z in (x, y))
    return _restored(a * x[0] + b * y[0], a * x[1] + b * y[1], power)


def _multiply(x: _Element, y: _Element) -> _Element:
    return _restored(x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0], x[2] + y[2])


WIDE = Semiring(_add, _multiply, zero=(0, 0, -np.inf), one=(1, 0, 0), name="wide complex")


def widened(tensor: Array) -> Array:
    power = np.rint(np.frexp(abs(tensor))[1] / BASE_BITS).astype(int)
    parts = [np.ldexp(part, -BASE_BITS * power) for part in (tensor.real, tensor.imag)]
    return np.stack([*parts, np.where(tensor == 0, -np.inf, power)], axis=-1)


def narrowed(wide: Array) -> tuple[Array, int]:
    """Complex numbers, and the power of two that multiplies them all."""
    real, imaginary, power = np.moveaxis(wide, -1, 0)
    top = 0 if np.isinf(power).all() else int(power.max())
    return (real + 1j * imaginary) * BASE ** (power - top), BASE_BITS * top
