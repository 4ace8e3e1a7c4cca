"""Tensor contraction in any semiring, on CPU and NVIDIA GPU.

The names listed here are the public interface. Every other module is private.
"""

from typing import TYPE_CHECKING, Any

from einweave.errors import (
    DeviceError,
    EinweaveError,
    IntegerOverflowError,
    MemoryLimitError,
    ShapeError,
)
from einweave.frontend import Plan, einsum, plan
from einweave.network import Network
from einweave.semiring import MaxCount, Modulo, Semiring

if TYPE_CHECKING:
    from einweave.frontend.optimiser import PathOptimizer

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "EinweaveError",
    "IntegerOverflowError",
    "MaxCount",
    "MemoryLimitError",
    "Modulo",
    "Network",
    "PathOptimizer",
    "Plan",
    "Semiring",
    "ShapeError",
    "einsum",
    "plan",
]


def __getattr__(name: str) -> Any:
    if name == "PathOptimizer":  # It imports opt_einsum, so it waits until it is asked for.
        from einweave.frontend.optimiser import PathOptimizer

        return PathOptimizer
    raise AttributeError(f"module 'einweave' has no attribute {name!r}")
