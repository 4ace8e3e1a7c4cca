"""Takes channels from Aer's noise models. Aer's private names are used only here."""

import importlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from einweave.errors import ArgumentTypeError
from einweave.problems.circuits.gates import ROUNDING
from einweave.semiring import Array


class Noise:
    """A noise model's errors. One for particular qubits takes the place of the general one."""

    def __init__(self, model: Any) -> None:
        try:
            self._errors: dict[Hashable, Any] = {
                (name, None): x for name, x in model._default_quantum_errors.items()
            }
            for name, errors in model._local_quantum_errors.items():
                self._errors |= {(name, qubits): x for qubits, x in errors.items()}
            readouts = {None: model._default_readout_error, **model._local_readout_errors}
            self._passes = tuple(model._custom_noise_passes)
        except AttributeError:
            raise ArgumentTypeError(
                f"noise must be a NoiseModel of qiskit_aer, not {type(model).__name__}"
            ) from None
        self._readouts = {qubits: x.probabilities for qubits, x in readouts.items() if x}
        self._kraus: dict[str, Array] = {}

    @property
    def key(self) -> Hashable:
        """Tell this model from any other, and from itself once more errors are added."""
        errors = tuple([(where, error.id) for where, error in self._errors.items()])
        readouts = tuple([(where, x.tobytes()) for where, x in self._readouts.items()])
        return errors, readouts, tuple([(id(each), each) for each in self._passes])

    def inserted(self, program: Any) -> Any:
        """Add the errors that depend on more than a name, such as relaxation during a delay."""
        from qiskit.transpiler import PassManager

        return PassManager(list(self._passes)).run(program) if self._passes else program

    def channel(self, instruction: Any, qubits: Sequence[int]) -> Array | None:
        """Give the Kraus operators of an instruction's error, if it has one."""
        name = instruction.name
        name = name if name in ("measure", "reset") else instruction.label or name
        error = self._errors.get((name, tuple(qubits)), self._errors.get((name, None)))
        if error is not None and error.id not in self._kraus:
            self._kraus[error.id] = kraus_operators(error)
        return None if error is None else self._kraus[error.id]

    def confusion(self, qubit: int) -> Array | None:
        return self._readouts.get((qubit,), self._readouts.get(None))


def is_native_to_aer(instruction: Any) -> bool:
    """Say whether Aer applies an instruction whole, without the errors of its definition."""
    names = importlib.import_module("qiskit_aer.backends.backend_utils").BASIS_GATES[None]
    # Aer expands an initialize that has a label or a number for its state, and so do we.
    is_listed = instruction.name in names and instruction.name != "initialize"
    return is_listed or bool(instruction.is_standard_gate())


def error_of(instruction: Any) -> Any:
    """Give the error that an instruction holds, if one of Aer's was appended to a circuit."""
    return getattr(instruction, "_quantum_error", None)


def kraus_operators(error: Any) -> Array:
    """Give a stack of the fewest that there can be. Qiskit's own would drop those under 1e-8."""
    from qiskit.quantum_info import Choi

    choi, size = Choi(error.to_quantumchannel()).data, 1 << error.num_qubits
    used = np.flatnonzero(choi.diagonal())  # The rest stay exactly zero, for the rules to find.
    weights, vectors = np.linalg.eigh(choi[np.ix_(used, used)])
    kept = np.flatnonzero(weights > ROUNDING * weights[-1])[::-1]
    kraus = np.zeros((len(kept), size * size), complex)
    kraus[:, used] = (vectors[:, kept] * np.sqrt(weights[kept])).T
    return kraus.reshape(-1, size, size).transpose(0, 2, 1)
