"""Seeded models that mix every kind of term, each with all its solutions found by brute force."""

import itertools
import math
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import einweave as ew

STATES = [2, 2, 2, 2, 3, 1, ["no", "yes"], ["low", "mid", "high"], [3, -2, 0], [True, False]]
SCALES = [1, 1, Fraction(1, 10), 1000003, 2**30 + 1]


class Solution(NamedTuple):
    states: dict
    score: Fraction
    weight: float

    def term(self, temperature):
        return self.weight * math.exp(self.score / Fraction(temperature))


class Mixed(NamedTuple):
    model: ew.problems.Model
    states: dict  # by variable
    solutions: list
    temperature: float  # at which no term is negligible

    def given(self, evidence):
        return [x for x in self.solutions if evidence.items() <= x.states.items()]

    def evidence(self, rng):
        names = [name for name in self.states if rng.random() < 0.25]
        return {name: self.states[name][rng.integers(len(self.states[name]))] for name in names}


def mixed_model(seed, size=8, scale=None):
    rng, model = np.random.default_rng(seed), ew.problems.Model(["max", "min"][seed % 2])
    scale = scale or SCALES[rng.integers(len(SCALES))]
    states = {}
    for name in [("site", i) if i % 3 else f"x{i}" for i in range(size)]:
        model.add_variable(name, given := STATES[rng.integers(len(STATES))])
        states[name] = list(range(given)) if isinstance(given, int) else given

    def some(least, most):
        names = list(states)
        return [names[i] for i in rng.permutation(size)[: rng.integers(least, most + 1)]]

    def value(assignment, name):
        state = assignment[name]
        return states[name].index(state) if isinstance(state, str) else state

    def table(names, entries, zero):
        shape = [len(states[name]) for name in names]
        picks = [zero if names and rng.random() < 0.06 else entries() for _ in np.ndindex(*shape)]
        made = np.array(picks, object).reshape(shape)
        return made, lambda x: made[tuple(states[name].index(x[name]) for name in names)]

    scores, weights, tests = [], [], []
    for _ in range(rng.integers(6)):
        names = some(0, 3)
        made, read = table(
            names, lambda: scale * int(rng.integers(-2, 3)) + rng.integers(2).item(), -math.inf
        )
        floats = [float(x) if isinstance(x, Fraction) else x for x in made.flat]
        model.add_scores(names, np.array(floats, object).reshape(made.shape).tolist())
        scores.append(read)
    for _ in range(rng.integers(4)):
        names = some(0, 3)
        made, read = table(names, lambda: rng.uniform(0.1, 3), 0.0)
        model.add_weights(names, made.astype(float))
        weights.append(read)
    for _ in range(rng.integers(3)):
        clause = {x: states[x][rng.integers(len(states[x]))] for x in some(2, size)}
        model.add_clause(clause)
        tests.append(lambda x, clause=clause: bool(clause.items() & x.items()))
    for _ in range(rng.integers(3)):
        names, odd = some(2, size), int(rng.integers(2))
        model.add_parity(names, odd=bool(odd))
        tests.append(lambda x, names=names, odd=odd: sum(value(x, y) for y in names) % 2 == odd)
    for _ in range(rng.integers(3)):
        most = [2, 4, 40, 3000][rng.integers(4)]
        terms = {name: int(rng.integers(-most, most + 1)) for name in some(1, size)}
        centre = sum(c * value({x: states[x][0]}, x) for x, c in terms.items())
        bounds = centre - int(rng.integers(2 * most)), centre + int(rng.integers(2 * most))
        low, high = [bounds, (None, bounds[1]), (bounds[0], None)][rng.integers(3)]
        model.add_linear(terms, low, high)
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        tests.append(
            lambda x, t=terms, b=bounds: b[0] <= sum(c * value(x, y) for y, c in t.items()) <= b[1]
        )

    solutions = []
    for row in itertools.product(*states.values()):
        if all(test(x := dict(zip(states, row, strict=True))) for test in [bool, *tests]):
            score, weight = sum(read(x) for read in scores), math.prod(read(x) for read in weights)
            if weight and score > -math.inf:
                solutions.append(Solution(x, Fraction(score), weight))
    return Mixed(model, states, solutions, 2.0 * max(scale, 1))


def key_of(states):
    return tuple(states.values())


def as_given(score):
    return int(score) if score.denominator == 1 else float(score)


def check_optimum(answer, solutions, sense):
    if not solutions:
        assert (answer.solution, answer.count, answer.samples) == (None, 0, [])
        assert answer.value == (-math.inf if sense == "max" else math.inf)
        return
    best = {"max": max, "min": min}[sense](x.score for x in solutions)
    optima = {key_of(x.states): x.weight for x in solutions if x.score == best}
    assert (answer.value, answer.count) == (as_given(best), len(optima))
    assert optima[key_of(answer.solution)] == pytest.approx(max(optima.values()))
    assert all(key_of(sample) in optima for sample in answer.samples)


def check_best(answer, solutions, sense, k):
    sign, by_states = 1 if sense == "min" else -1, {key_of(x.states): x for x in solutions}
    wanted = sorted(solutions, key=lambda x: (sign * x.score, -x.weight))[:k]
    got = [by_states.pop(key_of(states)) for states in answer.solutions]
    assert answer.value == [as_given(x.score) for x in wanted]
    assert [x.score for x in got] == [x.score for x in wanted]
    assert_allclose([x.weight for x in got], [x.weight for x in wanted])


def totals_by(solutions, names, temperature):
    totals = Counter()
    for x in solutions:
        totals[tuple(x.states[name] for name in names)] += x.term(temperature)
    return totals


def distribution(mixed, solutions, names):
    totals = totals_by(solutions, names, mixed.temperature)
    table = [totals[row] for row in itertools.product(*(mixed.states[name] for name in names))]
    return np.reshape(table, [len(mixed.states[name]) for name in names]) / totals.total()


def check_every_question(mixed, cases, names, k=7, **options):
    """Ask with a list of evidence, and compare each answer with brute force."""
    model, sense, temperature = mixed.model, mixed.model.sense, mixed.temperature
    other, given = {"max": "min", "min": "max"}[sense], list(map(mixed.given, cases))
    options["evidence"], warm = cases, {"temperature": temperature}

    def each(answers):
        return zip(answers, given, strict=True)

    for answer, solutions in each(model.optimum(count=True, samples=3, **options)):
        check_optimum(answer, solutions, sense)
    for answer, solutions in each(model.optimum(other, solution=False, **options)):
        scores = [as_given(x.score) for x in solutions]
        none = -math.inf if other == "max" else math.inf
        assert answer.value == {"max": max, "min": min}[other](scores, default=none)
    for answer, solutions in each(model.best(k, **options)):
        check_best(answer, solutions, sense, k)
    for listed, solutions in each(model.solutions(**options)):
        assert Counter(map(key_of, listed)) == Counter(key_of(x.states) for x in solutions)
    for listed, solutions in each(model.solutions(optimal=True, sense="max", **options)):
        best = max((x.score for x in solutions), default=None)
        wanted = Counter(key_of(x.states) for x in solutions if x.score == best)
        assert Counter(map(key_of, listed)) == wanted
    for answer, solutions in each(model.count(**options)):
        assert (answer.value, type(answer.value)) == (len(solutions), int)
    for answer, solutions in each(model.count(over=names, **options)):
        assert answer.value == len(totals_by(solutions, names, temperature))
    for answer, solutions in each(model.spectrum(**options)):
        assert answer.value == Counter(as_given(x.score) for x in solutions)
        assert list(answer.value) == sorted(answer.value)
    for answer, solutions in each(model.partition(temperature, **options)):
        assert 10**answer.value == pytest.approx(
            sum(x.term(temperature) for x in solutions), 1e-9, 0
        )
    for answer, solutions in each(model.marginals(**warm, **options)):
        assert 10**answer.value == pytest.approx(
            sum(x.term(temperature) for x in solutions), 1e-9, 0
        )
        assert [*(answer.marginals or ())] == [*mixed.states] * bool(solutions)
        for name, got in (answer.marginals or {}).items():
            assert_allclose(got, distribution(mixed, solutions, [name]), atol=1e-12, strict=True)
    for answer, solutions in each(model.joint(names, **warm, **options)):
        assert (answer.value is None) == (not solutions)
        if solutions:
            assert_allclose(answer.value, distribution(mixed, solutions, names), atol=1e-12)
    for shown in names, None:
        for answer, solutions in each(model.marginal_map(shown, **warm, **options)):
            totals = totals_by(solutions, mixed.states if shown is None else shown, temperature)
            greatest = pytest.approx(max(totals.values(), default=0), 1e-9, 0)
            assert 10**answer.value == greatest
            assert totals[key_of(answer.solution)] == greatest if totals else not answer.solution
    for answer, solutions in each(model.sample(4, **warm, **options)):
        assert len(answer.samples) == 4 * bool(solutions)
        assert all(sample in [x.states for x in solutions] for sample in answer.samples)
