"""Tensor contraction in any semiring, on CPU and NVIDIA GPU.

The names listed here are the public interface. Every other module is private, but for
`einweave.qiskit`. Most are imported when first used, so that a program with only small work for
`einsum` starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

from einweave.api.einsum import einsum
from einweave.errors import (
    ClusterError,
    DeviceError,
    EinweaveError,
    FileError,
    IntegerOverflowError,
    MemoryLimitError,
    RunLimitError,
    ShapeError,
)
from einweave.network import Network

if TYPE_CHECKING:
    from einweave import problems
    from einweave.api.notation import Tensor, contract, evaluate, matmul, ncon, tensordot, transpose
    from einweave.api.optimiser import PathOptimizer
    from einweave.api.plan import Plan, plan
    from einweave.api.report import Cost
    from einweave.runtime.cache import release_memory
    from einweave.semiring import MaxCount, Modulo, Semiring

__version__ = "0.1.0"
__all__ = [
    "ClusterError",
    "Cost",
    "DeviceError",
    "EinweaveError",
    "FileError",
    "IntegerOverflowError",
    "MaxCount",
    "MemoryLimitError",
    "Modulo",
    "Network",
    "PathOptimizer",
    "Plan",
    "RunLimitError",
    "Semiring",
    "ShapeError",
    "Tensor",
    "contract",
    "einsum",
    "evaluate",
    "matmul",
    "ncon",
    "plan",
    "problems",
    "release_memory",
    "tensordot",
    "transpose",
]

_MODULES = {
    "runtime.cache": ["release_memory"],
    "api.optimiser": ["PathOptimizer"],
    "api.plan": ["Plan", "plan"],
    "api.report": ["Cost"],
    "api.notation": ["Tensor", "contract", "evaluate", "matmul", "ncon", "tensordot", "transpose"],
    "semiring": ["MaxCount", "Modulo", "Semiring"],
    # For backend="einweave" in other libraries, and no part of the interface.
    "api.notation.arrays": ["abs", "array", "log10", "max", "stack"],
}


def __getattr__(name: str) -> Any:
    if name == "problems":
        return importlib.import_module("einweave.problems")
    for module, names in _MODULES.items():
        if name in names:
            found = globals()[name] = getattr(importlib.import_module(f"einweave.{module}"), name)
            return found
    raise AttributeError(f"module 'einweave' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
