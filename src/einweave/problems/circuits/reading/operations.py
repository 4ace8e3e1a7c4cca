"""Turns Qiskit's operations into gates, by their matrices or by their definitions."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from einweave.errors import ArgumentError
from einweave.problems.circuits.angles import Angles
from einweave.problems.circuits.circuit import Bit, Circuit, Wiring
from einweave.problems.circuits.gates import fuse, is_simple, product
from einweave.problems.circuits.reading.conditions import bits_read, branches
from einweave.problems.circuits.reading.library import (
    FREQUENCIES,
    UnusableOperationError,
    definition_of,
    is_unbound,
    matrix_of,
    rotation_parts,
    standard_classes,
    standard_gates,
)
from einweave.problems.circuits.reading.noise import (
    Noise,
    error_of,
    is_native_to_aer,
    kraus_operators,
)
from einweave.problems.circuits.reading.prescan import MAX_GATES
from einweave.problems.circuits.reading.wires import WireBuilder
from einweave.semiring import Array

# A definition within both of these is multiplied out, in case it is a plain gate such as ccz.
MAX_FUSED_QUBITS = 3
MAX_FUSED_GATES = 64
TRACE_TOLERANCE = 1e-8  # Qiskit's

Places = Mapping[Any, int]  # the number of each of a program's qubits and bits
Locator = Callable[[int, str], Exception]  # from an instruction's position and its fault


def _by_position(position: int, problem: str) -> Exception:
    return ArgumentError(f"in circuit.data[{position}], {problem}")


def converted(
    program: Any, is_qasm: bool = False, noise: Noise | None = None, located: Locator = _by_position
) -> Circuit:
    """Make a circuit of Qiskit's, which must not change afterwards. Names are unique in QASM."""
    noisy = noise.inserted(program) if noise else program
    expansion = _Expansion(noisy, Angles(program.parameters), is_qasm, noise)
    builder, final = expansion.builder, _final_measurements(noisy, noise)
    places = _places(noisy, range(noisy.num_qubits), range(noisy.num_clbits))
    expansion.add_phase(noisy.global_phase)
    for position, instruction in enumerate(noisy.data):
        try:
            if position not in final:
                expansion.add(instruction, places, noise)
        except UnusableOperationError as error:
            raise located(position, error.args[0]) from None
        except RecursionError:
            raise located(position, "the definitions are nested too deeply") from None
    gates, builder.gates, not_unitary = fuse(builder.gates), [], builder.not_unitary
    for instruction in reversed(final.values()):
        expansion.measure(instruction, places, noise, is_final=True)
    qubits = tuple(builder.qubits)
    reported = tuple(builder.bits) if expansion.has_measured else qubits, expansion.has_measured
    wiring = Wiring(gates, qubits, builder.gates, *reported, expansion.angles, not_unitary)
    names = tuple(parameter.name for parameter in program.parameters)
    return Circuit(len(qubits), names, wiring, (converted, (program, is_qasm, noise)))


def _places(program: Any, qubits: Sequence[int], bits: Sequence[int]) -> Places:
    return dict(zip([*program.qubits, *program.clbits], [*qubits, *bits], strict=True))


def _final_measurements(program: Any, noise: Noise | None) -> dict[int, Any]:
    """Find the measurements after which nothing else uses their qubit or their bit, last first."""
    final, used = {}, set[Any]()
    if program.num_clbits:
        for position, instruction in reversed(list(enumerate(program.data))):
            own = *instruction.qubits, *instruction.clbits
            if instruction.name == "measure" and used.isdisjoint(own):
                final[position] = instruction
            elif not (instruction.is_directive() or instruction.name == "delay"):
                used.update(own)
            if instruction.is_control_flow():
                used.update(bits_read(instruction.operation))
            if noise:
                qubits = [program.find_bit(qubit).index for qubit in instruction.qubits]
                if noise.channel(instruction, qubits) is not None:
                    used.update(instruction.qubits)
    return final


class _Expansion:
    def __init__(self, program: Any, angles: Angles, is_qasm: bool, noise: Noise | None) -> None:
        self.builder, self.angles = WireBuilder(program.num_qubits, program.num_clbits), angles
        self.has_measured = False
        self._knows_definitions = is_qasm and not noise  # by their names
        self._matrices: dict[tuple[Any, ...], Array] = {}
        self._operations = 0

    def add(self, instruction: Any, places: Places, noise: Noise | None) -> None:
        operation, name = instruction.operation, instruction.name
        qubits = [places[qubit] for qubit in instruction.qubits]
        self._count(1)
        if instruction.is_control_flow():
            return self._add_blocks(instruction, places, noise)
        if name == "measure":
            return self.measure(instruction, places, noise, is_final=False)
        if name == "store" or name.startswith("set_"):
            raise UnusableOperationError(f"{name!r} is not supported")
        kraus = noise.channel(instruction, qubits) if noise else None
        if name == "reset":
            self.builder.reset(*qubits)
        elif not (instruction.is_directive() or self._add_directly(operation, qubits)):
            is_whole = kraus is not None or (noise and is_native_to_aer(instruction))
            bits = [places[bit] for bit in instruction.clbits]
            self._add_definition(operation, qubits, bits, None if is_whole else noise)
        return self._add_channel(qubits, kraus)

    def measure(
        self, instruction: Any, places: Places, noise: Noise | None, is_final: bool
    ) -> None:
        qubit, bit = places[instruction.qubits[0]], places[instruction.clbits[0]]
        if noise:
            self._add_channel([qubit], noise.channel(instruction, [qubit]))
        self.builder.measure(qubit, bit, noise.confusion(qubit) if noise else None, is_final)
        self.has_measured = True

    def add_phase(self, angle: Any) -> None:
        if is_unbound(angle) or angle:
            self._add_rotation("global_phase", [], angle)

    def _add_program(
        self, program: Any, qubits: Sequence[int], bits: Sequence[int], noise: Noise | None
    ) -> None:
        places = _places(program, qubits, bits)
        self.add_phase(program.global_phase)
        for instruction in program.data:
            self.add(instruction, places, noise)

    def _add_directly(self, operation: Any, qubits: list[int]) -> bool:
        """Add an operation that needs no definition, or say that this one does."""
        name, given = operation.name, getattr(operation, "params", ())
        is_standard = getattr(operation, "base_class", None) in standard_classes()
        if any(isinstance(x, float) and not math.isfinite(x) for x in given):
            raise UnusableOperationError(f"a parameter of {name!r} is not a finite number")
        if is_standard and not any(map(is_unbound, given)):
            key = operation.base_class, name, *given
            if key not in self._matrices:
                self._matrices[key] = matrix_of(operation)
            self.builder.unitary(qubits, self._matrices[key])
        elif is_standard and name in FREQUENCIES:
            self._add_rotation(name, qubits, *given)
        elif is_standard and name in ("u", "u3"):
            for part, position in ("p", 2), ("ry", 0), ("p", 1):
                self._add_rotation(part, qubits, given[position])
        else:
            return self._add_by_arrays(operation, qubits)
        return True

    def _add_by_arrays(self, operation: Any, qubits: list[int]) -> bool:
        from qiskit.circuit.library import Initialize, UnitaryGate

        size = 1 << len(qubits)
        if isinstance(operation, UnitaryGate):
            self.builder.unitary(qubits, np.array(operation.params[0], complex))
        elif (error := error_of(operation)) is not None:
            self._add_channel(qubits, kraus_operators(error))
        elif operation.name == "kraus" and np.ndim(operation.params) == 3:
            self._add_channel(qubits, np.array(operation.params, complex))
        elif (
            isinstance(operation, Initialize)
            and len(operation.params) == size
            and self.builder.condition is True
        ):
            for qubit in qubits:
                self.builder.reset(qubit)
            state = np.array(operation.params, complex)
            self.builder.prepare(qubits, state / np.linalg.norm(state))
        else:
            return False
        return True

    def _add_rotation(self, name: str, qubits: list[int], angle: Any) -> None:
        if is_unbound(angle):
            entries = self.angles.add(angle, FREQUENCIES[name])
            self.builder.rotation(qubits, rotation_parts(name), entries)
        else:
            self.builder.unitary(qubits, matrix_of(standard_gates()[name].base_class(float(angle))))

    def _add_channel(self, qubits: list[int], kraus: Array | None) -> None:
        if kraus is None:
            return
        size, rows = 1 << len(qubits), kraus.reshape(-1, kraus.shape[-1])
        if kraus.shape[1:] != (size, size):
            raise UnusableOperationError(f"its noise is not for {len(qubits)} qubit(s)")
        if not abs(rows.conj().T @ rows - np.eye(size)).max() <= TRACE_TOLERANCE:
            raise UnusableOperationError("the Kraus operators do not preserve the trace")
        self.builder.channel(qubits, kraus, "noise")

    def _add_definition(
        self, operation: Any, qubits: list[int], bits: list[int], noise: Noise | None
    ) -> None:
        builder = self.builder
        key = (operation.name, *operation.params) if self._knows_definitions else ()
        if key in self._matrices:
            return builder.unitary(qubits, self._matrices[key])
        if (definition := definition_of(operation)) is None:
            return None
        start, wires = len(builder.gates), builder.wires(qubits)
        self._add_program(definition, qubits, bits, noise)
        if len(qubits) > MAX_FUSED_QUBITS or len(builder.gates) - start > MAX_FUSED_GATES:
            return None
        parts, is_plain = builder.gates[start:], builder.condition is True and not bits
        # A wire that the definition leaves alone must stay unused, since a state may yet make it.
        is_plain &= {wire for part in parts for wire in part.outputs} == set(wires)
        if is_plain and wires == builder.wires(qubits) and all(x.is_square for x in parts):
            whole = product(parts, wires)
            if len(qubits) == 1 or is_simple(whole):
                builder.gates[start:] = [whole]
                if key and not whole.matrix.source:
                    self._matrices[key] = whole.matrix.values
        return None

    def _add_blocks(self, instruction: Any, places: Places, noise: Noise | None) -> None:
        operation, builder = instruction.operation, self.builder
        qubits = [places[qubit] for qubit in instruction.qubits]
        bits = [places[bit] for bit in instruction.clbits]
        for condition, body in self._blocks(operation, places):
            with builder.given(condition):
                if builder.condition is not False:
                    self._add_program(body, qubits, bits, noise)

    def _blocks(self, operation: Any, places: Places) -> Iterable[tuple[Bit, Any]]:
        """Give the bodies to run, each with its condition."""
        match operation.name:
            case "box":
                return [(True, operation.body)]
            case "if_else" | "switch_case":
                return branches(self.builder, operation, places)
            case "for_loop":
                indices, counter, body = operation.params
                repeats = len(indices[: MAX_GATES + 1])
                self._count(repeats * max(1, len(body.data)), is_foreseen=True)
                bound = ({} if counter is None else {counter: index} for index in indices)
                return ((True, body.assign_parameters(x, strict=False)) for x in bound)
        raise UnusableOperationError(
            f"{operation.name!r} is not supported; unroll it into 'if' blocks"
        )

    def _count(self, operations: int, is_foreseen: bool = False) -> None:
        if self._operations + operations > MAX_GATES:
            raise UnusableOperationError(f"by here the circuit expands to over {MAX_GATES:,} gates")
        self._operations += 0 if is_foreseen else operations
