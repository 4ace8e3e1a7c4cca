import json

import pytest

import einweave as ew
from einweave.cli import main
from einweave.cli.plot import live_elements
from einweave.search import SlicedTree, Tree

CHAIN = {
    "inputs": ["ab", "bc", "cd"],
    "output": "ad",
    "size_dict": {"a": 9, "b": 70, "c": 2, "d": 80},
}


@pytest.fixture
def chain(tmp_path):
    (tmp_path / "chain.json").write_text(json.dumps(CHAIN))
    return str(tmp_path / "chain.json")


def test_json_has_the_path_and_its_cost(chain, capsys):
    assert main(["plan", chain, "--json", "--minimize", "multiply-adds", "--time-limit", "1"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert list(answer) == ["path", "slices", "cost", "seconds"]
    assert (answer["path"], answer["slices"]) == ([[0, 1], [0, 1]], {})
    assert answer["cost"]["multiply_adds"] == 9 * 70 * 2 + 9 * 2 * 80


def test_a_plan_for_a_gpu_is_made_saved_and_drawn_anywhere(chain, tmp_path, capsys):
    files = ["--save", str(tmp_path / "plan.json"), "--plot", str(tmp_path / "plan.png")]
    assert main(["plan", chain, "--device", "gpu", "--dtype", "complex64", *files]) == 0
    assert "sum-product in complex64 on gpu" in capsys.readouterr().out
    assert ew.Plan.load(tmp_path / "plan.json").device == "gpu"
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


def test_live_memory_counts_what_steps_have_made_and_still_need():
    network = ew.Network(["ab", "bc", "cd", "de"], "ae", {"a": 2, "b": 3, "c": 5, "d": 7, "e": 11})
    assert live_elements(SlicedTree(Tree(network, ((0, 1), (2, 3), (4, 5))))) == [
        10,
        10 + 55,
        10 + 55 + 22,
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--plot", "plan.bmp"], ".png"),
        (["--save", "no/such/folder.json"], "a folder that exists"),
        (["--dtype", "quad"], "'float32'"),
        (["--memory-limit", "8"], "raise the limit"),
    ],
)
def test_bad_flags_exit_with_2(chain, flags, message, capsys):
    assert main(["plan", chain, *flags]) == 2
    assert message in capsys.readouterr().err


def test_the_input_is_never_overwritten(chain, capsys):
    assert main(["plan", chain, "--save", chain]) == 2
    assert "is the input" in capsys.readouterr().err
    assert ew.Network.load(chain).output == ("a", "d")
