"""What a Python user would otherwise run: python -m benchmarks.solvers TASK FILE [EVIDENCE]."""

import json
import resource
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_BYTES = 12 << 30  # A solver that wants more fails, and leaves the machine standing.


def by_integer_programming(task, path):
    """A variable for each vertex, and for cuts and spins one for whether each edge is cut."""
    from scipy import optimize, sparse

    from einweave.problems.graphs.sources import as_graph

    graph = as_graph(path, is_weighted=task != "independent-set")
    number = {vertex: i for i, vertex in enumerate(graph.vertices)}
    gains, rows, constant = [0.0] * len(number), [], 0.0  # A row is coefficients and their bound.
    if task == "independent-set":
        gains = [graph.weights.get(vertex, 1) for vertex in number]
        rows = [({number[u]: 1, number[v]: 1}, int(u != v)) for u, v, _ in graph.edges]
    else:
        for u, v, weight in ((number[u], number[v], float(w)) for u, v, w in graph.edges):
            if u == v:  # A field: the energy is the sum of the weights, less twice the gain.
                gains[u] -= weight * (task == "spin-glass")
                constant -= weight
                continue
            cut, constant = len(gains), constant + weight
            gains.append(weight)
            if weight > 0:
                rows += ({cut: 1, u: -1, v: -1}, 0), ({cut: 1, u: 1, v: 1}, 2)
            else:
                rows += ({cut: -1, u: 1, v: -1}, 0), ({cut: -1, u: -1, v: 1}, 0)
    matrix = sparse.lil_array((len(rows), len(gains)))
    for i, (coefficients, _) in enumerate(rows):
        matrix[i, list(coefficients)] = list(coefficients.values())
    found = optimize.milp(
        -np.array(gains, float),
        integrality=np.ones(len(gains)),
        bounds=optimize.Bounds(0, 1),
        constraints=optimize.LinearConstraint(matrix, ub=[bound for _, bound in rows]),
        options={"mip_rel_gap": 0},
    )
    return {"value": constant + 2 * found.fun if task == "spin-glass" else -found.fun}


def by_junction_tree(task, path, evidence=None):
    """pyAgrum's own reader takes a table's axes in another order, so it is handed the tables.

    They come with the evidence applied, and scaled so that their product does not overflow.
    """
    import pyagrum

    from einweave.problems.factors.graph import FactorGraph
    from einweave.problems.factors.propagation import propagated
    from einweave.problems.inference.tasks import as_evidence, as_numbered

    whole = as_numbered(path)
    left, kept = propagated(whole, as_evidence(evidence, whole.extents))
    states = [kept.get(i, np.arange(extent)) for i, extent in enumerate(whole.extents)]
    model, field = FactorGraph.of(left.extents, left.weights), pyagrum.MarkovRandomField()
    field.beginTopologyTransformation()
    for variable in sorted({x for scope in model.scopes for x in scope}):
        field.add(str(variable), model.extents[variable])
    for scope, table in zip(model.scopes, model.tables(model.scores), strict=True):
        factor = field.addFactor([str(variable) for variable in scope])
        axes = [scope.index(int(name)) for name in reversed(factor.names)]
        factor.fillWith(np.exp(table - table.max()).transpose(axes).ravel().tolist())
    field.endTopologyTransformation()
    inference = pyagrum.ShaferShenoyMRFInference(field)
    inference.makeInference()
    marginals = [
        np.bincount(kept, inference.posterior(str(i)).tolist() if len(kept) > 1 else [1], extent)
        for i, (kept, extent) in enumerate(zip(states, whole.extents, strict=True))
    ]
    return {"marginals": [marginal.tolist() for marginal in marginals]}


class Solver(NamedTuple):
    name: str
    solve: Callable


SOLVERS = {
    **dict.fromkeys(
        ["independent-set", "max-cut", "spin-glass"], Solver("HiGHS", by_integer_programming)
    ),
    "marginals": Solver("pyAgrum", by_junction_tree),
}

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    print(json.dumps(SOLVERS[sys.argv[1]].solve(*sys.argv[1:])))
