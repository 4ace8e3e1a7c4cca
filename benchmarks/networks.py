"""The independent-set network of a graph, and what the benchmarks need to know about a tree."""

import math
from collections import Counter, defaultdict
from importlib import resources

import numpy as np

import einweave as ew
from einweave.problems.graphs.sources import as_graph

DEMO_GRAPH = resources.files("einweave") / "data" / "regular3_200.edges"
BITS = defaultdict(lambda: 2)  # the extents of a graph's labels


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


def plan(operands, labels, output=(), **options):
    interleaved = (x for pair in zip(operands, labels, strict=True) for x in pair)
    return ew.plan(*interleaved, output, **options)


def extents(operands, labels):
    return {
        label: extent
        for operand, term in zip(operands, labels, strict=True)
        for label, extent in zip(term, operand.shape, strict=True)
    }


def steps(labels, path, output=()):
    """Each step's operands, as positions in a growing list, and its result's labels."""
    terms, alive = [tuple(term) for term in labels], list(range(len(labels)))
    holders = Counter(label for term in (*terms, output) for label in term)
    for positions in path:
        consumed = [alive.pop(position) for position in sorted(positions, reverse=True)]
        held = [label for tensor in consumed for label in terms[tensor]]
        holders.subtract(held)
        terms.append(tuple(label for label in dict.fromkeys(held) if holders[label]))
        holders.update(terms[-1])
        alive.append(len(terms) - 1)
        yield consumed, [terms[tensor] for tensor in consumed], terms[-1]


def floor_seconds(
    labels, path, multiply_adds_per_second, elements_per_second, output=(), sizes=BITS
):
    """The sum over steps of the longer of arithmetic at peak and traffic at copy speed."""

    def elements(term):
        return math.prod(sizes[label] for label in term)

    return math.fsum(
        max(
            elements(set().union(*inputs)) / multiply_adds_per_second,
            sum(map(elements, (*inputs, made))) / elements_per_second,
        )
        for _, inputs, made in steps(labels, path, output)
    )


def cotengra_contraction(labels, path, output=(), sizes=BITS):
    """cotengra's own executor on the same tree."""
    import cotengra

    distinct = dict.fromkeys(label for term in labels for label in term)
    symbol = {label: cotengra.get_symbol(number) for number, label in enumerate(distinct)}
    *inputs, result = (tuple(map(symbol.get, term)) for term in (*labels, output))
    lengths = {symbol[label]: sizes[label] for label in distinct}
    return cotengra.ContractionTree.from_path(inputs, result, lengths, path=path).contract
