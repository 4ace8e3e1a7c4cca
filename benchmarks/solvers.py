"""What users would otherwise run: python -m benchmarks.solvers NAME TASK FILE [EVIDENCE]."""

import json
import operator
import resource
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_BYTES = 12 << 30  # A solver that wants more fails, and leaves the machine standing.
CP_SAT_WORKERS = 8  # With fewer, it leaves out the strategies that prove bounds.


class Programme(NamedTuple):
    """Bits whose gains are to add up to the most, and the task's value for that sum."""

    gains: list
    rows: list  # each of coefficients by bit, and the most that they may add up to
    value: Callable


def independent_set(graph):
    number = {vertex: i for i, vertex in enumerate(graph.vertices)}
    rows = [({number[u]: 1, number[v]: 1}, int(u != v)) for u, v, _ in graph.edges]
    return Programme([graph.weights.get(vertex, 1) for vertex in number], rows, float)


def cut(graph, are_spins):
    """A bit for each vertex, and one for whether each edge is cut."""
    number = {vertex: i for i, vertex in enumerate(graph.vertices)}
    gains, rows, constant = [0.0] * len(number), [], 0.0
    for u, v, weight in ((number[u], number[v], float(w)) for u, v, w in graph.edges):
        if u == v:  # A field: the energy is the sum of the weights, less twice the gain.
            gains[u] -= weight * are_spins
            constant -= weight
            continue
        edge, constant = len(gains), constant + weight
        gains.append(weight)
        if weight > 0:
            rows += ({edge: 1, u: -1, v: -1}, 0), ({edge: 1, u: 1, v: 1}, 2)
        else:
            rows += ({edge: -1, u: 1, v: -1}, 0), ({edge: -1, u: -1, v: 1}, 0)
    return Programme(gains, rows, lambda gain: constant - 2 * gain if are_spins else gain)


def qubo(bits, terms):
    """A bit for each variable, and one for each product."""
    number = {bit: i for i, bit in enumerate(bits)}
    gains, rows = [0.0] * len(number), []
    for u, v, entry in ((number[u], number[v], float(x)) for (u, v), x in terms):
        if u == v:
            gains[u] -= entry
            continue
        both = len(gains)
        gains.append(-entry)
        if entry < 0:
            rows += ({both: 1, u: -1}, 0), ({both: 1, v: -1}, 0)
        else:
            rows.append(({both: -1, u: 1, v: 1}, 1))
    return Programme(gains, rows, operator.neg)


def as_programme(task, path):
    from einweave.problems.graphs.qubo import read_qubo
    from einweave.problems.graphs.sources import as_graph

    if task == "qubo":
        return qubo(*read_qubo(path))
    if task == "independent-set":
        return independent_set(as_graph(path, is_weighted=False))
    return cut(as_graph(path, is_weighted=True), task == "spin-glass")


def by_highs(task, path):
    from scipy import optimize, sparse

    gains, rows, value = as_programme(task, path)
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
    return {"value": value(-found.fun)}


def by_cp_sat(task, path):
    from ortools.sat.python import cp_model

    gains, rows, value = as_programme(task, path)
    model, solver = cp_model.CpModel(), cp_model.CpSolver()
    bits = [model.new_bool_var("") for _ in gains]
    for coefficients, bound in rows:
        model.add(sum(c * bits[i] for i, c in coefficients.items()) <= bound)
    model.maximize(cp_model.LinearExpr.weighted_sum(bits, [*map(float, gains)]))
    solver.parameters.num_workers = CP_SAT_WORKERS
    assert solver.solve(model) == cp_model.OPTIMAL
    return {"value": value(solver.objective_value)}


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


INTEGER_TASKS = "independent-set", "max-cut", "spin-glass", "qubo"
SOLVERS = {
    **{task: {"HiGHS": by_highs, "CP-SAT": by_cp_sat} for task in INTEGER_TASKS},
    "marginals": {"pyAgrum": by_junction_tree},
}

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    _, name, task, *files = sys.argv
    print(json.dumps(SOLVERS[task][name](task, *files)))
