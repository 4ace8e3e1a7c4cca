"""Tensor contraction in any semiring, on CPU and NVIDIA GPU.

The names listed here are the public interface. Every other module is private.
"""

from einweave.errors import (
    DeviceError,
    EinweaveError,
    IntegerOverflowError,
    MemoryLimitError,
    ShapeError,
)
from einweave.frontend import Plan, einsum, plan
from einweave.semiring import MaxCount, Modulo, Semiring

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "EinweaveError",
    "IntegerOverflowError",
    "MaxCount",
    "MemoryLimitError",
    "Modulo",
    "Plan",
    "Semiring",
    "ShapeError",
    "einsum",
    "plan",
]
