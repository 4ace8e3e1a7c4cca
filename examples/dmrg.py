"""The ground state of a spin-1/2 Heisenberg chain, by two-site DMRG with labelled tensors.

    python examples/dmrg.py --sites 20 --max-extent 32 [--gpu]

The state is a matrix product state, and the Hamiltonian a matrix product operator. Site n of the
state has the labels ("bond", n), ("spin", n) and ("bond", n + 1). A label that belongs to the bra
ends in a prime.
"""

import argparse

import numpy as np

import einweave as ew

KRYLOV_VECTORS = 6  # Every sweep revisits every pair, so no visit needs to converge.
NEGLIGIBLE = 1e-10


def hamiltonian(sites):
    """The sum of S(n) . S(n + 1) along an open chain, as a tensor for each site."""
    one, z, up = np.eye(2), np.diag([0.5, -0.5]), np.array([[0.0, 1.0], [0.0, 0.0]])
    w = np.zeros((5, 5, 2, 2))
    w[0, :4] = one, up, up.T, z
    w[1:, 4] = up.T / 2, up / 2, z, one
    return [ew.Tensor(w, [("w", n), ("w", n + 1), ("spin'", n), ("spin", n)]) for n in range(sites)]


def neel_state(sites):
    spins = np.eye(2).reshape(2, 1, 2, 1)
    return [
        ew.Tensor(spins[n % 2], [("bond", n), ("spin", n), ("bond", n + 1)]) for n in range(sites)
    ]


def edge(n, channel):
    """The environment beyond an end of the chain, which picks one of the operator's channels."""
    return ew.Tensor(np.eye(5)[channel].reshape(1, 5, 1), [("bond'", n), ("w", n), ("bond", n)])


def primes(ket):
    return {(kind, n): (f"{kind}'", n) for kind, n in ket.labels}


def extended(environment, site, operator):
    return ew.contract(environment, site, operator, site.conj().relabel(primes(site)))


def dot(x, y):
    return (x.conj() @ y).data.item()


def lowest_eigenpair(operators, guess):
    """Lanczos's method, for the operator that is the contraction of `operators`."""
    unprimed = {primed: label for label, primed in primes(guess).items()}
    basis, images, residual = [], [], guess
    while len(basis) < KRYLOV_VECTORS and (norm := dot(residual, residual) ** 0.5) > NEGLIGIBLE:
        basis.append(residual / norm)
        images.append(ew.contract(basis[-1], *operators).relabel(unprimed))
        residual = images[-1]
        for vector in basis * 2:  # The second pass removes what rounding left of the first.
            residual = residual - dot(vector, residual) * vector
    energies, weights = np.linalg.eigh([[dot(x, y) for y in images] for x in basis])
    first, *rest = (weight * vector for weight, vector in zip(weights[:, 0], basis, strict=True))
    return energies[0], sum(rest, first)


def ground_energy(sites, max_extent, sweeps, place=ew.Tensor.cpu):
    """`place` moves a tensor to the device, and all that is computed from it stays there."""
    state, operators = list(map(place, neel_state(sites))), list(map(place, hamiltonian(sites)))
    left, right = {0: place(edge(0, channel=0))}, {sites: place(edge(sites, channel=4))}
    for n in range(sites - 1, 1, -1):
        right[n] = extended(right[n + 1], state[n], operators[n])

    rightwards = [(n, True) for n in range(sites - 1)]
    leftwards = [(n, False) for n in reversed(range(sites - 1))]
    for n, is_rightwards in (rightwards + leftwards) * sweeps:
        local = left[n], operators[n], operators[n + 1], right[n + 2]
        energy, pair = lowest_eigenpair(local, state[n] @ state[n + 1])
        u, s, v = pair.svd(
            [("bond", n), ("spin", n)], ("bond", n + 1), max_extent=max_extent, tolerance=NEGLIGIBLE
        )
        if is_rightwards:
            state[n], state[n + 1] = u, ew.contract(s, v, output=v.labels)
            left[n + 1] = extended(left[n], u, operators[n])
        else:
            state[n], state[n + 1] = ew.contract(u, s, output=u.labels), v
            right[n + 1] = extended(right[n + 2], v, operators[n + 1])
    return energy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sites", type=int, default=20)
    parser.add_argument("--max-extent", type=int, default=32)
    parser.add_argument("--sweeps", type=int, default=4)
    parser.add_argument("--gpu", action="store_true")
    flags = parser.parse_args()
    if flags.sites < 2 or min(flags.max_extent, flags.sweeps) < 1:
        parser.error("--sites must be at least 2, and --max-extent and --sweeps at least 1")
    place = ew.Tensor.gpu if flags.gpu else ew.Tensor.cpu
    print(f"energy {ground_energy(flags.sites, flags.max_extent, flags.sweeps, place):.10f}")
