import copy
import itertools
import math
import pickle
import re
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import einweave as ew
from einweave.cluster.connection import local_cluster
from einweave.problems import Model, orders, problem, solver
from einweave.problems.questions import counts, projection, ranks, sums
from einweave.search import find
from tests.memory import peak_on_host
from tests.problems.mixed import check_every_question, key_of, mixed_model, totals_by
from tests.problems.reference import assert_drawn_from

may_be_impossible = pytest.mark.filterwarnings("ignore:the (model|evidence) is impossible")


def bits(names, sense="max"):
    model = Model(sense)
    for name in names:
        model.add_variable(name)
    return model


def check_mixed(seed, scale=None, **options):
    rng = np.random.default_rng(seed)
    mixed = mixed_model(seed, int(rng.integers(3, 10)), scale)
    names = [name for name in mixed.states if rng.random() < 0.4]
    check_every_question(mixed, [{}], names, **options)
    check_every_question(
        mixed, [mixed.evidence(rng) for _ in range(1 + seed % 4)], names, **options
    )


@may_be_impossible
@pytest.mark.parametrize("seed", range(24))
def test_every_question_matches_brute_force(seed, device):
    check_mixed(seed, device=device)


@may_be_impossible
@pytest.mark.parametrize("seed", range(24, 32))
def test_evidence_that_is_propagated_gives_the_same_answers(seed, monkeypatch, device):
    monkeypatch.setattr(problem, "QUICK_SECONDS", 1e-12)
    check_mixed(seed, device=device)


@may_be_impossible
@pytest.mark.parametrize("seed", range(4))
def test_long_scores_are_exact_in_every_question(seed, device):
    check_mixed(seed, 10**20 + 1, device=device)


@may_be_impossible
@pytest.mark.parametrize("seed", range(4))
def test_scores_too_long_for_limbs_are_exact_on_the_cpu(seed):
    check_mixed(seed, 10**100 + 1)


@may_be_impossible
@pytest.mark.parametrize("seed", range(6))
def test_small_pages_batches_and_tables_give_the_same_answers(seed, monkeypatch):
    monkeypatch.setattr(ranks, "FIRST_PAGE", 1)
    monkeypatch.setattr(ranks, "PAGE_STATES", 0)
    monkeypatch.setattr(ranks, "MIN_PAGE", 5)
    monkeypatch.setattr(problem, "CPU_BATCH_ELEMENTS", 40)
    monkeypatch.setattr(projection, "SMALL_ENTRIES", 1)
    monkeypatch.setattr(projection, "MAX_ENTRIES", 2)
    check_mixed(seed)


@pytest.fixture(scope="module")
def dense():
    """A model too wide for a small limit, and the score of each assignment."""
    rng, model = np.random.default_rng(0), bits(range(17))
    scores = np.zeros((2,) * 17)
    for pair in itertools.combinations(range(17), 2):
        model.add_scores(pair, table := rng.integers(-1, 2, (2, 2)) * (rng.random() < 0.8))
        scores += table.reshape([2 if axis in pair else 1 for axis in range(17)])
    return model, scores


def check_in_slices(model, scores, **options):
    options["memory_limit"] = "200 KiB"
    best = model.best(300, **options)
    assert best.cost.largest_tensor < 2**16  # so it is in slices
    assert best.value == np.sort(scores, axis=None)[::-1][:300].tolist()
    assert [scores[key_of(x)] for x in best.solutions] == best.value
    assert len(set(map(key_of, best.solutions))) == 300
    optima = sorted(map(key_of, model.solutions(optimal=True, **options)))
    assert optima == [tuple(x) for x in np.argwhere(scores == scores.max())]
    return best.solutions


def test_the_best_solutions_are_found_in_slices(dense, chunks_of, device):
    chunks_of(2)
    check_in_slices(*copy.deepcopy(dense), device=device)


def test_a_list_goes_on_from_page_to_page_across_slices(chunks_of, device):
    chunks_of(3)
    rng, model = np.random.default_rng(1), bits(range(18))
    is_allowed = np.ones((2,) * 18, bool)
    for triple in (rng.permutation(18)[:3].tolist() for _ in range(45)):
        model.add_clause(clause := {x: int(rng.integers(2)) for x in triple})
        is_allowed[tuple(1 - clause[x] if x in clause else slice(None) for x in range(18))] = False
    for pair in itertools.combinations(range(18), 2):
        model.add_scores(pair, np.zeros((2, 2)))
    options = {"memory_limit": "200 KiB", "device": device}
    assert model.best(1, **options).cost.largest_tensor < 2**16
    listed = sorted(map(key_of, model.solutions(optimal=True, **options)))
    assert listed == [tuple(x) for x in np.argwhere(is_allowed)]
    assert len(listed) > 300  # which is many pages


def test_projections_keep_to_the_limit(dense, device):
    model, scores = copy.deepcopy(dense)
    totals, options = np.exp(scores).sum(axis=(15, 16)), {"memory_limit": "1 MiB", "device": device}
    answer = model.marginal_map(range(15), **options)
    assert answer.value == pytest.approx(math.log10(totals.max()))
    assert totals[key_of(answer.solution)] == pytest.approx(totals.max())
    assert peak_on_host(lambda: model.marginal_map(range(15), **options))[1] < 1.5 * 2**20


def test_the_best_solutions_resume_from_a_checkpoint(dense, tmp_path):
    model, _ = copy.deepcopy(dense)
    options = {"memory_limit": "200 KiB", "checkpoint": tmp_path / "saved"}
    first = model.best(50, **options)
    assert copy.deepcopy(model).best(50, **options) == first
    with pytest.raises(ew.FileError, match="another job"):
        model.best(51, **options)


@may_be_impossible
def test_every_question_runs_on_a_cluster(dense):
    pytest.importorskip("distributed")
    with local_cluster(2, [""]) as client:
        check_in_slices(*copy.deepcopy(dense), client=client)
        check_mixed(2, client=client)


def test_samples_follow_the_terms_and_differ_between_cases(device):
    mixed = mixed_model(6, 6, scale=1)
    first, second = mixed.model.sample(3000, temperature=-3, evidence=[{}, {}], device=device)
    assert first.samples != second.samples
    assert first.samples == mixed.model.sample(3000, temperature=-3, device=device).samples
    terms = totals_by(mixed.solutions, mixed.states, -3)
    assert_drawn_from([key_of(x) for x in first.samples + second.samples], terms)


def test_new_evidence_and_new_scores_need_no_new_plan(monkeypatch):
    model = ew.problems.models.independent_set([(i, (i + 1) % 30) for i in range(30)])

    def ask(cases):
        assert model.marginals(evidence=cases[0]).marginals[8][1] == cases[0][8]
        assert model.sample(1, evidence=cases[0], seed=len(cases)).samples[0][8] == cases[0][8]
        assert model.optimum().value == 15
        return [x.value for x in model.optimum(evidence=cases)]

    assert ask([{8: 0}] * 6) == [15] * 6
    for module in solver, orders:
        monkeypatch.setattr(module, "plan", pytest.fail)
    assert ask([{8: 1, 20: 1}] * 3 + [{8: 1, 21: 1}] * 4) == [15] * 3 + [14] * 4
    model.add_scores([0], [0, 10])
    assert model.optimum().value == 25


def test_every_question_of_one_network_shares_its_search(monkeypatch):
    model = ew.problems.models.independent_set(itertools.pairwise(range(20)))
    assert model.count().value == 17711
    monkeypatch.setattr(find, "find_pairs", pytest.fail)
    assert model.optimum(count=True).count == model.spectrum().value[10] == 11
    assert model.best(12, seed=1).value == [10] * 11 + [9]
    assert [x.marginals[1][1] for x in model.marginals(evidence=[{0: 1}, {1: 1}])] == [0, 1]


def test_evidence_makes_a_wide_model_narrow():
    model = ew.problems.models.max_cut(itertools.combinations(range(60), 2))
    assert model.optimum(evidence=dict.fromkeys(range(50), 0)).value == 500


def test_many_cases_that_leave_a_narrow_network_are_propagated(monkeypatch):
    monkeypatch.setattr(problem, "PROPAGATING_SECONDS", 0)
    monkeypatch.setattr(problem, "PLANNING_SECONDS", 0)
    model = ew.problems.models.max_cut(itertools.combinations(range(26), 2))
    cases = [{i: int(i < 3 + case % 3) for i in range(20)} for case in range(400)]
    answers = model.optimum(evidence=cases)
    assert [x.value for x in answers[:3]] == [9 * 17, 10 * 16, 11 * 15]
    assert answers[0].cost.multiply_adds < 10_000


def test_numpy_s_and_exact_numbers_count_as_they_print():
    model = bits("abc")
    model.add_scores("a", np.array([0, 0.1], np.float32))
    model.add_scores("b", [0, np.float16(0.2)])
    model.add_scores("c", [0, 0.3])
    assert model.spectrum().value[0.3] == 2
    model.add_variable("flag", list(np.array([True, False])))
    model.add_variable("price", [Decimal(5), Decimal(10)])
    model.add_linear({"flag": np.int8(-128), "price": np.float32(2)}, high=-110)
    assert {(x["flag"], x["price"]) for x in model.solutions()} == {(True, 5)}
    model.add_variable("mixed", [None, 5, 10])
    with pytest.raises(ValueError, match="whole numbers alone"):
        model.add_linear({"mixed": 1}, high=2)
    model.add_clause({"mixed": [None, 10]})
    assert model.count().value == 16


def test_asking_for_more_than_there_are_takes_no_more_memory():
    model = bits("abc")
    model.best(10**4)
    answer, peak_bytes = peak_on_host(lambda: model.best(10**7))
    assert (len(answer.solutions), peak_bytes < 2**20) == (8, True)


@pytest.mark.parametrize("share", [0, 0.9])
def test_a_batch_s_unlikely_cases_keep_their_accuracy(share, monkeypatch, device):
    monkeypatch.setattr(sums, "DOUBTFUL_SHARE", share)
    model = bits(range(12))
    for i in range(11):
        model.add_weights([i, i + 1], [[1, 1e-200], [1e-200, 1]])
    cases = [{}, {i: i % 2 for i in range(11)}, {0: 0, 1: 1}]
    wanted = pytest.approx([math.log10(2), -2000, -200])
    assert [x.value for x in model.partition(evidence=cases, device=device)] == wanted
    answers = model.marginals(evidence=cases, device=device)
    assert [x.value for x in answers] == wanted
    assert_allclose([x.marginals[11] for x in answers], [[0.5, 0.5], [1, 0], [0, 1]], atol=1e-15)
    joints = [x.value for x in model.joint([11], evidence=cases, device=device)]
    assert_allclose(joints, [[0.5, 0.5], [1, 0], [0, 1]], atol=1e-15)


def test_a_marginal_map_may_rest_on_a_sum_below_the_range_of_floats():
    model = bits(["shown", *range(4)])
    for i in range(4):
        model.add_weights(["shown", i], [[1, 1], [1e-200, 1e-200]])
        model.add_weights([i, (i + 1) % 4], np.ones((2, 2)))
    model.add_variable("other")
    model.add_weights(["shown", "other"], [[Decimal("1e-900"), 0], [1, 0.5]])
    answer = model.marginal_map(["shown", "other"])
    assert (answer.solution["shown"], answer.value) == (1, pytest.approx(math.log10(16) - 800))


@pytest.mark.parametrize("integer_bytes", [0, 1 << 30])
def test_a_batch_s_counts_are_exact_at_any_size(integer_bytes, monkeypatch, device):
    monkeypatch.setattr(counts, "MAX_INTEGER_BYTES", integer_bytes)
    model = bits(range(70))
    model.add_clause(dict.fromkeys(range(70), 1))
    cases = [{}, dict.fromkeys(range(68), 0), dict.fromkeys(range(70), 0)]
    assert [x.value for x in model.count(evidence=iter(cases), device=device)] == [2**70 - 1, 3, 0]
    assert model.count(evidence=[]) == []


def test_listing_is_lazy_and_its_memory_does_not_grow():
    model = ew.problems.models.independent_set(itertools.pairwise(range(80)))

    def take(count):
        listed = itertools.islice(model.solutions(memory_limit="8 MiB"), count)
        return sum(not any(x[i] and x[i + 1] for i in range(0, 79, 20)) for x in listed)

    take(500)
    (few, short), (many, long) = peak_on_host(lambda: take(500)), peak_on_host(lambda: take(2500))
    assert (few, many) == (500, 2500)
    assert long < 1.2 * short


def test_a_list_is_of_the_model_as_it_was():
    model = bits("ab")
    listed = model.solutions()
    model.add_variable("c")
    model.add_clause({"a": 1})
    assert sorted(map(key_of, listed)) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert model.count().value == 4


def test_a_copy_is_a_model_of_its_own():
    model = bits("ab")
    assert model.count().value == 4
    for other in copy.copy(model), pickle.loads(pickle.dumps(model)):
        other.add_parity(["a", "b"])
        assert (other.count().value, model.count().value) == (2, 4)


def test_decimal_scores_tie_as_they_are_written():
    model = bits("abc")
    for name, score in zip("abc", [0.1, Decimal("0.2"), Fraction(3, 10)], strict=True):
        model.add_scores(name, [0, score])
    assert model.spectrum().value == {0: 1, 0.1: 1, 0.2: 1, 0.3: 2, 0.4: 1, 0.5: 1, 0.6: 1}


def test_scores_of_full_precision_are_ranked_and_tallied_exactly(device):
    rng, model = np.random.default_rng(0), bits(range(8))
    tables = {(i, (i + 1) % 8): rng.normal(size=(2, 2)) for i in range(8)}
    for pair, table in tables.items():
        model.add_scores(pair, table)
    rows = itertools.product((0, 1), repeat=8)
    scores = [sum(Fraction(str(t[x[i], x[j]])) for (i, j), t in tables.items()) for x in rows]
    assert model.best(40, device=device).value == sorted(map(float, scores))[::-1][:40]
    assert model.spectrum(device=device).value == Counter(map(float, scores))


def test_the_best_of_a_network_are_its_most_probable():
    model = Model()
    model.add_variable("rain", ["no", "yes"])
    model.add_variable("grass", ["dry", "wet"])
    model.add_weights(["rain"], [0.8, 0.2])
    model.add_weights(["rain", "grass"], [[0.9, 0.1], [0.25, 0.75]])
    best = model.best(9)
    assert_allclose(10 ** np.array(best.log10_weights), [0.72, 0.15, 0.08, 0.05])
    assert model.optimum(evidence={"grass": "wet"}).solution == best.solutions[1]


def test_a_model_of_nothing_has_one_solution():
    model = Model()
    assert (model.count().value, list(model.solutions()), model.best(3).value) == (1, [{}], [0])
    assert (model.optimum().solution, model.marginals().marginals) == ({}, {})
    assert (model.spectrum().value, model.joint([]).value, model.sample(1).samples) == (
        {0: 1},
        1,
        [{}],
    )


@pytest.mark.parametrize("is_evident", [True, False])
def test_an_infeasible_model_says_so(is_evident):
    model = ew.problems.models.colouring([(0, 1), (1, 2), (2, 0)], 1 if is_evident else 2)
    assert model.count().value == model.count(over=[0]).value == 0
    for ask, wanted in [
        (lambda: model.optimum().solution, None),
        (lambda: model.optimum("min", solution=False).value, math.inf),
        (lambda: model.best(2).solutions, []),
        (lambda: list(model.solutions()), []),
        (lambda: model.spectrum().value, {}),
        (lambda: model.partition().value, -math.inf),
        (lambda: model.marginals().marginals, None),
        (lambda: model.joint([0]).value, None),
        (lambda: model.marginal_map([0]).solution, None),
        (lambda: model.sample(2).samples, []),
    ]:
        with pytest.warns(RuntimeWarning, match="the model is impossible: .* infeasible"):
            assert ask() == wanted


def test_a_batch_says_which_case_is_impossible():
    model = ew.problems.models.independent_set([(0, 1)])
    with pytest.warns(RuntimeWarning, match="in 1 of the cases, first in case 1"):
        answers = model.optimum(evidence=[{0: 1}, {0: 1, 1: 1}])
    assert [x.solution for x in answers] == [{0: 1, 1: 0}, None]


def test_a_question_too_wide_is_refused_with_its_cause():
    model = bits(range(81))
    for leaf in range(80):
        model.add_weights([80, leaf], [[1, 2], [3, 1]])
    with pytest.raises(ew.RunLimitError, match="touches 80 of those that it names"):
        model.marginal_map(range(80))
    with pytest.raises(ew.MemoryLimitError, match="name fewer"):
        model.joint(range(60))
    for leaf in range(80):
        model.add_scores([leaf], [0, 1000 + leaf])
    with pytest.raises(ValueError, match="round the scores"):
        model.spectrum()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.add_variable("a"), "already a variable 'a'"),
        (lambda m: m.add_variable([]), "use a hashable value"),
        (lambda m: m.add_variable("c", 0), "no states"),
        (lambda m: m.add_variable("c", "xy"), "pass a list, or their number"),
        (lambda m: m.add_variable("c", {1, 2}), "pass a list, or their number"),
        (lambda m: m.add_variable("c", [1, 1]), "must be distinct"),
        (lambda m: m.add_variable("c", 10**30), "the limit is 10,000,000 states"),
        (lambda m: m.add_scores(["c"], [0, 1]), "no variable 'c'; check the name"),
        (lambda m: m.add_scores(["Rain"], [0, 1]), "did you mean 'rain'"),
        (lambda m: m.add_scores(["a", "a"], np.eye(2)), "'a' comes twice"),
        (lambda m: m.add_scores({"a", "rain"}, np.eye(2)), "must be a list"),
        (lambda m: m.add_scores(["a"], [0, 1, 2]), "has shape (3,), but their states make (2,)"),
        (lambda m: m.add_scores(["a", "rain"], [[0, 1], [2]]), "lists of equal lengths"),
        (lambda m: m.add_scores(["a"], ["0", "1"]), "real numbers"),
        (lambda m: m.add_scores(["a"], np.array([0, 1j])), "real numbers"),
        (lambda m: m.add_scores(["a"], [0, math.inf]), "-inf to forbid"),
        (lambda m: m.add_scores(["a"], [0, math.nan]), "-inf to forbid"),
        (lambda m: m.add_scores(["a"], [0, 10**400]), "from -1e300 to 1e300"),
        (lambda m: m.add_scores(["a"], np.ma.array([0, 1], mask=[0, 1])), "masked array"),
        (lambda m: m.add_weights(["a"], [1, -1]), "not negative"),
        (lambda m: m.add_weights(["a"], [1, Fraction(-1, 2)]), "not negative"),
        (lambda m: m.add_weights(["a"], [1, math.nan]), "must be finite"),
        (lambda m: m.add_clause({"rain": 1}), "no state 1; use one of 'no', 'yes'"),
        (lambda m: m.add_clause(["a"]), "map each variable"),
        (lambda m: m.add_parity(["a"], odd="yes"), "True or False"),
        (lambda m: m.add_parity(["spin"]), "all odd or all even"),
        (lambda m: m.add_linear({"a": 0.5}, high=1), "use whole numbers"),
        (lambda m: m.add_linear({"half": 1}, high=1), "not whole"),
        (lambda m: m.count({"a": 1}), "pass states as evidence="),
        (lambda m: m.solutions("min"), "optimal is 'min'"),
        (lambda m: m.optimum(count="no"), "True or False"),
        (lambda m: m.add_linear({"a": 1}), "needs a bound"),
        (lambda m: m.add_linear({"a": 1}, 2, 1), "numbers in order"),
        (lambda m: m.optimum("least"), "'max' or 'min'"),
        (lambda m: m.best(-1), "k is -1"),
        (lambda m: m.sample(1.5), "n is 1.5"),
        (lambda m: m.partition(0), "other than zero"),
        (lambda m: m.marginals(temperature=1e-15), "raise the temperature"),
        (lambda m: m.count(evidence={"rain": "maybe"}), "no state 'maybe'"),
        (lambda m: m.count(evidence=[{}, 3]), "pass a dict of states"),
        (lambda m: m.count(over=["b"]), "no variable 'b'"),
        (lambda m: m.solutions(memory=1), "no option 'memory'"),
        (lambda m: m.sample(1, seed=-1), "seed is -1"),
    ],
)
def test_a_bad_call_names_the_remedy_and_changes_nothing(call, message):
    model = bits("a")
    for name, states in {"rain": ["no", "yes"], "spin": [-1, 1], "half": [0, 0.5]}.items():
        model.add_variable(name, states)
    model.add_scores(["a"], [0, 1])
    with pytest.raises(ew.EinweaveError, match=re.escape(message)):
        call(model)
    assert model.spectrum().value == {0: 8, 1: 8}
