"""Contractions from many-body physics and chemistry, as terms, an output and extents."""

import itertools

import numpy as np


def dmrg_step(bond=256, operator=5):
    """An effective Hamiltonian applied to two sites of a spin chain."""
    terms = "awb", "bstd", "wxus", "xyvt", "cyd"
    sizes = dict.fromkeys("abcd", bond) | dict.fromkeys("wxy", operator) | dict.fromkeys("stuv", 2)
    return terms, "auvc", sizes


def peps_norm(side=6, bond=3):
    """The overlap of a square lattice's state with itself."""
    terms, sizes = [], {}
    for layer in ("ket", "bra"):
        for x in range(side):
            for y in range(side):
                ends = ((x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1))
                inside = [end for end in ends if min(end) >= 0 and max(end) < side]
                bonds = [(layer, *sorted([(x, y), end])) for end in inside]
                sizes |= dict.fromkeys(bonds, bond) | {(x, y): 2}
                terms.append(((x, y), *bonds))
    return terms, (), sizes


def four_index_transform(orbitals=64):
    """Two-electron integrals, taken to another basis."""
    return ("pqrs", "pi", "qj", "rk", "sl"), "ijkl", dict.fromkeys("pqrsijkl", orbitals)


def tensor_train(batch=4096, rank=32):
    """A layer of 4,096 by 4,096 weights, as four cores, applied to a batch."""
    sizes = dict.fromkeys("ijklacde", 8) | dict.fromkeys("pqr", rank) | {"b": batch}
    return ("bijkl", "aip", "pcjq", "qdkr", "rel"), "bacde", sizes


def triples(occupied=16, virtual=64):
    """One term of coupled cluster's perturbative triples."""
    sizes = dict.fromkeys("ijk", occupied) | dict.fromkeys("abce", virtual)
    return ("ijae", "ebck", "ijkabc"), "", sizes


def grid_matchings(rows, columns, layers):
    """The pairs of qubits in each layer, which take a grid's four matchings in turn."""
    grid = np.arange(rows * columns).reshape(rows, columns)
    matchings = [
        list(zip(x[:, start:-1:2].flat, x[:, start + 1 :: 2].flat, strict=True))
        for start in (0, 1)
        for x in (grid, grid.T)
    ]
    return list(itertools.islice(itertools.cycle(filter(None, matchings)), layers))


def circuit_amplitude(rows=6, columns=6, layers=12):
    """General two-qubit gates between two product states."""
    wires, fresh = list(range(rows * columns)), itertools.count(rows * columns)
    terms = [(wire,) for wire in wires]
    for a, b in itertools.chain(*grid_matchings(rows, columns, layers)):
        before, wires[a], wires[b] = (wires[a], wires[b]), next(fresh), next(fresh)
        terms.append((*before, wires[a], wires[b]))
    return terms + [(wire,) for wire in wires], (), dict.fromkeys(range(next(fresh)), 2)
