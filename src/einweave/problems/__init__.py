"""Exact answers to problems that are tensor networks in disguise: one function for each task.

Each takes a file's name or the problem itself, and `device`, `memory_limit`, `time_limit` and
`seed` as `einweave.plan` does.
"""

from einweave.problems.circuits.qasm import parse_circuit, read_circuit
from einweave.problems.circuits.tasks import amplitude, expectation
from einweave.problems.formulas.tasks import model_count
from einweave.problems.graphs.tasks import (
    independence_polynomial,
    independent_set,
    max_cut,
    partition_function,
    spin_glass,
)
from einweave.problems.inference.tasks import marginals, mpe, partition

__all__ = [
    "amplitude",
    "expectation",
    "independence_polynomial",
    "independent_set",
    "marginals",
    "max_cut",
    "model_count",
    "mpe",
    "parse_circuit",
    "partition",
    "partition_function",
    "read_circuit",
    "spin_glass",
]
