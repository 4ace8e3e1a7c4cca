"""Zero, one, add and multiply: written once with NumPy's functions, and traced for every device."""

from einweave.semiring.arithmetic import Arithmetic, Machine
from einweave.semiring.counting import MaxCount, Modulo
from einweave.semiring.definition import Array, Coding, Semiring
from einweave.semiring.formula import LIBRARY_CALLS, Formula, Instruction
from einweave.semiring.named import as_semiring

__all__ = [
    "LIBRARY_CALLS",
    "Arithmetic",
    "Array",
    "Coding",
    "Formula",
    "Instruction",
    "Machine",
    "MaxCount",
    "Modulo",
    "Semiring",
    "as_semiring",
]
