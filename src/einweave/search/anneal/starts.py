"""Random starting trees, each swept along a different smooth field over the network."""

import numpy as np

from einweave.search.anneal.compiled import Floats, Integers, kernel
from einweave.search.anneal.elimination import eliminate
from einweave.search.anneal.hypergraph import ONE_BIT, Hypergraph


def smooth_field(graph: Hypergraph, rng: np.random.Generator, rounds: int) -> Floats:
    field = rng.normal(size=len(graph.weights))
    _diffuse(graph, field, field.copy(), np.empty(len(graph.label_starts) - 1), rounds)
    return field


def start(
    graph: Hypergraph, field: Floats, pull: float, thrift: float, rng: np.random.Generator
) -> Integers:
    rank = np.argsort(np.argsort(field, kind="stable")) / len(field)
    return eliminate(graph, ONE_BIT * (pull * rank + rng.random(len(field))), thrift)


@kernel
def _diffuse(
    graph: Hypergraph, field: Floats, previous: Floats, means: Floats, rounds: int
) -> None:
    for done in range(rounds):
        momentum = done / (done + 5)
        for tensor in range(len(means)):
            start, stop = graph.label_starts[tensor], graph.label_starts[tensor + 1]
            total = 0.0
            for entry in range(start, stop):
                total += field[graph.labels[entry]]
            means[tensor] = total / (stop - start)
        for label in range(len(field)):
            start, stop = graph.holder_starts[label], graph.holder_starts[label + 1]
            total = 0.0
            for entry in range(start, stop):
                total += means[graph.holders[entry]]
            mean = total / (stop - start)
            field[label] = mean + momentum * (mean - previous[label])
            previous[label] = mean
