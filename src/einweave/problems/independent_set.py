"""The heaviest set of vertices with no edge among them, as a max-plus network.

Each vertex is a label that says whether it is chosen. Its vector gives the weight for choosing it,
and each edge's matrix forbids choosing both ends (Liu, Gao, Cain, Lukin and Wang, 2023).
"""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from einweave.frontend.plan import plan
from einweave.frontend.report import Cost
from einweave.problems.dimacs import find_header, read_dimacs
from einweave.problems.edge_list import read_edge_list
from einweave.problems.graph import Graph
from einweave.problems.text import TextFile
from einweave.semiring import Array


@dataclass(frozen=True)
class Solution:
    value: float
    cost: Cost
    device: str
    plan_seconds: float
    run_seconds: float


def read_graph(path: Path) -> Graph:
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


def solve_independent_set(graph: Graph, **options: Any) -> Solution:
    """`options` are those of `plan`."""
    operands, labels = independent_set_network(graph)
    began = time.perf_counter()
    arguments = [part for pair in zip(operands, labels, strict=True) for part in pair]
    planned = plan(*arguments, (), semiring="max-plus", **options)
    planned_at = time.perf_counter()
    value = np.asarray(planned(*operands)).item()
    seconds = planned_at - began, time.perf_counter() - planned_at
    value = int(value) if value == int(value) else value
    return Solution(value, planned.cost, planned.device, *seconds)
