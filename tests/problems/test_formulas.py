import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import einweave as ew
from einweave.errors import FileError
from einweave.problems.formulas.cnf import read_cnf
from einweave.problems.questions import counts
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
    monkeypatch.setattr(counts, "MAX_INTEGER_BYTES", 0)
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
        "c ind is no directive here\np cnf 3 2\n1 -2 0\n2 3 0\nc the end",
        "p cnf 3 2\n1 -2 0\n2 3 0\n%\n0\n\n",
        pytest.param(f"p cnf {'0' * 5000}3 {'0' * 40}2\n1 -2 0\n2 3 0\n", id="padded"),
        "p,cnf,3,2\n1,-2,0,\n2,3,0,\n",
        "c t mc\nc-----\np cnf 3 2\n1 -2 0 # first\n2 3 0\n",
    ],
)
def test_a_formula_reads_the_same_however_it_is_saved(saved, text):
    assert read_cnf(saved(text)) == (3, [[1, -2], [2, 3]], {}, 1, set())


def test_an_empty_clause_has_no_models_and_no_clause_has_all(saved):
    assert ew.problems.model_count(saved("p cnf 2 2\n1 2 0\n0\n")).count == 0
    assert ew.problems.model_count(saved("p cnf 2 0\n")).count == 4
    assert ew.problems.model_count(saved("p cnf 0 0\n")).count == 1


@pytest.mark.parametrize(
    ("factor", "count", "total"),
    [
        ("8 0", 24, 24),
        ("8", 24, 24),
        ("2**100", 3 << 100, 3 << 100),
        ("1.2e+1 0", 36, 36),
        ("8/1 0", 24, 24),
        ("1/4 0", 3, 0.75),
        ("0.125 0", 3, 0.375),
        ("0 0", 0, 0),
        pytest.param(f"1{'0' * 5000} 0", 3 * 10**5000, 3 * 10**5000, id="long"),
    ],
)
def test_a_preprocessor_s_factor_is_applied(saved, factor, count, total):
    answer = ew.problems.model_count(saved(f"p cnf 2 1\n1 2 0\nc MUST MULTIPLY BY {factor}\n"))
    assert (answer.count, answer.value) == (count, pytest.approx(log10(total)))


def test_a_factor_multiplies_the_weights(saved):
    text = "p cnf 1 0\nc MUST MULTIPLY BY 1/2 0\nc p weight 1 3 0\nc p weight -1 5 0\n"
    assert 10 ** ew.problems.model_count(saved(text)).value == pytest.approx(4)


@pytest.mark.parametrize("shown", ["c p show 1 2 0", "c t pmc\nc ind 1 0\nc ind 2 0"])
def test_showing_every_variable_is_plain_counting(saved, shown):
    assert ew.problems.model_count(saved(f"p cnf 2 1\n{shown}\n1 2 0\n")).count == 3


def as_dimacs(variables, clauses, shown):
    lines = [["p cnf", variables, len(clauses)], ["c ind", *shown, 0], *([*x, 0] for x in clauses)]
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def test_showing_a_circuit_s_inputs_is_plain_counting(saved):
    both, parity = (
        [[-3, 1], [-3, 2], [3, -1, -2]],
        [[-4, 1, 3], [-4, -1, -3], [4, -1, 3], [4, 1, -3]],
    )
    text = as_dimacs(5, [*parity, *both, [5], [-4, -5]], shown=[1, 2])
    assert ew.problems.model_count(saved(text)).count == 3


def test_projected_counts_match_brute_force(saved, device):
    rng, differing = np.random.default_rng(0), 0
    for _ in range(60):
        lengths = rng.choice([1, 2, 2, 3, 3, 3, 3, 7], rng.integers(12))
        clauses = [
            ((rng.permutation(8)[:n] + 1) * rng.choice([-1, 1], n)).tolist() for n in lengths
        ]
        shown = (rng.permutation(8)[: rng.integers(8)] + 1).tolist()
        weights = {sign * x: rng.integers(1, 5).item() for x in shown[:2] for sign in (1, -1)}
        lines = "".join(f"c p weight {x} {weight} 0\n" for x, weight in weights.items())
        path, models = saved(as_dimacs(8, clauses, shown) + lines), models_of(8, clauses)
        distinct = {tuple(model[x - 1] for x in shown) for model in models}
        total = sum(math.prod(weights.get(x, 1) for x in each) for each in distinct)
        answer = ew.problems.model_count(path, device=device)
        assert (answer.count, answer.value) == (len(distinct), pytest.approx(log10(total)))
        model = ew.problems.Model.read(path)
        assert model.count(device=device).value == len(distinct)
        assert not total or model.partition(device=device).value == pytest.approx(log10(total))
        differing += len(distinct) < len(models)
    assert differing > 30


def test_a_long_clause_with_one_hidden_variable_needs_no_wide_table(saved):
    clauses = [[1, *range(2, 102)], [-1, *range(102, 202)]]
    path = saved(as_dimacs(201, clauses, shown=range(2, 202)))
    assert ew.problems.model_count(path).count == 2**200 - 1


@pytest.mark.parametrize(
    ("text", "count", "total"),
    [
        ("c t wmc\np cnf 2 1\nc p weight 1 0.25 0\n1 2 0\n", 3, 1.25),
        ("c t wmc\np cnf 2 1\nc p weight -1 1 0\n1 2 0\n", 3, 1),
        ("p wcnf 2 1\nw 1 0.25 0\nw -1 2 0\n1 2 0\n", 3, 2.5),
        ("p pcnf 3 1 2\nvp 1 2 0\n1 2 3 0\n", 4, 4),
        ("p cnf 2 1\nc p show 0\n1 2 0\n", 1, 1),
    ],
)
def test_the_competitions_forms_are_read(saved, text, count, total):
    answer = ew.problems.model_count(saved(text))
    assert (answer.count, 10**answer.value) == (count, pytest.approx(total))


def test_a_projected_formula_has_no_samples(saved):
    with pytest.raises(ValueError, match="drop its projection"):
        ew.problems.model_count(saved(as_dimacs(2, [[1, 2]], shown=[1])), samples=1)


def test_a_file_is_refused_wherever_it_is_cut_in_a_line(saved):
    lines = ["p cnf 12 2", "1 -2 0", "12 3 0", "c p weight 1 0.25 0", "c MUST MULTIPLY BY 16 0"]
    lines.insert(1, "c p weight -1 2 0")
    text = "\n".join(lines)
    for length in range(len(text)):
        # A cut at the last line's start leaves a whole file, perhaps with an empty comment.
        if text[:length].rstrip("c \n") != text.rpartition("\n")[0]:
            with pytest.raises(FileError):
                read_cnf(saved(text[:length]))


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
        ("c t pwmc\np cnf 2 0\n", "line 1 .* no line shows any variables"),
        ("c t wmc\np cnf 1 0\nc p weight 1 2 0\n", "literal -1 has no weight"),
        ("p wcnf 2 1\n2 1 0\n", "is this for max-sat"),
        ("p cnf 2 1\nc ind 1 0\n2 0\nc p weight 2 3 0\nc p weight -2 1 0\n", "variable 2 is not"),
        ("p cnf 3 2\n1 -2 0\n2", "line 3 .* cut short"),
        ("p cnf 3 2\n1 -2 0\n2 3\n", "line 3 .* end this clause with 0"),
        ("p cnf 2 1\nc p weight 1 0.3 0\n1 2 0\n", "line 2 .* add 'c p weight -1 WEIGHT 0'"),
        ("p cnf 1 0\nc MUST MULTIPLY BY -2 0\n", "expected a factor"),
        ("p cnf 1 0\nc MUST MULTIPLY BY 2**99999999999\n", "expected a factor"),
        ("p cnf 1 0\nc MUST MULTIPLY BY 1 + 2i 0\n", "expected 'c MUST MULTIPLY BY 8 0'"),
        ("p cnf 1 0\n" + "c MUST MULTIPLY BY 2 0\n" * 2, "line 3 .* a second factor"),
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
        (np.ma.array([[1, 2]], mask=[[0, 1]]), {}, "masked array"),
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
