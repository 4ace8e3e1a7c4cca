"""A state-vector simulator with the gates' textbook matrices, which owes nothing to Qiskit.

A step is (name, parameters, qubits), and a matrix's first qubit is its most significant.
"""

import inspect

import numpy as np
from numpy import cos, exp, pi, sin

PAULIS = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}
ONE, X, Y, Z = PAULIS.values()
H = (X + Z) / np.sqrt(2)
ROOT_X = ((1 + 1j) * ONE + (1 - 1j) * X) / 2
SWAP = np.eye(4)[[0, 2, 1, 3]]


def u(theta, phi, lam):
    c, s = cos(theta / 2), sin(theta / 2)
    return np.array([[c, -exp(1j * lam) * s], [exp(1j * phi) * s, exp(1j * (phi + lam)) * c]])


def phase(angle):
    return np.diag([1, exp(1j * angle)])


def rotation(pauli, angle):
    return cos(angle / 2) * np.eye(len(pauli)) - 1j * sin(angle / 2) * pauli


def controlled(*blocks, controls=1):
    """The blocks act for the last states of the controls, and nothing does for the others."""
    last = sum(np.kron(np.diag(row), x) for row, x in zip(np.eye(len(blocks)), blocks, strict=True))
    matrix = np.eye(len(blocks[0]) << controls, dtype=complex)
    matrix[-len(last) :, -len(last) :] = last
    return matrix


GATES = {
    "U": u,
    "u": u,
    "u3": u,
    "u2": lambda phi, lam: u(pi / 2, phi, lam),
    "u1": phase,
    "p": phase,
    "u0": lambda _: ONE,
    "id": lambda: ONE,
    "x": lambda: X,
    "y": lambda: Y,
    "z": lambda: Z,
    "h": lambda: H,
    "s": lambda: phase(pi / 2),
    "sdg": lambda: phase(-pi / 2),
    "t": lambda: phase(pi / 4),
    "tdg": lambda: phase(-pi / 4),
    "sx": lambda: ROOT_X,
    "sxdg": lambda: ROOT_X.conj(),
    "rx": lambda angle: rotation(X, angle),
    "ry": lambda angle: rotation(Y, angle),
    "rz": lambda angle: rotation(Z, angle),
    "CX": lambda: controlled(X),
    "cx": lambda: controlled(X),
    "cy": lambda: controlled(Y),
    "cz": lambda: controlled(Z),
    "ch": lambda: controlled(H),
    "csx": lambda: controlled(ROOT_X),
    "crx": lambda angle: controlled(rotation(X, angle)),
    "cry": lambda angle: controlled(rotation(Y, angle)),
    "crz": lambda angle: controlled(rotation(Z, angle)),
    "cu1": lambda angle: controlled(phase(angle)),
    "cp": lambda angle: controlled(phase(angle)),
    "cu3": lambda theta, phi, lam: controlled(u(theta, phi, lam)),
    "cu": lambda theta, phi, lam, gamma: controlled(exp(1j * gamma) * u(theta, phi, lam)),
    "swap": lambda: SWAP,
    "rxx": lambda angle: rotation(np.kron(X, X), angle),
    "rzz": lambda angle: rotation(np.kron(Z, Z), angle),
    "ccx": lambda: controlled(X, controls=2),
    "cswap": lambda: controlled(SWAP),
    "rccx": lambda: controlled(Z, Y, controls=2),
    "rc3x": lambda: controlled(1j * Z, 1j * Y, controls=3),
    "c3x": lambda: controlled(X, controls=3),
    "c3sqrtx": lambda: controlled(ROOT_X, controls=3),
    "c4x": lambda: controlled(X, controls=4),
}
HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'


def random_step(rng, name, qubits):
    """Half of the angles are multiples of pi / 2, which put zeros into the matrices."""
    angles = [
        float(rng.uniform(-7, 7) if rng.random() < 0.5 else rng.integers(-4, 5) * pi / 2)
        for _ in inspect.signature(GATES[name]).parameters
    ]
    width = len(GATES[name](*angles)).bit_length() - 1
    return name, angles, rng.permutation(qubits)[:width].tolist()


def random_steps(rng, qubits, count, names=tuple(GATES)):
    return [random_step(rng, name, qubits) for name in rng.choice(names, count)]


def as_qasm(qubits, steps):
    lines = [
        f"{name}({','.join(map(repr, angles))}) {','.join(f'q[{q}]' for q in targets)};\n"
        for name, angles, targets in steps
    ]
    return f"{HEADER}qreg q[{qubits}];\n{''.join(lines)}"


def applied(matrix, targets, state):
    moved = np.moveaxis(state, targets, range(len(targets)))
    moved = (matrix @ moved.reshape(len(matrix), -1)).reshape(state.shape)
    return np.moveaxis(moved, range(len(targets)), targets)


def final_state(qubits, steps):
    """An array with an axis for each qubit."""
    state = np.zeros((2,) * qubits, complex)
    state.flat[0] = 1
    for name, angles, targets in steps:
        state = applied(GATES[name](*angles), targets, state)
    return state


def expectation_in(state, paulis):
    other = state
    for qubit, letter in enumerate(paulis):
        other = applied(PAULIS[letter], [qubit], other)
    return np.vdot(state, other).real
