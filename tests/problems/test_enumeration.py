"""Wide models whose constraints allow few assignments."""

import itertools
import math

import numpy as np
import pytest

import einweave as ew
from einweave.problems import enumeration
from einweave.problems.enumeration import search
from tests.problems.mixed import check_every_question, mixed_model

QUEENS = {8: 92, 9: 352, 10: 724}  # OEIS A000170


@pytest.fixture
def stars(monkeypatch):
    """Forces the search on every model that has a constraint, and counts each star's cubes."""
    made, star = [], enumeration.star
    monkeypatch.setattr(enumeration, "MIN_BITS", 1)
    monkeypatch.setattr(enumeration, "_seconds", lambda *_: 1e3)
    monkeypatch.setattr(enumeration, "star", lambda x, y: made.append(len(y)) or star(x, y))
    return made


def queens(side):
    clauses = [[row * side + column + 1 for column in range(side)] for row in range(side)]
    for one, other in itertools.combinations(range(side * side), 2):
        rows, columns = np.abs(np.subtract(divmod(one, side), divmod(other, side)))
        clauses += [[-one - 1, -other - 1]] * bool(0 in (rows, columns) or rows == columns)
    return clauses


@pytest.mark.filterwarnings("ignore:the (model|evidence) is impossible")
@pytest.mark.parametrize("seed", [0, 2, *range(4, 11)])  # The others forbid nothing.
def test_every_question_of_a_star_matches_brute_force(seed, stars):
    rng = np.random.default_rng(seed)
    mixed = mixed_model(seed, int(rng.integers(5, 10)), 10**20 + 1 if seed < 2 else None)
    names = [name for name in mixed.states if rng.random() < 0.4]
    check_every_question(mixed, [{}], names)
    check_every_question(mixed, [mixed.evidence(rng) for _ in range(3)], names)
    assert stars


def test_random_formulas_have_the_counts_of_their_truth_tables(stars):
    rng = np.random.default_rng(0)
    for _ in range(150):
        size = int(rng.integers(4, 13))
        clauses = [
            ((1 + rng.permutation(size)[:length]) * rng.choice([-1, 1], length)).tolist()
            for length in rng.integers(2, 5, rng.integers(size, 5 * size))
        ]
        rows = np.array([*itertools.product([-1, 1], repeat=size)]) * np.arange(1, size + 1)
        wanted = np.all([np.isin(rows, clause).any(axis=1) for clause in clauses], axis=0).sum()
        assert ew.problems.model_count(clauses, variables=size).count == wanted
    assert len(stars) > 75
    assert 0 in stars


@pytest.mark.parametrize("side", QUEENS)
def test_queens_are_counted_and_drawn(side, device):
    answer = ew.problems.model_count(clauses := queens(side), samples=5, device=device)
    assert answer.count == QUEENS[side]
    assert all(set(clause) & set(model) for model in answer.samples for clause in clauses)


@pytest.mark.parametrize("limit", [(search, "MAX_DEPTH", 1), (enumeration, "MAX_ENTRIES", 100)])
def test_a_search_that_gives_up_leaves_the_contraction(limit, stars, monkeypatch):
    monkeypatch.setattr(*limit)
    assert ew.problems.model_count(queens(5)).count == 10
    assert not stars


def test_a_loose_model_is_not_even_priced(monkeypatch):
    monkeypatch.setattr(enumeration, "_seconds", None)
    path = [[-i, -i - 1] for i in range(1, 100)]
    assert ew.problems.model_count(path).count == sum(math.comb(101 - k, k) for k in range(51))
