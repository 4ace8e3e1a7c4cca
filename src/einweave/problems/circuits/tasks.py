"""The questions about a circuit: amplitudes, expectation values, density matrices and samples."""

import numbers
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Unpack

import numpy as np

from einweave._support import host
from einweave._support.units import format_bytes
from einweave.backends.device import CPU
from einweave.errors import ArgumentError, ArgumentTypeError, MemoryLimitError
from einweave.problems.answers import Amplitude, DensityMatrix, Expectation, Shots
from einweave.problems.circuits import frameworks
from einweave.problems.circuits.amplitudes import amplitudes
from einweave.problems.circuits.expectations import Measurement
from einweave.problems.circuits.network import OPEN
from einweave.problems.circuits.observables import (
    Observable,
    as_codes,
    as_observable,
    checked_qubits,
    checked_word,
)
from einweave.problems.circuits.reading.sources import CircuitLike, as_circuit
from einweave.problems.circuits.sampling import samples
from einweave.problems.circuits.simulation import Simulation
from einweave.problems.circuits.terms import DensityElements, TermSet, terms_of
from einweave.problems.solver import TaskOptions
from einweave.semiring import Array

MIN_PLAIN_EXPONENT = -800  # Amplitudes above this power of two are given as they are.
MIN_PLAIN_SINGLE_EXPONENT = -50  # The same in complex64, whose squares must stay in range too.
DENSITY_COPIES, BYTES_PER_SHOT = 6, 128


def amplitude(
    circuit: CircuitLike,
    bits: str | Iterable[str] | None = None,
    *,
    parameters: Any = None,
    dtype: Any = None,
    **options: Unpack[TaskOptions],
) -> Amplitude:
    """Compute amplitudes of basis states at the end of a unitary circuit.

    Parameters
    ----------
    circuit
        Qiskit's `QuantumCircuit`, a `Circuit`, or a file's name.
    bits
        A 0 or a 1 for each qubit, qubit 0 first, and all zeros by default. A * leaves a qubit open,
        and gives the answer an axis for it. A list of strings gives it a first axis for those.
    parameters
        The values of the unbound parameters, in the order of `circuit.parameters` or as a dict.
    dtype
        "complex128", the default, or "complex64".
    options
        As `help(ew.problems)` lists them.

    Examples
    --------
    >>> import einweave as ew
    >>> circuit = ew.problems.parse_circuit('include "qelib1.inc"; qreg q[2]; h q[0];')
    >>> ew.problems.amplitude(circuit, ["10", "01"]).probability
    array([0.5, 0. ])
    """
    simulation = Simulation(as_circuit(circuit), dtype, options)
    wiring, is_one = simulation.wiring, isinstance(bits, str | None) or not np.iterable(bits)
    if wiring.not_unitary:
        raise ArgumentError(
            f"the circuit has {wiring.not_unitary}, so it is not unitary and has no amplitudes; ask"
            " for an expectation, a density_matrix or a sample"
        )
    qubits, values = len(wiring.qubits), wiring.angles.checked(frameworks.on_host(parameters))
    words: Any = ["0" * qubits if bits is None else bits] if is_one else bits
    codes = as_codes([checked_word(word, "bits", f"01{OPEN}", qubits) for word in words], qubits)
    is_open = (codes == ord(OPEN)).any(axis=0)
    if (codes[:, is_open] != ord(OPEN)).any():
        raise ArgumentError("the strings of bits leave different qubits open; ask for each apart")
    shape = (len(codes),) * (not is_one) + (2,) * (opened := int(is_open.sum()))
    _require_memory(  # before what may be a long search
        len(codes) * simulation.dtype.itemsize << opened,
        f"the amplitudes of {opened:,} open qubits take",
        "leave fewer open",
    )
    mantissa, exponent = np.zeros(shape, simulation.dtype), 0
    if len(codes):
        with simulation.turn():
            mantissa, exponent = amplitudes(simulation, values, codes[:, ~is_open] & 1, is_open)
    is_single = simulation.dtype == np.complex64
    if exponent > (MIN_PLAIN_SINGLE_EXPONENT if is_single else MIN_PLAIN_EXPONENT):
        mantissa *= 2.0**exponent
        exponent = 0
    found = mantissa.reshape(shape) if shape else complex(mantissa.item())
    return Amplitude(found, exponent, **vars(simulation.statistics))


def expectation(
    circuit: CircuitLike,
    paulis: Any,
    *,
    parameters: Any = None,
    gradient: bool = False,
    noise: Any = None,
    dtype: Any = None,
    **options: Unpack[TaskOptions],
) -> Expectation:
    """Compute the expectation value of an observable at the end of a circuit.

    Parameters
    ----------
    paulis
        The observable. A string such as "ZIX", qubit 0 first; a sum such as {"ZIX": 0.5, "IYI": 1};
        a product such as {0: "Z", 2: matrix, (3, 4): matrix}; or Qiskit's `SparsePauliOp`, `Pauli`
        or `SparseObservable`. A list of observables gives an array of values.
    gradient
        Whether to differentiate by every parameter too. If `parameters` is an array of torch or
        JAX, so is the value, and that library can differentiate it.
    noise
        A `NoiseModel` of Qiskit Aer.
    circuit, parameters, dtype, options
        As for `amplitude`.

    Examples
    --------
    >>> import einweave as ew
    >>> circuit = ew.problems.parse_circuit('include "qelib1.inc"; qreg q[2]; x q[0];')
    >>> ew.problems.expectation(circuit, {"ZI": 2, "IZ": 0.5}).value
    -1.5
    """
    simulation = Simulation(as_circuit(circuit, noise), dtype, options)
    wiring, is_list = simulation.wiring, isinstance(paulis, list | tuple)
    observables = [as_observable(x, len(wiring.qubits)) for x in (paulis if is_list else [paulis])]
    is_real = all(observable.is_hermitian for observable in observables)
    if gradient and (is_list or not is_real):
        raise ArgumentError(
            "a gradient is of one Hermitian observable; ask for each such part apart"
        )

    def evaluated(given: Any, has_gradient: bool) -> tuple[Any, Array]:
        sums, slopes = _means(simulation, observables, wiring.angles.checked(given), has_gradient)
        sums = sums.real if is_real else sums
        return sums if is_list else sums.item(), slopes

    if frameworks.is_framework_array(parameters) and is_real and not is_list:
        wiring.angles.checked(np.zeros(parameters.shape))  # A trace has no values yet.
        value, slopes = frameworks.differentiable(evaluated, parameters, bool(gradient))
    else:
        value, slopes = evaluated(frameworks.on_host(parameters), bool(gradient))
    return Expectation(value, slopes, **vars(simulation.statistics))


def density_matrix(
    circuit: CircuitLike,
    qubits: Iterable[int],
    *,
    parameters: Any = None,
    noise: Any = None,
    dtype: Any = None,
    **options: Unpack[TaskOptions],
) -> DensityMatrix:
    """Compute the reduced density matrix of some `qubits`, of which the first is the slowest.

    `circuit`, `parameters`, `noise`, `dtype` and `options` are as for `expectation`.

    >>> import einweave as ew
    >>> bell = ew.problems.parse_circuit('include "qelib1.inc"; qreg q[2]; h q[0]; cx q[0],q[1];')
    >>> ew.problems.density_matrix(bell, [1]).value.real
    array([[0.5, 0. ],
           [0. , 0.5]])
    """
    simulation = Simulation(as_circuit(circuit, noise), dtype, options)
    wiring = simulation.wiring
    wires = tuple([wiring.qubits[qubit] for qubit in checked_qubits(qubits, len(wiring.qubits))])
    values, size = wiring.angles.checked(frameworks.on_host(parameters)), 1 << len(wires)
    _require_memory(
        DENSITY_COPIES * np.dtype(complex).itemsize * size**2,
        f"making the density matrix of {len(wires):,} qubits takes",
        "name fewer",
    )
    found, _ = _measured(
        simulation, wires, lambda: [DensityElements(wires)], values, size**2, False
    )
    matrix = found.reshape(size, size).astype(simulation.dtype, copy=False)
    return DensityMatrix(matrix, **vars(simulation.statistics))


def sample(
    circuit: CircuitLike,
    shots: int,
    *,
    parameters: Any = None,
    noise: Any = None,
    dtype: Any = None,
    **options: Unpack[TaskOptions],
) -> Shots:
    """Draw so many `shots` of a circuit's classical bits, or of its qubits if it measures none.

    Each is exact and independent, and the same `seed` draws the same ones. `circuit`, `parameters`,
    `noise`, `dtype` and `options` are as for `expectation`.

    >>> import einweave as ew
    >>> bell = ew.problems.parse_circuit('include "qelib1.inc"; qreg q[2]; h q[0]; cx q[0],q[1];')
    >>> list(ew.problems.sample(bell, 100).counts)
    ['00', '11']
    """
    simulation = Simulation(as_circuit(circuit, noise), dtype, options)
    if isinstance(shots, bool) or not isinstance(shots, numbers.Integral):
        raise ArgumentTypeError(f"shots is {shots!r:.30}; use a whole number")
    if shots < 0:
        raise ArgumentError(f"shots is {shots}; use a number that is not negative")
    values = simulation.wiring.angles.checked(frameworks.on_host(parameters))
    size_bytes = int(shots) * (BYTES_PER_SHOT + 4 * len(simulation.wiring.bits))
    _require_memory(size_bytes, "so many shots take", "draw fewer at a time")
    with simulation.turn():
        return Shots(samples(simulation, values, int(shots)), **vars(simulation.statistics))


def _means(
    simulation: Simulation, observables: Sequence[Observable], values: Array, has_gradient: bool
) -> tuple[Array, Array]:
    key, qubits = tuple([observable.key for observable in observables]), simulation.wiring.qubits
    terms = lambda: terms_of(observables, qubits)  # noqa: E731
    return _measured(simulation, key, terms, values, len(observables), has_gradient)


def _measured(
    simulation: Simulation,
    key: Hashable,
    terms: Callable[[], list[TermSet]],
    values: Array,
    count: int,
    has_gradient: bool,
) -> tuple[Array, Array]:
    with simulation.turn():
        measurement = simulation.remembered(
            (key, count, has_gradient), lambda: Measurement(simulation, terms(), has_gradient)
        )
        return measurement.run(simulation, values, count)


def _require_memory(size_bytes: int, subject: str, remedy: str) -> None:
    if not CPU.surely_has(size_bytes) and size_bytes > (free_bytes := host.free_bytes()):
        raise MemoryLimitError(
            f"{subject} {format_bytes(size_bytes)}, and {format_bytes(free_bytes)} is free;"
            f" {remedy}"
        )
