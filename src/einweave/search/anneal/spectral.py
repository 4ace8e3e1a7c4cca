"""Spectral embeddings: a coordinate for each label, along which a contraction can sweep.

Diffusion wipes out all but the slowest modes of the network's Laplacian. Their level sets are
short cuts, as in Fiedler's spectral ordering, so a sweep from one to the next keeps tensors small.
"""

import numpy as np

from einweave._support.compiled import kernel
from einweave.search.anneal.hypergraph import (
    Flags,
    Floats,
    Hypergraph,
    Integers,
    Nodes,
    leaf_positions,
)

# Enough for every direction of a three-dimensional lattice, and for some bends.
MODES = 7
# Rounds of diffusion between orthogonalisations. Early ones are few, or the modes of a dense
# network would vanish in rounding errors.
ROUNDS = (8, 16, 32, 64, 128)


def slow_modes(graph: Hypergraph, rng: np.random.Generator, count: int = MODES) -> Floats:
    """Find the Laplacian's slowest modes by subspace iteration: one a row, the slowest first."""
    mass = graph.weights * np.diff(graph.holder_starts)
    modes = rng.normal(size=(1 + count, len(mass)))
    modes[0] = 1  # The constant mode is no use, but the others must be kept clear of it.
    # Diffusion reaches a few hundred tensors. In a longer network this sets the direction.
    ends = _breadth_first(graph, np.arange(len(mass)))[::-1].copy()
    modes[1, _breadth_first(graph, ends)] = np.arange(len(mass))
    for rounds in ROUNDS:
        for index in range(1, len(modes)):
            modes[index] = smoothed(graph, modes[index], rounds)
        for index, mode in enumerate(modes):
            mode /= np.sqrt((mass * mode * mode).sum()) or 1.0
            later = modes[index + 1 :]
            later -= mode * (later * mass * mode).sum(axis=1, keepdims=True)
    return modes[1:]


def smoothed(graph: Hypergraph, embedding: Floats, rounds: int) -> Floats:
    result = embedding.copy()
    _diffuse(graph, result, embedding.copy(), np.empty(graph.tensors), rounds)
    return result


def embedding_of(graph: Hypergraph, children: Nodes) -> Floats:
    """Place each label by when a tree reaches it, taking larger subtrees first."""
    totals = np.add.reduceat(leaf_positions(children)[graph.holders], graph.holder_starts[:-1])
    return totals / np.diff(graph.holder_starts)


def _breadth_first(graph: Hypergraph, sources: Integers) -> Integers:
    """List all the labels, outwards from the first source in each connected part."""
    order = np.empty_like(sources)
    _visit(graph, sources, np.zeros(len(order), np.bool_), np.zeros(graph.tensors, np.bool_), order)
    return order


@kernel
def _visit(
    graph: Hypergraph, sources: Integers, seen: Flags, seen_tensors: Flags, queue: Integers
) -> None:
    head = tail = 0
    for source in sources:
        if not seen[source]:
            seen[source], queue[tail] = True, source
            tail += 1
        while head < tail:
            label = queue[head]
            head += 1
            for index in range(graph.holder_starts[label], graph.holder_starts[label + 1]):
                tensor = graph.holders[index]
                if seen_tensors[tensor]:
                    continue
                seen_tensors[tensor] = True
                for entry in range(graph.label_starts[tensor], graph.label_starts[tensor + 1]):
                    other = graph.labels[entry]
                    if not seen[other]:
                        seen[other], queue[tail] = True, other
                        tail += 1


@kernel
def _diffuse(
    graph: Hypergraph, embedding: Floats, previous: Floats, means: Floats, rounds: int
) -> None:
    """Average from labels to tensors and back. Nesterov's momentum squares the reach."""
    for done in range(rounds):
        momentum = done / (done + 5)
        for tensor in range(len(means)):
            total = mass = 0.0
            for entry in range(graph.label_starts[tensor], graph.label_starts[tensor + 1]):
                label = graph.labels[entry]
                total += graph.weights[label] * embedding[label]
                mass += graph.weights[label]
            means[tensor] = total / mass
        for label in range(len(embedding)):
            start, stop = graph.holder_starts[label], graph.holder_starts[label + 1]
            total = 0.0
            for entry in range(start, stop):
                total += means[graph.holders[entry]]
            mean = total / (stop - start)
            embedding[label] = mean + momentum * (mean - previous[label])
            previous[label] = mean
