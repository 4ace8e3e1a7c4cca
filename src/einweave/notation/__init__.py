"""Other ways to write a contraction. Each is checked in its own terms and handed to `einsum`."""

from einweave.notation.evaluation import evaluate
from einweave.notation.ncon import ncon
from einweave.notation.products import matmul, tensordot, transpose
from einweave.notation.tensor import Tensor, contract

__all__ = ["Tensor", "contract", "evaluate", "matmul", "ncon", "tensordot", "transpose"]
