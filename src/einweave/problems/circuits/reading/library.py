"""What Qiskit knows of one operation: its matrix, its parts as a rotation, or its definition."""

import functools
import math
from typing import Any

import numpy as np

from einweave.errors import reason_for
from einweave.semiring import Array

MAX_OPERATOR_QUBITS = 10  # of an operation that has only a matrix, such as a Clifford

# Each of these is A + B cos(kt) + C sin(kt), with this k.
FREQUENCIES = dict.fromkeys(["rx", "ry", "rz", "crx", "cry", "crz", "rzz"], 0.5)
FREQUENCIES |= dict.fromkeys(["p", "u1", "cp", "cu1", "global_phase"], 1.0)


class UnusableOperationError(Exception):
    """A fault in an operation, to which the caller adds its place."""


def is_unbound(angle: Any) -> bool:
    return not isinstance(angle, float) and bool(getattr(angle, "parameters", None))


def definition_of(operation: Any) -> Any:
    """Give the circuit that an operation stands for, or None if it does nothing."""
    from qiskit import QiskitError
    from qiskit.circuit import AnnotatedOperation
    from qiskit.circuit.library import PauliEvolutionGate
    from qiskit.quantum_info import Operator

    name, width = operation.name, operation.num_qubits
    if isinstance(operation, PauliEvolutionGate) and not _commute(operation.operator):
        return _exact_evolution(operation)
    try:
        if isinstance(operation, AnnotatedOperation) and _lacks_matrix(operation):
            return _synthesised(operation)
        if (definition := getattr(operation, "definition", None)) is not None or name == "delay":
            return definition
    except QiskitError as error:
        raise UnusableOperationError(error.message) from None
    except TypeError as error:  # Some are made from a matrix, which needs numbers.
        raise UnusableOperationError(f"{name!r} has no definition ({reason_for(error)})") from None
    if name in ("break_loop", "continue_loop"):
        raise UnusableOperationError(f"{name!r} is not supported; use 'if' blocks")
    if hasattr(operation, "to_circuit"):
        return operation.to_circuit()
    try:
        if width <= MAX_OPERATOR_QUBITS:
            return _as_one_gate(Operator(operation), width)
    except (QiskitError, TypeError):
        pass
    raise UnusableOperationError(f"gate {name!r} is opaque; give it a definition, or transpile it")


def _lacks_matrix(operation: Any) -> bool:
    is_wide = operation.num_qubits > MAX_OPERATOR_QUBITS
    return is_wide or any(map(is_unbound, getattr(operation, "params", ())))


def _commute(operators: Any) -> bool:
    """Say whether all the terms of an evolution commute, so that its product formula is exact."""
    from qiskit.quantum_info import SparseObservable, SparsePauliOp

    listed = operators if isinstance(operators, list) else [operators]
    if sum(map(len, listed)) == 1:
        return True
    convert = SparsePauliOp.from_sparse_observable
    parts = [convert(x) if isinstance(x, SparseObservable) else x for x in listed]
    paulis = SparsePauliOp.sum(parts).paulis
    return len(paulis.commutes_with_all(paulis)) == len(paulis)


def _exact_evolution(operation: Any) -> Any:
    """Give the exponential itself, which the gate's definition only approximates."""
    if _lacks_matrix(operation):
        raise UnusableOperationError(
            f"{operation.name!r} has terms that do not commute, so it is exact only with a bound"
            f" time and on up to {MAX_OPERATOR_QUBITS} qubits; for its product formula, pass"
            " circuit.decompose('PauliEvolution')"
        )
    return _as_one_gate(operation.to_matrix(), operation.num_qubits)


def _as_one_gate(matrix: Any, width: int) -> Any:
    """Give the circuit whose only gate is a unitary matrix on all of its qubits."""
    from qiskit import QuantumCircuit

    (definition := QuantumCircuit(width)).unitary(matrix, range(width))
    return definition


def _synthesised(operation: Any) -> Any:
    """Spell out an annotated operation's controls, inverses and powers."""
    from qiskit import QuantumCircuit
    from qiskit.transpiler.passes import HighLevelSynthesis

    (program := QuantumCircuit(operation.num_qubits)).append(operation, program.qubits)
    return HighLevelSynthesis(qubits_initially_zero=False)(program)


@functools.cache
def standard_gates() -> dict[str, Any]:
    from qiskit.circuit import Gate
    from qiskit.circuit.library import get_standard_gate_name_mapping

    return {x: y for x, y in get_standard_gate_name_mapping().items() if isinstance(y, Gate)}


@functools.cache
def standard_classes() -> frozenset[type]:
    """Give the classes whose matrices are used."""
    from qiskit.circuit.library import C3XGate, C4XGate

    # These matrices are dense, but their definitions show a diagonal gate in another basis.
    gates = (x for name, x in standard_gates().items() if name not in ("rxx", "ryy", "rzx"))
    return frozenset({C3XGate, C4XGate, *(gate.base_class for gate in gates)})


@functools.cache
def rotation_parts(name: str) -> Array:
    """Find A, B and C, whose elements are whole, from the matrices at three angles."""
    gate, quarter = standard_gates()[name].base_class, math.pi / 2 / FREQUENCIES[name]
    start, middle, end = (gate(turns * quarter).to_matrix().round() for turns in range(3))
    return np.array([(start + end) / 2, (start - end) / 2, middle - (start + end) / 2], complex)


def matrix_of(operation: Any) -> Array:
    angle = float(operation.params[0]) if operation.params else 0
    return with_exact_zeros(operation.to_matrix(), angle)


def with_exact_zeros(matrix: Array, angle: float) -> Array:
    """Restore the zeros that rounding pi would lose, as in rx(pi)."""
    return np.where(abs(matrix) > math.ulp(min(abs(angle), 4 * math.pi)), matrix, 0)
