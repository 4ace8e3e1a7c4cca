import json
import os
import subprocess
import sys
from importlib import resources

import pytest

from einweave.cli import main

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


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "gpu:77"], "GPU"),
        (["--device", "tpu"], "pass 'cpu'"),
        (["--memory-limit", "1"], "raise the limit"),
        (["--time-limit", "-1"], "time_limit"),
        (["--threads", "0"], "from 1 to"),
    ],
)
def test_bad_flags_exit_with_2_and_one_message(pentagon, flags, message, capsys):
    assert main(["solve", "independent-set", pentagon, *flags]) == 2
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors or "driver" in errors


def test_a_missing_file_exits_with_2(tmp_path, capsys):
    assert main(["solve", "independent-set", str(tmp_path / "absent")]) == 2
    assert "cannot read" in capsys.readouterr().err
