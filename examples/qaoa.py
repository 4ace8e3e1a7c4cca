"""QAOA for the maximum cut of a prism: two rings of vertices, joined rung by rung.

python examples/qaoa.py [--vertices 60] [--rounds 2] [--gpu]

A state vector of 60 qubits would take 16 EiB. Each edge's light cone is small, though, so the mean
cut and its gradient are exact and quick. The best angles are then sampled, as a device would be.
"""

import argparse

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp
from scipy.optimize import minimize

import einweave as ew
from einweave.qiskit import Sampler


def prism(vertices):
    rings = [(vertex, (vertex + 2) % vertices) for vertex in range(vertices)]
    return rings + [(vertex, vertex + 1) for vertex in range(0, vertices, 2)]


def ansatz(edges, vertices, rounds):
    circuit, angles = QuantumCircuit(vertices), ParameterVector("angle", 2 * rounds)
    circuit.h(range(vertices))
    for gamma, beta in zip(angles[::2], angles[1::2], strict=True):
        for edge in edges:
            circuit.rzz(-gamma, *edge)
        circuit.rx(2 * beta, range(vertices))
    return circuit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vertices", type=int, default=60, help="an even number")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()
    vertices, device = arguments.vertices, "gpu" if arguments.gpu else "cpu"
    edges = prism(vertices)
    circuit = ansatz(edges, vertices, arguments.rounds)
    terms = [("ZZ", edge, -0.5) for edge in edges] + [("", [], len(edges) / 2)]
    cut = SparsePauliOp.from_sparse_list(terms, vertices)

    def loss(angles):  # Only the first call plans.
        mean = ew.problems.expectation(
            circuit, cut, parameters=angles, gradient=True, device=device
        )
        return -mean.value, -mean.gradient

    best = minimize(loss, np.full(circuit.num_parameters, 0.3), jac=True)
    print(f"mean cut     {-best.fun:.6f}")

    circuit.measure_all()
    shots = Sampler(seed=0, device=device).run([(circuit, best.x)], shots=200).result()[0].data.meas
    sides = shots.to_bool_array(order="little")
    print(f"best sampled {sum(sides[:, a] != sides[:, b] for a, b in edges).max()}")
    print(f"maximum      {ew.problems.max_cut(edges).value}")


if __name__ == "__main__":
    main()
