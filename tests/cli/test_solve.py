import itertools
import json
import math
import os
import re
import subprocess
import sys
from decimal import Decimal
from importlib import resources

import pytest

from einweave.cli import main
from tests.problems.test_model_files import LAWN

DEMO = str(resources.files("einweave") / "data" / "regular3_200.edges")


def test_the_demo_graph_has_89(device):
    command = ["einweave", "solve", "independent-set", DEMO, "--device", device, "--json"]
    answer = json.loads(subprocess.check_output([sys.executable, "-m", *command]))
    assert (answer["value"], answer["device"]) == (89, device)
    assert set(answer["seconds"]) == {"plan", "run"}
    assert list(answer["cost"]) == [
        *("multiply_adds", "largest_tensor", "elements_moved", "peak_bytes", "seconds")
    ]


@pytest.fixture
def pentagon(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # --threads sets a variable
    (tmp_path / "pentagon").write_text("a b\nb c\nc d\nd e\ne a\n")
    return str(tmp_path / "pentagon")


def test_the_report_gives_size_device_cost_and_times(pentagon, capsys):
    assert main(["solve", "independent-set", pentagon, "--threads", "3"]) == 0
    report = capsys.readouterr().out
    for part in ("set: 2", "cpu (3 thread", "multiply-adds", "to plan"):
        assert part in report


def solved(capsys, *arguments):
    assert main(["solve", *map(str, arguments), "--json"]) == 0
    output, errors = capsys.readouterr()
    return json.loads(output, parse_constant=pytest.fail), errors


def test_counts_and_samples_come_when_asked_for(pentagon, capsys):
    plain, _ = solved(capsys, "max-cut", pentagon)
    assert set(plain) == {"value", "solution", "cost", "seconds", "device"}
    answer, _ = solved(capsys, "max-cut", pentagon, "--count", "--samples", 4)
    assert (answer["value"], answer["count"], len(answer["samples"])) == (4, "10", 4)
    assert set(answer["solution"]) < set("abcde")


def test_a_count_may_have_any_number_of_digits(tmp_path, capsys):
    (tmp_path / "free").write_text("p cnf 20000 0\n")
    answer, _ = solved(capsys, "model-count", tmp_path / "free")
    assert int(Decimal(answer["count"])) == 2**20000


@pytest.mark.filterwarnings("default:the evidence")
@pytest.mark.parametrize("task", ["partition", "marginals", "mpe"])
def test_impossible_evidence_gives_null_and_says_so(task, tmp_path, capsys):
    (tmp_path / "coin").write_text("BAYES 1 2 1 1 0 2 1.0 0.0")
    (tmp_path / "tails").write_text("1 0 1")
    answer, errors = solved(capsys, task, tmp_path / "coin", "--evidence", tmp_path / "tails")
    assert (answer["value"], answer.get("marginals"), answer.get("solution")) == (None, None, None)
    assert "the evidence is impossible" in errors


def test_names_cannot_steer_the_terminal(tmp_path, capsys):
    (tmp_path / "loop").write_text("a a\na \x1b[2J]\n")
    assert main(["solve", "independent-set", str(tmp_path / "loop")]) == 0
    assert r"Chosen: '\x1b[2J]'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "gpu:77"], "GPU"),
        (["--device", "tpu"], "pass 'cpu'"),
        (["--memory-limit", "1"], "raise the limit"),
        (["--time-limit", "-1"], "time_limit"),
        (["--run-limit", "0"], "run_limit is 0"),
        (["--columns", "1"], "name or number the ends"),
        (["--threads", "0"], "from 1 to"),
        (["--samples", "-1"], "from 0 to"),
        (["--best", "2", "--count"], "ask for one"),
        (["--evidence", "file"], "takes no --evidence; it is for partition"),
    ],
)
def test_bad_flags_exit_with_2_and_one_message(pentagon, flags, message, capsys):
    assert main(["solve", "independent-set", pentagon, *flags]) == 2
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors or "driver" in errors


def test_a_problem_too_wide_is_refused_with_its_cost(tmp_path, capsys):
    edges = itertools.combinations(range(80), 2)
    (tmp_path / "complete").write_text("".join(f"{u} {v}\n" for u, v in edges))
    assert main(["solve", "max-cut", str(tmp_path / "complete"), "--time-limit", "0.2"]) == 2
    assert re.search(
        r"too wide: .* 2\^8\d.* multiply-adds, about .* years", capsys.readouterr().err
    )


@pytest.mark.parametrize(
    ("task", "text"),
    [
        *((task, "a b\n") for task in ("independent-set", "max-cut", "spin-glass")),
        ("model-count", "p cnf 2 1\n1 2 0\n"),
        *(
            (task, "MARKOV 1 2 2 1 0 1 0 2 1 2 2 3 4\n")
            for task in ("partition", "marginals", "mpe")
        ),
        ("amplitude", "OPENQASM 2.0; qreg q[1]; U(1,2,3) q[0];"),
    ],
)
def test_every_task_keeps_the_run_limit(task, text, tmp_path, capsys):
    (tmp_path / "problem").write_text(text)
    command = ["solve", task, str(tmp_path / "problem"), "--run-limit"]
    assert main([*command, "1e-12"]) == 2
    assert "raise run_limit" in capsys.readouterr().err
    assert main([*command, "inf"]) == 0


def test_flags_settle_an_edge_list_s_layout(tmp_path, capsys):
    (path := tmp_path / "edges").write_text("0;1;2\n0,5;a;b\n2,5;b;c\n")
    assert main(["solve", "max-cut", str(path)]) == 2
    assert "--columns" in capsys.readouterr().err
    answer, _ = solved(capsys, "max-cut", path, "--format", "table", "--columns", "2,3,1")
    assert answer["value"] == 3


def test_a_missing_file_exits_with_2(tmp_path, capsys):
    assert main(["solve", "independent-set", str(tmp_path / "absent")]) == 2
    assert "cannot read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("task", "text", "value", "count"),
    [
        ("maximal-independent-set", "a b\nb c\nc d\n", 2, "3"),
        ("vertex-cover", "1 2\n2 3\n", 1, "1"),
        ("dominating-set", "1 2\n2 3\n3 4\n", 2, "4"),
        ("matching", "1 2 1\n2 3 5\n3 4 1\n", 5, "1"),
        ("qubo", "2 3\n1 1 -1\n2 2 -1\n1 2 0.5\n", -1, "3"),
        ("max-sat", "h 1 2 0\n3 -1 0\n2 -2 0\n", 3, "1"),
        ("set-cover", "a b\nb c\nc\n", 2, "2"),
        ("set-packing", "a b\nb c\nc\n", 2, "1"),
        ("paint-shop", "a b a b\n", 1, "2"),
    ],
)
def test_each_builder_is_a_task(task, text, value, count, tmp_path, capsys):
    (path := tmp_path / "problem").write_text(text)
    answer, _ = solved(capsys, task, path, "--count", "--samples", 2)
    assert (answer["value"], answer["count"], len(answer["samples"])) == (value, count, 2)
    assert main(["solve", task, str(path), "--list", "optimal", "--json"]) == 0
    optima = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert len(optima) == int(count)
    assert all(each in optima for each in (answer["solution"], *answer["samples"]))
    assert main(["solve", task, str(path)]) == 0
    assert f": {value}\n" in capsys.readouterr().out


@pytest.mark.filterwarnings("default:the model")
def test_a_colouring_names_each_vertex_s_colour(pentagon, capsys):
    answer, _ = solved(capsys, "colouring", pentagon, "--colours", 3, "--count")
    assert (answer["count"], sorted(answer["solution"])) == ("30", [*"abcde"])
    answer, errors = solved(capsys, "colouring", pentagon, "--colours", 2)
    assert (answer["value"], answer["solution"], "impossible" in errors) == (None, None, True)
    assert main(["solve", "colouring", pentagon]) == 2
    assert "needs --colours" in capsys.readouterr().err


def test_flags_ask_the_other_questions(pentagon, capsys):
    best, _ = solved(capsys, "independent-set", pentagon, "--best", 7)
    assert best["value"] == list(map(len, best["solutions"])) == [2] * 5 + [1] * 2
    spectrum, _ = solved(capsys, "independent-set", pentagon, "--spectrum")
    assert spectrum["value"] == [[0, "1"], [1, "5"], [2, "5"]]
    warm, _ = solved(capsys, "vertex-cover", pentagon, "--temperature", 2, "--samples", 3)
    total = sum(count * math.exp(-size / 2) for size, count in {5: 1, 4: 5, 3: 5}.items())
    assert (10 ** warm["value"], len(warm["samples"])) == (pytest.approx(total), 3)


def test_a_long_list_ends_quietly_when_its_reader_does(tmp_path):
    (path := tmp_path / "free").write_text("p cnf 60 1\n1 2 0\n")
    command = [sys.executable, "-m", "einweave", "solve", "model-count", path, "--list", "all"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        literals = list(map(int, process.stdout.readline().split(b",")))
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")
    assert list(map(abs, literals)) == list(range(1, 61))
    assert max(literals[:2]) > 0


def test_a_network_with_names_is_asked_by_name(tmp_path, capsys):
    (path := tmp_path / "lawn.bif").write_text(LAWN)
    given, total = ("--given", "grass=wet"), 0.096 + 0.12
    answer, _ = solved(capsys, "marginals", path, *given)
    assert answer["variables"]["rain"] == ["no", "yes"]
    assert answer["marginals"][0] == pytest.approx([0.096 / total, 0.12 / total])
    answer, _ = solved(capsys, "marginal-map", path, *given, "--over", "rain")
    assert (answer["solution"], 10 ** answer["value"]) == ({"rain": "yes"}, pytest.approx(0.12))
    answer, _ = solved(capsys, "mpe", path, *given, "--best", 2)
    assert answer["solutions"] == [[0, 1, 2], [1, 0, 2]]
    assert [10**x for x in answer["value"]] == pytest.approx([0.096, 0.072])
    (query := tmp_path / "query").write_text("2 1 0\n")
    answer, _ = solved(capsys, "joint", path, *given, "--query", query)
    assert answer["value"][1] == pytest.approx([0.096 / total, 0.048 / total])
    assert main(["solve", "mpe", str(path), *given]) == 0
    assert "rain=no, hose=on, grass=wet" in capsys.readouterr().out
    for flags, message in [([], "--query FILE or --over"), (["--given", "rain"], "NAME=STATE")]:
        assert main(["solve", "joint", str(path), *flags]) == 2
        assert message in capsys.readouterr().err
