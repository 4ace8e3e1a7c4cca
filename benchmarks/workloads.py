"""Contractions from many-body physics and chemistry, as terms, an output and extents."""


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
