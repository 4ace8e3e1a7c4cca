"""Answers by looking at every assignment, and a test of whether samples follow a distribution."""

import itertools
import math
from collections import Counter


def graph_objectives(task, vertices, edges, weights):
    """That of each allowed assignment, by the tuple of its chosen vertices."""
    found = {}
    for states in itertools.product((0, 1), repeat=len(vertices)):
        state = dict(zip(vertices, states, strict=True))
        chosen = tuple(v for v in vertices if state[v])
        if task == "max-cut":
            found[chosen] = sum(w for u, v, w in edges if state[u] != state[v])
        elif task == "spin-glass":
            terms = [*edges, *((v, v, h) for v, h in weights.items())]
            found[chosen] = sum(
                w * math.prod(2 * state[x] - 1 for x in {u, v}) for u, v, w in terms
            )
        elif not any(state[u] and state[v] for u, v, _ in edges):
            found[chosen] = sum(weights.get(v, 1) for v in chosen)
    return found


def models_of(variables, clauses):
    choices = ((-x, x) for x in range(1, variables + 1))
    return [x for x in itertools.product(*choices) if all(set(x) & set(c) for c in clauses)]


def joint_weights(extents, tables, evidence):
    return {
        states: math.prod(table[tuple(states[v] for v in scope)] for scope, table in tables)
        for states in itertools.product(*map(range, extents))
        if all(states[v] == state for v, state in evidence.items())
    }


def assert_drawn_from(samples, weights):
    """Pearson's chi-squared test, at four standard deviations by Wilson and Hilferty's formula."""
    seen, scale = Counter(map(tuple, samples)), len(samples) / sum(weights.values())
    assert all(weights.get(outcome, 0) > 0 for outcome in seen)
    cells = [(seen[x], scale * weight) for x, weight in weights.items() if scale * weight >= 5]
    assert len(cells) > 1
    if (rest := len(samples) - sum(expected for _, expected in cells)) >= 1:
        cells.append((len(samples) - sum(count for count, _ in cells), rest))
    statistic = sum((count - expected) ** 2 / expected for count, expected in cells)
    variance = 2 / (9 * (len(cells) - 1))
    assert (statistic / (len(cells) - 1)) ** (1 / 3) < 1 - variance + 4 * math.sqrt(variance)
