import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import einweave as ew
from einweave.errors import FileError
from einweave.problems.formulas.cnf import read_cnf
from einweave.problems.questions import residues
from tests.problems.reference import assert_drawn_from, models_of


def random_formula(seed, variables=10):
    """Clauses of every length, with repeated and opposed literals. The last variable is unused."""
    rng = np.random.default_rng(seed)
    lengths = rng.choice([1, 2, 2, 3, 3, 3, 7], rng.integers(0, 16))
    clauses = [rng.integers(1, variables, n) * rng.choice([-1, 1], n) for n in lengths]
    clauses.append(np.arange(1, variables) * rng.choice([-1, 1], variables - 1))
    weights = {int(x): rng.choice([0, 0.5, 0.5, 2, 3]) for x in rng.choice([-3, -2, 1, 2, 4], 4)}
    return [clause.tolist() for clause in clauses], weights


def log10(number):
    return math.log10(number) if number else -math.inf


def test_small_formulas_match_brute_force(device):
    counts = []
    for seed in range(25):
        clauses, weights = random_formula(seed)
        models = models_of(10, clauses)
        plain = ew.problems.model_count(clauses, variables=10, samples=2, device=device)
        assert (plain.count, plain.value) == (len(models), log10(len(models)))
        assert len(plain.samples) == 2 * bool(models)
        assert all(tuple(sample) in models for sample in plain.samples)
        weighted = ew.problems.model_count(clauses, variables=10, weights=weights, device=device)
        total = sum(math.prod(weights.get(x, 1) for x in model) for model in models)
        assert (weighted.count, weighted.value) == (len(models), pytest.approx(log10(total)))
        counts.append(plain.count)
    assert min(counts) == 0 < max(counts)


@pytest.mark.parametrize("weights", [{}, {1: 0.2, -3: 3, 7: 2, -8: 0.5}])
def test_samples_follow_the_weights(weights, device):
    clauses = [[1, -2, 3, 4, -5, 6], [-1, 2], [-7, -6, 4], [7]]
    terms = {x: math.prod(weights.get(y, 1) for y in x) for x in models_of(9, clauses)}
    options = {"weights": weights, "samples": 4000, "device": device}
    assert_drawn_from(ew.problems.model_count(clauses, variables=9, **options).samples, terms)


def test_a_long_clause_is_counted_in_residues(monkeypatch, device):
    monkeypatch.setattr(residues, "MOST_INTEGER_BYTES", 0)
    assert ew.problems.model_count([range(1, 101)], device=device).count == 2**100 - 1


def test_counts_and_weights_may_pass_the_range_of_floats(saved):
    assert ew.problems.model_count([range(1, 1501)], variables=9000).count == 2**9000 - 2**7500
    impossible = [range(1, 1201), *([a * 1201, b * 1202] for a in (1, -1) for b in (1, -1))]
    assert ew.problems.model_count(impossible).count == 0
    tiny = saved("p cnf 2 1\nc p weight 1 1e-400 0\nc p weight -1 3e-400 0\n1 2 0\n")
    assert ew.problems.model_count(tiny).value == pytest.approx(math.log10(5) - 400)


def test_unit_propagation_leaves_nothing_of_a_wide_formula_to_contract():
    rng = np.random.default_rng(0)
    tangle = [[300, *rng.integers(1, 299, 3).tolist()] for _ in range(3000)]
    assert ew.problems.model_count([*tangle, [-299, 300], [299]]).count == 2**298


@pytest.mark.parametrize(
    "text",
    [
        "p cnf 3 2\n1 -2 0\n2 3 0\n",
        "\ufeffc a comment\r\nP CNF  3  2 \r\n\r\n 1\t-2 0\r\nc halfway\r\n+2 3 0",
        "A title\np cnf 3 2\n1 -2 0 2\n3\n0\n",
        "p cnf 3 2\n1 -2 0\n2 3\n",
        "p cnf 3 2\n1 -2 0\n2 3 0\n%\n0\n\n",
        pytest.param(f"p cnf {'0' * 5000}3 {'0' * 40}2\n1 -2 0\n2 3 0\n", id="padded"),
        "p,cnf,3,2\n1,-2,0,\n2,3,0,\n",
        "c t mc\nc-----\np cnf 3 2\n1 -2 0 # first\n2 3 0\n",
    ],
)
def test_a_formula_reads_the_same_however_it_is_saved(saved, text):
    assert read_cnf(saved(text)) == (3, [[1, -2], [2, 3]], {})


def test_an_empty_clause_has_no_models_and_no_clause_has_all(saved):
    assert ew.problems.model_count(saved("p cnf 2 2\n1 2 0\n0\n")).count == 0
    assert ew.problems.model_count(saved("p cnf 2 0\n")).count == 4
    assert ew.problems.model_count(saved("p cnf 0 0\n")).count == 1


def test_what_a_file_leaves_open_is_announced(saved):
    with pytest.warns(RuntimeWarning, match="weighs literal -1 but not 1"):
        formula = read_cnf(saved("p cnf 1 0\nc p weight -1 1/4 0\n"))
    assert formula.log_weights == pytest.approx({-1: math.log(0.25), 1: math.log(0.75)})
    with pytest.warns(RuntimeWarning, match="all variables are counted"):
        assert ew.problems.model_count(saved("p cnf 2 1\nc ind 1 0\n1 2 0\n")).count == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no header"),
        ("1 2 0\n", "line 1 .* expected 'p cnf VARIABLES CLAUSES' before"),
        ("p edge 2 1\ne 1 2\n", "line 1 .* expected 'p cnf"),
        ("p cnf 1000000000 1\n1 0\n", "the limit is 1,000,000 variables"),
        ("p cnf 2 1\n1 3 0\n", "line 2 .* from -2 to 2, not '3'"),
        ("p cnf 2 1\n1 two 0\n", "line 2 .* expected a literal"),
        ("p cnf 2 2\n1 2 0\n", "has 1 clauses, not 2"),
        ("p cnf 2 1\nc p show 1 0\n1 2 0\n", "line 2 .* projected counting is not supported"),
        ("c t pwmc\np cnf 2 0\n", "line 1 .* projected counting"),
        ("p cnf 2 1\nx1 2 0\n", "XOR clauses"),
        ("p cnf 1 0\nw 1 0.5\n", "line 2 .* 'c p weight LITERAL WEIGHT 0'"),
        ("p cnf 1 0\nc p weight 1 0,5 0\n", "expected 'c p weight LITERAL WEIGHT 0'"),
        ("p cnf 1 0\nc p weight 1 nan 0\n", "expected a weight"),
        ("p cnf 1 0\nc p weight 1 -2 0\n", "negative weights"),
        ("p cnf 1 0\nc p weight 1 2 0\n", "literal -1 has no weight"),
        ("p cnf 1 0\nc p weight 1 .2 0\nc p weight 1 .3 0\n", "line 3 .* another weight"),
    ],
)
def test_a_bad_file_names_the_line_and_the_fault(saved, text, message):
    with pytest.raises(FileError, match=message):
        read_cnf(saved(text))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ([1, 2], {}, "clauses such as"),
        ([[1, 0]], {}, "0 is no literal"),
        ([[1, 5]], {"variables": 3}, "the literals reach 5"),
        ([[1]], {"weights": {1: -1}}, "from zero up"),
        ("a.cnf", {"variables": 3}, "a file gives its own"),
    ],
)
def test_bad_arguments_name_the_remedy(formula, options, message):
    with pytest.raises(ew.EinweaveError, match=message):
        ew.problems.model_count(formula, **options)


@pytest.mark.parametrize(
    ("weight", "value"),
    [(10**400, 400), (Fraction(1, 10**400), -400), (Decimal("1e-500"), -500)],
    ids=["int", "Fraction", "Decimal"],
)
def test_an_exact_weight_may_lie_beyond_floats(weight, value):
    assert ew.problems.model_count([[1]], weights={1: weight}).value == pytest.approx(value)
