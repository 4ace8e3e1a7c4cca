import math

import pytest
from numpy.testing import assert_allclose

import einweave as ew
from einweave.errors import FileError
from einweave.problems import Model, models
from einweave.problems.inference.uai import read_query

LAWN = """network lawn {
}
variable rain {
  type discrete [ 2 ] { no, yes };
}
variable hose {
  type discrete [ 2 ] { off, on };
}
variable grass {
  type discrete [ 3 ] { dry, damp, wet };
}
probability ( rain ) {
  table 0.8, 0.2;
}
probability ( hose ) {
  table 0.6, 0.4;
}
probability ( grass | rain, hose ) {
  (no, off) 1.0, 0.0, 0.0;
  (yes, off) 0.1, 0.3, 0.6;
  (no, on) 0.2, 0.5, 0.3;
  (yes, on) 0.1, 0.3, 0.6;
}
"""
ROWS = LAWN[LAWN.index("  (no, off)") : -2]


@pytest.mark.parametrize(
    "text",
    [
        LAWN,
        "\ufeff" + LAWN.replace("\n", "\r\n\r\n"),
        " ".join(LAWN.split()),
        "My lawn, as a network of 3 variables\n\n# by hand\n" + LAWN,
        LAWN.replace("variable", "Variable").replace("table", "TABLE").replace("type", "Type"),
        LAWN.replace(";\n", "; // so\n").replace("{\n", "{ /* a\n} comment */\n"),
        LAWN.replace(",", "").replace("| ", "").replace("rain", '"rain"').replace("[ 3 ]", "[3]"),
        LAWN.replace("};\n", '};\n  property "at = (1, 2); {}" ;\n  property a = b://c ;\n'),
        LAWN.replace(ROWS, "default 0.1 0.3 0.6; (no, off) 1 0 0; (no, on) .2 .5 3e-1;"),
        LAWN.replace(ROWS, "table 1 .2 .1 .1  0 .5 .3 .3  0 .3 .6 .6;"),
        LAWN[LAWN.index("probability") :] + LAWN[: LAWN.index("probability")],
    ],
)
def test_a_network_reads_the_same_however_it_is_saved(saved, text):
    model = Model.read(saved(text))
    assert model.variables == {
        "rain": ["no", "yes"],
        "hose": ["off", "on"],
        "grass": ["dry", "damp", "wet"],
    }
    answer = model.marginals(evidence={"grass": "wet"})
    total = 0.8 * 0.4 * 0.3 + 0.2 * 0.6
    assert 10**answer.value == pytest.approx(total)
    assert_allclose(answer.marginals["rain"][1], 0.2 * 0.6 / total)
    assert_allclose(ew.problems.marginals(saved(text), {2: 2}).marginals[0][1], 0.2 * 0.6 / total)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[ 3 ]", "[ 2 ]", "line 10 .* there are 3 states, not '2'"),
        ("damp, wet", "damp, dry", "line 9 .* must be distinct"),
        ("variable hose", "variable rain", "line 6 .* already a variable 'rain'"),
        ("( hose )", "( tap )", "line 15 .* no variable 'tap'; check the name"),
        ("( hose )", "( rain )", "'rain' must have just one probability block"),
        ("(no, on)", "(no, up)", "line 21 .* no state 'up'"),
        ("(no, on)", "(no)", "line 21 .* a state for each of 2 parents"),
        ("(no, on)", "(no, off)", "line 21 .* came before"),
        ("  (no, on) 0.2, 0.5, 0.3;\n", "", r"no row for \['no', 'on'\]"),
        ("0.8, 0.2", "0,8 0,2", "line 13 .* write decimals with points"),
        ("0.8, 0.2", "0.8, 0.1", "line 12 .* adds up to 0.9"),
        ("0.8, 0.2", "1.2, -0.2", "from zero up in this block, not '-0.2'"),
        ("( rain ) {\n  table", "( rain | grass ) {\n  default", "its own ancestor"),
        ("0.6, 0.4;", "0.6, 0.4", "line 17 .* expected ';'"),
    ],
)
def test_a_bad_network_names_the_line_and_the_fault(saved, old, new, message):
    with pytest.raises(FileError, match=message):
        Model.read(saved(LAWN.replace(old, new)))


def test_a_network_is_refused_wherever_it_is_cut(saved):
    for length in range(len(LAWN) - 1):
        with pytest.raises(FileError):
            Model.read(saved(LAWN[:length]))


def test_a_model_is_read_from_uai_and_cnf(saved):
    model = Model.read(
        saved("BAYES\n2\n2 3\n2\n1 0\n2 0 1\n2\n0.2 0.8\n6\n0.5 0.5 0\n0.1 0.2 0.7\n")
    )
    assert (model.variables, model.count().value) == ({0: [0, 1], 1: [0, 1, 2]}, 5)
    assert 10 ** model.partition(evidence=saved("1 1 1\n", "seen")).value == pytest.approx(0.26)
    weights = "c p weight 1 3 0\nc p weight -1 5 0\nc MUST MULTIPLY BY 4 0\n"
    model = Model.read(saved(f"p cnf 3 2\n1 -2 0\n3 -3 0\n{weights}"))
    assert (model.count().value, model.count(evidence={2: 1}).value) == (24, 8)
    assert 10 ** model.partition().value == pytest.approx(4 * 2 * (3 + 3 + 5))
    with pytest.raises(FileError, match="is not a model"):
        Model.read(saved("1 2\n2 3\n"))


@pytest.mark.parametrize("text", ["2 11 3\n", "2\n11\n3", "\ufeff# asked\r\n3 11 3 11 \r\n"])
def test_a_query_reads_the_same_however_it_is_saved(saved, text):
    assert read_query(saved(text), 12) == [11, 3]


@pytest.mark.parametrize("text", ["", "2 11\n", "2 3 1", "1 12\n", "1 2 3\n"])
def test_a_bad_query_is_refused(saved, text):
    with pytest.raises(FileError):
        read_query(saved(text), 12)


@pytest.mark.parametrize(
    "text",
    [
        "3 3\n1 1 -2\n1 2 1.5\n2 3 -1\n",
        "A QUBO of 3 bits\r\n\r\n3,3,\r\n1,1,-2\r\n2,1,1.5 # below\r\n3,2,-1",
        "c comment\n3;3\n0;0;-2\n0;1;1,5\n1;2;-1\n",
        "c qbsolv\np qubo 0 4 1 2\n0 0 -2\n0 1 3\n1 3 -2\n",
        "3\t5\n1\t1\t-2\n1\t2\t1.5\n2\t1\t1.5\n2\t3\t-1\n3\t2\t-1\n",
    ],
)
def test_a_qubo_reads_the_same_however_it_is_saved(saved, text):
    assert models.qubo(saved(text)).spectrum().value == {-2: 3, -1: 1, 0: 3, 1: 1}


@pytest.mark.parametrize(
    ("builder", "text", "message"),
    [
        ("qubo", "", "has no counts"),
        ("qubo", "1 1 2\n", "line 1 .* expected 'VARIABLES ENTRIES'"),
        ("qubo", "2 2\n1 1 2\n", "has 1 entries, not 2"),
        ("qubo", "2 1\n1 3 2\n", "line 2 .* up to 2"),
        ("qubo", "2 1\n1 2 1,5\n", "line 2 .* a number such as"),
        ("qubo", "2 2\n1 2 1\n2 1 3\n", "line 3 .* one triangle"),
        ("qubo", "2 2\n0 1 1\n1 2 3\n", "from 1 to 2, or from 0 to 1"),
        ("qubo", f"{10**9} 0\n", "the limit is"),
        ("set_cover", "", "is empty"),
        ("set_cover", "3 4\n1 1 1 1\n2 1 2\n", "line 2 .* comes twice"),
        ("set_cover", "p sc 3 2\n1 2\n2 3\n", "line 1 .* a title, a header or a set"),
        ("set_cover", "My own sets\na b\nb c\n", "line 1 .* a title, a header or a set"),
        ("set_cover", "Sets\nA: 1\n", "line 1 .* name every set or none"),
        ("max_sat", "", "has no clauses"),
        ("max_sat", "3 1 2\n", "line 1 .* and then 0"),
        ("max_sat", "-1 2 0\n", "line 1 .* expected a weight or 'h'"),
        ("max_sat", "p wcnf 2 2 9\n3 1 2 0\n", "has 1 clauses, not 2"),
        ("max_sat", "p wcnf 2 1\n3 1 3 0\n", "line 2 .* from -2 to 2"),
    ],
)
def test_a_bad_file_names_the_line_and_the_fault(saved, builder, text, message):
    with pytest.raises(FileError, match=message):
        getattr(models, builder)(saved(text))


def test_sets_may_have_names_and_cars_may_be_letters(saved):
    cover = models.set_cover(saved('A: 1 2\n"B b": {2, 3}\nC : 1;2;3\n'))
    assert cover.optimum().solution == {"A": 0, "B b": 0, "C": 1}
    assert models.paint_shop(saved("abaccb\n")).optimum().value == 2


def test_a_projected_sum_refuses_tables_on_what_is_hidden(saved):
    model = Model.read(saved("p cnf 2 1\nc p show 1 0\n1 2 0\n"))
    model.add_weights([2], [1, 3])
    with pytest.raises(ValueError, match="projects out"):
        model.partition()


def test_a_published_marginal_map_has_the_weight_of_its_states(shared):
    folder = shared / "problems" / "more"
    query = read_query(folder / "Segmentation_12.uai.query", 231)
    answer = Model.read(path := folder / "Segmentation_12.uai").marginal_map(query)
    assert answer.value == pytest.approx(ew.problems.partition(path, answer.solution).value)
    assert math.isclose(answer.value, -21.9244, rel_tol=1e-5)
