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
from einweave.frontend import Plan, einsum, plan, release_memory
from einweave.network import Network
from einweave.notation import Tensor, contract, evaluate, matmul, ncon, tensordot, transpose
from einweave.notation.backend import BACKEND_FUNCTIONS as _BACKEND_FUNCTIONS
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
    "Tensor",
    "contract",
    "einsum",
    "evaluate",
    "matmul",
    "ncon",
    "plan",
    "release_memory",
    "tensordot",
    "transpose",
]


def __getattr__(name: str) -> Any:
    if name == "PathOptimizer":  # It imports opt_einsum, so it waits until it is asked for.
        from einweave.frontend.optimiser import PathOptimizer

        return PathOptimizer
    if name in _BACKEND_FUNCTIONS:  # for backend="einweave", and no part of the interface
        return _BACKEND_FUNCTIONS[name]
    raise AttributeError(f"module 'einweave' has no attribute {name!r}")
