"""Polynomials to minimise: in spins of -1 and 1, and in bits."""

import numbers
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from einweave._support.arrays import check_dense
from einweave.errors import ArgumentError, ArgumentTypeError, ShapeError
from einweave.problems.factors.constraints import MAX_TABLE_BITS
from einweave.problems.factors.exact import exact
from einweave.problems.factors.terms import Constraint
from einweave.problems.graphs.qubo import read_qubo
from einweave.problems.graphs.sources import Columns, as_graph
from einweave.problems.model import Model, parts_of
from einweave.problems.models.building import Term, add_auxiliary, add_multiples
from einweave.problems.text import MAX_VARIABLES, is_path

_PRODUCTS = {
    order: np.prod(2 * np.indices((2,) * order) - 1, axis=0).tolist()
    for order in range(MAX_TABLE_BITS + 1)
}


def spin_glass(
    terms: Any,
    *,
    fields: Mapping[Any, float] | None = None,
    format: str | None = None,
    columns: Columns = None,
) -> Model:
    """Build a sum of couplings times products of spins, whose states are -1 and 1. Least is best.

    `terms` maps tuples of any number of spins to their couplings, or lists such pairs. Or it is a
    graph, with `format` and `columns` as in `independent_set`: an edge's weight is its coupling,
    and that of a loop or a vertex is a field. `fields` maps spins to theirs. Scores are energies,
    so the Boltzmann distribution at T takes `temperature=-T`.

    >>> import einweave as ew
    >>> ew.problems.models.spin_glass({("a", "b", "c"): -1, ("a",): 2, ("b",): 0.5}).optimum()
    Optimum(value=-3.5, solution={'a': -1, 'b': -1, 'c': 1}, count=None)
    """
    terms = list(terms) if isinstance(terms, Iterator) else terms
    is_mapped = isinstance(terms, dict) and not hasattr(terms, "shape")
    is_graph = not (is_mapped or (isinstance(terms, list | tuple) and all(map(_is_term, terms))))
    graph = as_graph(terms if is_graph else [], True, fields, format, columns)
    given = [] if is_graph else _terms(terms)
    model = Model("min")
    for spin in dict.fromkeys([*(spin for names, _ in given for spin in names), *graph.vertices]):
        model.add_variable(spin, (-1, 1))
    products: list[Term] = [*(((v,), field) for v, field in graph.weights.items()), *given]
    products += (((u,) if u == v else (u, v), coupling) for u, v, coupling in graph.edges)
    add_multiples(model, (x for x in products if len(x[0]) <= MAX_TABLE_BITS), _PRODUCTS)
    variables, numbered = parts_of(model)  # A term of more spins is their parity.
    for names, coupling in (x for x in products if len(x[0]) > MAX_TABLE_BITS):
        scope = *variables.scope(names), add_auxiliary(model, [coupling, -coupling])
        values = (*[(1, 0)] * len(names), (0, 1))  # The new bit says whether the product is -1.
        numbered.constraints.append(Constraint(scope, values, 0, 0, modulus=2))
    return model


def qubo(matrix: Any) -> Model:
    """Build x'Qx, for a vector x of bits. The least is best.

    `matrix` is Q as a square array, whose variables are numbered from 0, or a dict from pairs of
    names to its entries. Or it is the name of a file, which has one triangle of a symmetric Q.

    >>> import einweave as ew
    >>> ew.problems.models.qubo([[-1, 3], [0, -2]]).optimum()
    Optimum(value=-2, solution={0: 0, 1: 1}, count=None)
    """
    bits: Iterable[Any]
    if is_path(matrix):
        bits, terms = read_qubo(matrix)
    elif isinstance(matrix, Mapping) and not hasattr(matrix, "shape"):
        if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in matrix):
            raise ArgumentTypeError("each key of a QUBO must be a pair of names, as in {(0, 1): 2}")
        bits, terms = [bit for pair in matrix for bit in pair], list(matrix.items())
    else:
        bits, terms = _entries(matrix)
    model = Model("min")
    for bit in dict.fromkeys(bits):
        model.add_variable(bit)
    products = ((tuple(dict.fromkeys(pair)), exact(entry)) for pair, entry in terms)
    add_multiples(model, products, {1: [0, 1], 2: [[0, 0], [0, 1]]})
    return model


def _is_term(item: Any) -> bool:
    match item:
        case [tuple() | list(), numbers.Real() | Decimal()]:
            return True
    return False


def _terms(given: Any) -> list[Term]:
    terms: list[Term] = []
    for item in given.items() if isinstance(given, Mapping) else given:
        if not _is_term(item):
            raise ArgumentTypeError(
                f"{item!r:.60} is not a term; map a tuple of spins to a number, as in {{(0, 1): 2}}"
            )
        terms.append((tuple(item[0]), exact(item[1])))
    return terms


def _entries(matrix: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """List a square matrix's rows, and the entries that are not zero."""
    if hasattr(matrix, "tocoo"):
        shape, sparse = matrix.shape, matrix.tocoo()
        places, entries = sparse.coords, sparse.data
    else:
        check_dense(matrix, "the matrix", "pass a plain array")
        dense = np.array(matrix, object if isinstance(matrix, list | tuple) else None)
        shape, dense = dense.shape, np.atleast_1d(dense)
        places, entries = np.nonzero(dense != 0), dense[dense != 0]
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ShapeError(f"Q has shape {shape}; pass a square matrix, a dict or a file's name")
    if shape[0] > MAX_VARIABLES:
        raise ArgumentError(f"the limit is {MAX_VARIABLES:,} variables")
    pairs = zip(*(x.tolist() for x in places), strict=True)
    return range(shape[0]), list(zip(pairs, entries, strict=True))
