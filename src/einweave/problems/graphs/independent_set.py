"""The heaviest set of vertices with no edge among them, as a max-plus network.

Each vertex is a label that says whether it is chosen. Its vector gives the weight for choosing it,
and each edge's matrix forbids choosing both ends (Liu, Gao, Cain, Lukin and Wang, 2023).
"""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from einweave.files import FilePath
from einweave.network import Equation
from einweave.problems.graphs.dimacs import find_header, read_dimacs
from einweave.problems.graphs.edge_list import read_edge_list
from einweave.problems.graphs.graph import Graph
from einweave.problems.solver import Answer, Options, Solver
from einweave.problems.text import TextFile
from einweave.semiring import Array


@dataclass(frozen=True)
class Optimum(Answer):
    value: float


def read_graph(path: FilePath) -> Graph:
    file = TextFile.read(path)
    header = find_header(file)
    return read_dimacs(file, header) if header else read_edge_list(file)


def independent_set_network(graph: Graph) -> tuple[list[Array], list[tuple[Any, ...]]]:
    """The operands and their labels, in the narrowest dtype that adds the weights exactly."""
    weights = [max(weight, -1) for weight in graph.weights.values()]  # Below zero, never chosen.
    total = sum(map(abs, weights))
    if not all(isinstance(weight, int) for weight in weights):
        dtype = "f8"
    else:
        dtype = "f4" if total <= 2**24 else "f8" if total <= 2**53 else "O"
    edge = np.array([[0, 0], [0, -np.inf]], dtype)
    operands = [np.array([0, weight], dtype) for weight in weights] + [edge] * len(graph.edges)
    labels = [*((vertex,) for vertex in graph.weights), *graph.edges]
    return operands or [np.zeros((), dtype)], labels or [()]


def independent_set(graph: Graph | FilePath, **options: Unpack[Options]) -> Optimum:
    solver = Solver(options)
    graph = graph if isinstance(graph, Graph) else read_graph(graph)
    operands, labels = independent_set_network(graph)
    value = np.asarray(solver.contract(Equation(tuple(labels), ()), operands, "max-plus")).item()
    return Optimum(int(value) if value == int(value) else value, **solver.statistics._asdict())
