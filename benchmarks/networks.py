"""The independent-set network of a graph, and what the benchmarks need to know about its tree."""

import math
from collections import Counter
from importlib import resources

import numpy as np

import einweave as ew
from einweave.problems.graphs.sources import as_graph

DEMO_GRAPH = resources.files("einweave") / "data" / "regular3_200.edges"


def max_plus_network(path):
    """A vector for each vertex and a matrix for each edge, and their labels."""
    graph = as_graph(path, is_weighted=False)
    vectors = [np.float32([0, graph.weights.get(vertex, 1)]) for vertex in graph.vertices]
    operands = vectors + [np.float32([[0, 0], [0, -np.inf]])] * len(graph.edges)
    return operands, [(vertex,) for vertex in graph.vertices] + [x[:2] for x in graph.edges]


def sum_product_network(path):
    """The same graph's independence polynomial, at a point where float32 does not overflow."""
    operands, labels = max_plus_network(path)
    return [np.exp(-x * x).astype("f4") for x in operands], labels


def plan(operands, labels, **options):
    return ew.plan(*(x for pair in zip(operands, labels, strict=True) for x in pair), (), **options)


def steps(labels, path):
    """Each step's operands, as positions in a growing list, and its result's labels."""
    terms, alive = [tuple(term) for term in labels], list(range(len(labels)))
    holders = Counter(label for term in terms for label in term)
    for positions in path:
        consumed = [alive.pop(position) for position in sorted(positions, reverse=True)]
        held = [label for tensor in consumed for label in terms[tensor]]
        holders.subtract(held)
        terms.append(tuple(label for label in dict.fromkeys(held) if holders[label]))
        holders.update(terms[-1])
        alive.append(len(terms) - 1)
        yield consumed, [terms[tensor] for tensor in consumed], terms[-1]


def floor_seconds(labels, path, multiply_adds_per_second, elements_per_second):
    """The sum over steps of the longer of arithmetic at peak and traffic at copy speed."""
    return math.fsum(
        max(
            2 ** len(set().union(*inputs)) / multiply_adds_per_second,
            sum(2 ** len(term) for term in (*inputs, output)) / elements_per_second,
        )
        for _, inputs, output in steps(labels, path)
    )


def cotengra_contraction(labels, path):
    """cotengra's own executor on the same tree."""
    import cotengra

    inputs = [tuple(map(cotengra.get_symbol, term)) for term in labels]
    return cotengra_tree(inputs, (), {label: 2 for term in inputs for label in term}, path).contract


def cotengra_tree(inputs, output, sizes, path):
    import cotengra

    return cotengra.ContractionTree.from_path(inputs, output, sizes, path=path)
