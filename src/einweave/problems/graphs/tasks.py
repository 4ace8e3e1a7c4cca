"""The public functions for graphs."""

import itertools
from collections.abc import Mapping
from typing import Any, Unpack

from einweave._support.units import as_float
from einweave.errors import ArgumentError
from einweave.problems import asking, models
from einweave.problems.answers import Ensemble, Optimum, Polynomial
from einweave.problems.asking import Asking
from einweave.problems.factors.terms import FORBIDDEN
from einweave.problems.factors.views import WeightView
from einweave.problems.graphs.sources import Columns, as_graph
from einweave.problems.model import SIGNS, Model, parts_of
from einweave.problems.problem import Problem
from einweave.problems.questions.sums import check_samples
from einweave.problems.solver import Solver, TaskOptions
from einweave.semiring import Array

MAX_DEGREE = 1_000_000


def _spin_glass(graph: Any, fields: Any = None, **layout: Any) -> Model:
    """Read a graph first, since an edge from a tuple to a number would pass for a term."""
    return models.spin_glass(as_graph(graph, True, fields, **layout))


_BUILDERS: dict[str, Any] = {
    "independent-set": models.independent_set,
    "max-cut": models.max_cut,
    "spin-glass": _spin_glass,
}


def independent_set(
    graph: Any,
    *,
    weights: Mapping[Any, float] | None = None,
    solution: bool = True,
    count: bool = False,
    samples: int = 0,
    format: str | None = None,
    columns: Columns = None,
    **options: Unpack[TaskOptions],
) -> Optimum:
    """Find the heaviest set of vertices with no edge among them.

    Parameters
    ----------
    graph : a file's name, a networkx graph, or edges as `(u, v)` or `(u, v, weight)`
    weights : a number for each vertex, which is otherwise the graph's own, or 1
    solution : whether to list the vertices of one optimum; the value alone is quicker
    count : whether to count the optimal assignments
    samples : how many optimal assignments to draw, uniformly
    format : what an edge list starts with: an edge ("edges"), a header ("table") or counts ("gset")
    columns : an edge list's two ends and any weight, by name or by position from 1
    options : see `help(ew.problems)`

    >>> import einweave as ew
    >>> ew.problems.independent_set([("a", "b"), ("b", "c")], weights={"b": 5})
    Optimum(value=5, solution=['b'], count=None)
    """
    solver = Solver(options)
    model = models.independent_set(graph, weights=weights, format=format, columns=columns)
    return _optimum(solver, model, solution, count, samples)


def max_cut(
    graph: Any,
    *,
    solution: bool = True,
    count: bool = False,
    samples: int = 0,
    format: str | None = None,
    columns: Columns = None,
    **options: Unpack[TaskOptions],
) -> Optimum:
    """Split the vertices of `graph` into two sides, with the heaviest set of edges between them.

    A `solution` lists one side, so a cut and its mirror image `count` as two. `samples`, `format`,
    `columns` and `options` are as in `independent_set`.

    >>> import einweave as ew
    >>> ew.problems.max_cut([("a", "b", 2), ("b", "c", 3), ("c", "a", 1)]).value
    5
    """
    solver = Solver(options)
    model = models.max_cut(graph, format=format, columns=columns)
    return _optimum(solver, model, solution, count, samples)


def spin_glass(
    graph: Any,
    *,
    fields: Mapping[Any, float] | None = None,
    solution: bool = True,
    count: bool = False,
    samples: int = 0,
    format: str | None = None,
    columns: Columns = None,
    **options: Unpack[TaskOptions],
) -> Optimum:
    """Find the least sum of J s s over edges and h s over vertices, for spins s of 1 and -1.

    In `graph`, an edge's weight is its J, and that of a loop or a vertex is an h. `fields` maps
    vertices to their h. A `solution` lists the spins that are 1. `count`, `samples`, `format`,
    `columns` and `options` are as in `independent_set`.

    >>> import einweave as ew
    >>> ew.problems.spin_glass([("a", "b", 2)], fields={"a": 1})
    Optimum(value=-3, solution=['b'], count=None)
    """
    solver = Solver(options)
    model = _spin_glass(graph, fields, format=format, columns=columns)
    return _optimum(solver, model, solution, count, samples)


def thermal_ensemble(
    task: str,
    graph: Any,
    temperature: float,
    *,
    samples: int = 0,
    format: str | None = None,
    columns: Columns = None,
    **options: Unpack[TaskOptions],
) -> Ensemble:
    """Compute log10 of the sum of exp(-energy / `temperature`), and draw `samples` of its terms.

    `task` is "spin-glass", or "independent-set" or "max-cut", whose energy is minus the weight.
    `graph`, `format`, `columns` and `options` are as in `independent_set`.

    >>> import einweave as ew
    >>> ew.problems.thermal_ensemble("max-cut", [(0, 1)], 1.0)  # log10(2 + 2e)
    Ensemble(value=0.8713...)
    """
    solver = Solver(options)
    if not isinstance(task, str) or task not in _BUILDERS:
        raise ArgumentError(f"task is {task!r:.60}; pass one of {', '.join(map(repr, _BUILDERS))}")
    if not as_float(temperature) > 0:
        raise ArgumentError(f"temperature is {temperature!r:.60}; pass a number above zero")
    model = _BUILDERS[task](graph, format=format, columns=columns)
    asked, signed = _asking(solver, model, samples), SIGNS[model.sense] * as_float(temperature)
    if not samples:
        return Ensemble(
            asking.partition(asked, WeightView(signed))[0], [], **vars(solver.statistics)
        )
    ((value, _, drawn, _),) = asking.sample(asked, signed, samples)
    if asking.is_too_cold(value):
        raise ArgumentError(
            f"temperature is {temperature!r:.60}, which is too low for fair samples; raise it, or"
            f" sample the optima with {task.replace('-', '_')}"
        )
    return Ensemble(value, _chosen(model, drawn), **vars(solver.statistics))


def independence_polynomial(
    graph: Any,
    *,
    weights: Mapping[Any, float] | None = None,
    format: str | None = None,
    columns: Columns = None,
    **options: Unpack[TaskOptions],
) -> Polynomial:
    """Count the independent sets of `graph` that have each total weight, from zero up.

    `weights` must be whole and not negative. It, `format`, `columns` and `options` are as in
    `independent_set`.

    >>> import einweave as ew
    >>> ew.problems.independence_polynomial([(0, 1), (1, 2)]).value
    [1, 3, 1]
    """
    solver = Solver(options)
    model = models.independent_set(graph, weights=weights, format=format, columns=columns)
    variables, terms = parts_of(model)
    for scope, scores in terms.scores:
        if len(scope) == 1 and (weight := scores[1]) > FORBIDDEN and (weight < 0 or weight % 1):
            raise ArgumentError(
                f"vertex {variables.names[scope[0]]!r:.60} weighs {float(weight):g}, which is no"
                " power in a polynomial; use whole weights from zero up, or the model's spectrum"
            )
    (counts,) = asking.spectrum(_asking(solver, model, 0))
    if (degree := max(counts)) > MAX_DEGREE:
        raise ArgumentError(
            f"the polynomial's degree is over the limit of {MAX_DEGREE:,}; ask for the spectrum of"
            " models.independent_set, which leaves out the zeros"
        )
    return Polynomial(
        [counts.get(power, 0) for power in range(degree + 1)], **vars(solver.statistics)
    )


def _optimum(
    solver: Solver, model: Model, is_solved: bool, is_counted: bool, samples: int
) -> Optimum:
    asked, sign = _asking(solver, model, samples), SIGNS[model.sense]
    with asking.naming_the_best_so_far(lambda states: _chosen(model, [states])[0]):
        found = asking.optimum(asked, sign, is_solved, is_counted, samples)
    ((value, states, drawn, count),) = found
    solution = _chosen(model, [states])[0] if is_solved else None
    return Optimum(value, solution, count, _chosen(model, drawn), **vars(solver.statistics))


def _asking(solver: Solver, model: Model, samples: int) -> Asking:
    _, terms = parts_of(model)
    check_samples(samples, len(terms.extents))
    # Only a loop rules out a state. Checkpoints know its network as it is without propagation.
    has_loop = any(len(x.scope) == 1 and x.scores[1] == FORBIDDEN for x in terms.scores)
    terms.is_propagated = bool(solver.checkpoint) or not has_loop
    return Asking(Problem(terms), solver)


def _chosen(model: Model, rows: Array) -> list[list[Any]]:
    """List the vertices of each row that are chosen, on one side of the cut, or spin up."""
    variables, _ = parts_of(model)
    vertices = variables.names[: len(variables.numbers)]
    return [list(itertools.compress(vertices, row.tolist())) for row in rows]
