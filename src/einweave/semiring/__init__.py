"""Zero, one, add and multiply: written once with NumPy's functions, and traced for every device."""

from einweave.semiring.arithmetic import (
    WIDEST_LOAD_BYTES,
    Arithmetic,
    Machine,
    Operations,
    element_alignment,
    is_bfloat16,
)
from einweave.semiring.counting import MaxCount, Modulo
from einweave.semiring.definition import (
    MOST_TEMPORARIES,
    Array,
    Coding,
    Semiring,
    Values,
    choose_coding,
    element_shape,
    result_dtype,
)
from einweave.semiring.formula import COMPARISONS, LIBRARY_CALLS, Formula, Instruction
from einweave.semiring.named import as_semiring

__all__ = [
    "COMPARISONS",
    "LIBRARY_CALLS",
    "MOST_TEMPORARIES",
    "WIDEST_LOAD_BYTES",
    "Arithmetic",
    "Array",
    "Coding",
    "Formula",
    "Instruction",
    "Machine",
    "MaxCount",
    "Modulo",
    "Operations",
    "Semiring",
    "Values",
    "as_semiring",
    "choose_coding",
    "element_alignment",
    "element_shape",
    "is_bfloat16",
    "result_dtype",
]
