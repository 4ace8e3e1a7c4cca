"""Networks for the search's tests, and slow, plain ways to judge a tree."""

import itertools
import math
import random

from einweave.network import Network
from einweave.search import Rates

CPU = Rates(4e10, 5e9, 3e-6)
GPU = Rates(1.5e13, 7e11, 3e-6)
# Arithmetic, traffic and launches all matter to small networks at these rates.
SLOW = Rates(100.0, 30.0, 0.5)


def network_of(equation, default=2, **sizes):
    terms, output = equation.split("->")
    inputs = tuple(map(tuple, terms.split(",")))
    extents = {label: sizes.get(label, default) for term in inputs for label in term}
    return Network(inputs, tuple(output), extents)


def random_network(seed, operands, extents=(1, 2, 3, 5, 8), most_rank=4):
    """Has scalars, diagonals, labels on one operand or many, and disconnected parts."""
    rng = random.Random(seed)
    labels = range(rng.randint(operands, 2 * operands))
    inputs = tuple(tuple(rng.choices(labels, k=rng.randint(0, most_rank))) for _ in range(operands))
    used = sorted({label for term in inputs for label in term})
    output = tuple(rng.choices(used, k=rng.randint(0, 3))) if used else ()
    return Network(inputs, output, {label: rng.choice(extents) for label in used})


def lattice(rows, columns, extent=2):
    """A tensor at each site of a grid, and a label on each bond."""
    terms = {site: [] for site in itertools.product(range(rows), range(columns))}
    sizes = {}
    for row, column in terms:
        for other in ((row + 1, column), (row, column + 1)):
            if other in terms:
                terms[row, column].append(len(sizes))
                terms[other].append(len(sizes))
                sizes[len(sizes)] = extent
    return Network(tuple(map(tuple, terms.values())), (), sizes)


def step(network, taken, others):
    """The labels that a step leaves, and its (multiply-adds, elements moved, elements made)."""
    labels = frozenset().union(*taken)
    kept = labels & frozenset(network.output).union(*others)
    moved = sum(map(network.elements, [*taken, kept]))
    return kept, (network.elements(labels), moved, network.elements(kept))


def counts_of(tree):
    """Each step's counts. Fails unless the steps use every tensor once and leave one."""
    live = dict(enumerate(map(frozenset, tree.network.inputs)))
    counts = []
    for made, tensors in enumerate(tree.steps, len(live)):
        assert len(tensors) in (1, 2)
        taken = [live.pop(tensor) for tensor in tensors]
        live[made], count = step(tree.network, taken, live.values())
        counts.append(count)
    assert counts
    assert list(live.values()) == [frozenset(tree.network.output)]
    return counts


def value(counts, minimize, rates):
    if minimize == "memory":
        return max(made for _, _, made in counts)
    if minimize == "multiply-adds":
        return sum(work for work, _, _ in counts)
    return sum(
        work / rates.multiply_adds_per_second
        + moved / rates.elements_per_second
        + rates.seconds_per_step
        for work, moved, _ in counts
    )


def brute_force(network, minimize, rates):
    """The least value over every sequence of one-tensor and two-tensor steps."""
    join = max if minimize == "memory" else lambda first, rest: first + rest
    known = {}

    def least(terms):
        key = tuple(sorted(tuple(sorted(term)) for term in terms))
        if key not in known:
            known[key] = min(options(terms), default=math.inf) if len(terms) > 1 else 0
        return known[key]

    def options(terms):
        for size in (1, 2):
            for chosen in itertools.combinations(range(len(terms)), size):
                others = [term for index, term in enumerate(terms) if index not in chosen]
                kept, count = step(network, [terms[index] for index in chosen], others)
                if size == 2 or kept != terms[chosen[0]]:
                    yield join(value([count], minimize, rates), least([*others, kept]))

    return least(list(map(frozenset, network.inputs)))
