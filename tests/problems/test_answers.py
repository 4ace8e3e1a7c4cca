"""Every published answer comes out of the command line, with assignments that bear it out."""

import json
import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from einweave.cli import main

GRAPH_TASKS = ("independent-set", "max-cut", "spin-glass")


def score_in_graph(task, path, chosen):
    """Reads the few forms that the published files take, apart from the readers under test."""
    rows = [re.split("," if path.suffix == ".csv" else " ", x.strip()) for x in path.open()]
    weights = {row[1]: int(row[2]) for row in rows if row[0] == "n"}
    edges = [row[row[0] == "e" :] for row in rows if row[0] not in ("c", "p", "n", "#", "source")]
    chosen = set(map(str, chosen))
    if task == "independent-set":
        assert not any(u in chosen and v in chosen for u, v in edges)
        return sum(weights.get(vertex, 1) for vertex in chosen)
    if task == "max-cut":
        return sum(int(w) for u, v, w in edges[1:] if (u in chosen) != (v in chosen))
    return sum(int(w) * math.prod(1 if x in chosen else -1 for x in {u, v}) for u, v, w in edges)


def log_weight(path, evidence, states):
    observed = list(map(int, evidence.read_text().split()))
    assert [states[variable] for variable in observed[1::2]] == observed[2::2]
    numbers = map(float, path.read_text().split()[1:])

    def counted():
        return [next(numbers) for _ in range(int(next(numbers)))]

    extents = np.array(counted(), int)
    scopes = [np.array(counted(), int) for _ in range(int(next(numbers)))]
    return sum(
        math.log10(np.reshape(counted(), extents[scope])[tuple(np.array(states)[scope])])
        for scope in scopes
    )


@pytest.mark.parametrize("task", [*GRAPH_TASKS, "model-count", "partition", "marginals", "mpe"])
def test_published_answers_are_reproduced(task, shared, device, capsys):
    folder = shared / "problems"
    entries = [x for x in json.loads((folder / "answers.json").read_text()) if x["task"] == task]
    assert entries
    for entry in (x for x in entries if device == "gpu" or not x.get("gpu")):
        path, expected = folder / entry["file"], entry["expect"]
        flags = ["--evidence", str(folder / entry["evidence"])] if "evidence" in entry else []
        flags += ["--count", "--samples", "3"] * ("count" in expected)
        assert main(["solve", task, str(path), *flags, "--device", device, "--json"]) == 0
        answer = json.loads(capsys.readouterr().out)

        assert answer["device"] == device
        assert answer.get("count") == expected.get("count"), path.name
        if "value" in expected:
            assert answer["value"] == pytest.approx(expected["value"], abs=1e-6), path.name
        for got, want in zip(*(x.get("marginals", []) for x in (answer, expected)), strict=True):
            assert_allclose(got, want, 0, 1e-5, err_msg=path.name)
        if task in GRAPH_TASKS:
            for chosen in (answer["solution"], *answer.get("samples", [])):
                assert score_in_graph(task, path, chosen) == expected["value"], path.name
        if task == "mpe":
            weight = log_weight(path, folder / entry["evidence"], answer["solution"])
            assert weight == pytest.approx(expected["value"], abs=1e-6), path.name


def test_published_answers_to_the_other_questions_are_reproduced(shared, device, capsys):
    folder = shared / "problems" / "more"
    entries = [x for x in json.loads((folder / "answers.json").read_text()) if x["task"]]
    assert entries
    for entry in entries:
        flags = ["--query", str(folder / entry["query"])] if "query" in entry else []
        command = ["solve", entry["task"], str(folder / entry["file"]), *flags]
        assert main([*command, "--device", device, "--json"]) == 0
        answer = json.loads(capsys.readouterr().out)
        for key, want in entry.get("expect", {}).items():
            tolerance = {"rel": entry.get("tolerance", 0), "abs": 1e-6}
            near = want if key == "count" else pytest.approx(want, **tolerance)
            assert answer[key] == near, entry["file"]
        for name, want in entry.get("some_marginals", {}).items():
            got = answer["marginals"][list(answer["variables"]).index(name)]
            assert_allclose(got, want, 0, 1e-6, err_msg=name)
