"""Reads an observable in any of its forms, as terms that are products of small matrices."""

import numbers
import sys
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.semiring import Array

LETTERS = "IXYZ"
PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
MAX_FACTOR_QUBITS = 10
HERMITIAN_TOLERANCE = 1e-12

# Qiskit's letters for the projectors on each Pauli's eigenstates.
_PROJECTORS = {
    letter: (PAULIS[0] + sign * PAULIS[axis]) / 2
    for axis, pair in enumerate(["+-", "rl", "01"], 1)
    for letter, sign in zip(pair, (1, -1), strict=True)
}
_MATRICES = dict(zip(LETTERS, PAULIS, strict=True)) | _PROJECTORS
_FORMS = "a string of Paulis, a dict of those or of matrices by qubit, or a SparsePauliOp"

Factors = Mapping[tuple[int, ...], Array]  # The first of a matrix's qubits is its most significant.


class Observable(NamedTuple):
    """A sum of Pauli strings, and of other products."""

    letters: Array  # a row for each string, which has an index into `PAULIS` for each qubit
    coefficients: Array
    products: list[tuple[complex, Factors]]

    @property
    def key(self) -> Hashable:
        others = [(c, *[(x, m.tobytes()) for x, m in each.items()]) for c, each in self.products]
        return self.letters.tobytes(), self.coefficients.tobytes(), *others

    @property
    def is_hermitian(self) -> bool:
        """Say whether every term is, to within rounding."""
        weights = np.array([*self.coefficients, *(weight for weight, _ in self.products)], complex)
        pairs = [(weights, weights.conj())]
        pairs += [(x, x.conj().T) for _, factors in self.products for x in factors.values()]
        return all(
            abs(x - y).max(initial=0) <= HERMITIAN_TOLERANCE * abs(x).max(initial=0)
            for x, y in pairs
        )


def as_observable(given: Any, qubits: int) -> Observable:
    info = sys.modules.get("qiskit.quantum_info")
    if isinstance(given, str):
        return _of_strings({given: 1}, qubits)
    if isinstance(given, Mapping) and given and all(isinstance(key, str) for key in given):
        return _of_strings(given, qubits)
    if isinstance(given, Mapping):
        return _of_product(given, qubits)
    if info and isinstance(given, info.Operator):
        return _of_product({tuple(range(qubits)): given}, qubits)
    if not info or not isinstance(given, info.Pauli | info.SparsePauliOp | info.SparseObservable):
        raise ArgumentTypeError(f"the observable must be {_FORMS}, not {type(given).__name__}")
    if given.num_qubits != qubits:
        raise ArgumentError(
            f"the observable has {given.num_qubits:,} qubits but the circuit has {qubits:,};"
            " for a transpiled circuit, pass observable.apply_layout(circuit.layout)"
        )
    if isinstance(given, info.SparseObservable):
        return _of_sparse(given)
    given = given if isinstance(given, info.SparsePauliOp) else info.SparsePauliOp(given)
    x, z = given.paulis.x.view(np.uint8), given.paulis.z.view(np.uint8)
    return Observable(x ^ 3 * z, _coefficients(given.coeffs) * (-1j) ** given.paulis.phase, [])


def checked_word(word: object, name: str, alphabet: str, qubits: int) -> str:
    if not isinstance(word, str):
        raise ArgumentTypeError(f"{name} must be a string, not {type(word).__name__}")
    if invalid := word.strip(alphabet)[:1]:
        raise ArgumentError(f"{name} holds {invalid!r}; use only {', '.join(alphabet)}")
    if len(word) != qubits:
        raise ArgumentError(
            f"{name} has {len(word):,} characters but the circuit has {qubits:,} qubits;"
            " give one for each, qubit 0 first"
        )
    return word


def checked_qubits(given: Any, qubits: int) -> tuple[int, ...]:
    listed = tuple(given) if np.iterable(given) and not isinstance(given, str) else (given,)
    for qubit in listed:
        if not isinstance(qubit, numbers.Integral) or not 0 <= int(qubit) < qubits:
            raise ArgumentError(f"there is no qubit {qubit!r:.20}; use 0 to {qubits - 1}")
    if len(set(listed)) < len(listed):
        raise ArgumentError(f"a qubit is named twice in {listed!r:.60}")
    return tuple(map(int, listed))


def as_codes(words: list[str], qubits: int) -> Array:
    """Give a row of character codes for each word."""
    return np.frombuffer("".join(words).encode(), np.uint8).reshape(len(words), qubits)


def _of_strings(terms: Mapping[str, Any], qubits: int) -> Observable:
    codes = as_codes([checked_word(word, "paulis", LETTERS, qubits) for word in terms], qubits)
    letters = np.searchsorted(as_codes([LETTERS], 4)[0], codes).astype(np.uint8)
    return Observable(letters, _coefficients(terms.values()), [])


def _of_sparse(given: Any) -> Observable:
    """Read a `SparseObservable`, whose codes are 1 to 3 for Z, X and Y, and more for projectors."""
    codes, qubits, bounds = (
        np.array(x[:], int) for x in (given.bit_terms, given.indices, given.boundaries)
    )
    weights, owners = _coefficients(given.coeffs[:]), np.arange(len(given)).repeat(np.diff(bounds))
    letters = np.zeros((len(given), given.num_qubits), np.uint8)
    letters[owners, qubits] = np.array([0, 3, 1, 2])[codes & 3]
    others = np.unique(owners[codes > 3]).tolist()
    products: list[tuple[complex, Factors]] = []
    for position in others:
        factors = zip(given[position].indices, given[position].bit_labels(), strict=True)
        products.append((weights[position], {(int(x),): _MATRICES[y] for x, y in factors}))
    return Observable(np.delete(letters, others, axis=0), np.delete(weights, others), products)


def _of_product(given: Mapping[Any, Any], qubits: int) -> Observable:
    by_place = {checked_qubits(key, qubits): factor for key, factor in given.items()}
    checked_qubits([qubit for key in given for qubit in checked_qubits(key, qubits)], qubits)
    factors = dict(_factors(by_place))
    if all(isinstance(factor, str) for factor in given.values()):
        return _of_strings({"".join(by_place.get((x,), "I") for x in range(qubits)): 1}, qubits)
    return Observable(np.zeros((0, qubits), np.uint8), np.zeros(0, complex), [(1, factors)])


def _factors(given: Factors) -> Iterator[tuple[tuple[int, ...], Array]]:
    for place, factor in given.items():
        name, size = f"qubit {', '.join(map(str, place))}", 1 << len(place)
        if not 0 < len(place) <= MAX_FACTOR_QUBITS:
            raise ArgumentError(f"a matrix may act on 1 to {MAX_FACTOR_QUBITS} qubits")
        if isinstance(factor, str):
            if factor not in [*LETTERS] or size != 2:
                raise ArgumentError(
                    f"{name} has {factor!r:.20}; use one of I, X, Y, Z, or a matrix"
                )
            factor = _MATRICES[factor]
        elif hasattr(factor, "reverse_qargs"):  # Qiskit's first qubit is its least significant.
            place, factor = place[::-1], factor.to_matrix()
        try:
            matrix = np.array(factor, complex)
        except (TypeError, ValueError):
            matrix = np.zeros(0)
        if matrix.shape != (size, size) or not np.isfinite(matrix).all():
            raise ArgumentError(f"{name} needs a {size} by {size} matrix of finite numbers")
        yield place, matrix


def _coefficients(given: Any) -> Array:
    try:
        values = np.fromiter(given, complex)
    except (TypeError, ValueError, RuntimeError):
        raise ArgumentTypeError("the observable's coefficients must be plain numbers") from None
    if not np.isfinite(values).all():
        raise ArgumentError("the observable has a coefficient that is not finite")
    return values
