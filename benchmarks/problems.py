"""Times whole commands beside other solvers: python -m benchmarks.problems FOLDER.

The folder has problem files, and an answers.json that lists each one's task and answer.
"""

import argparse
import functools
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.solvers import SOLVERS
from benchmarks.timing import median_seconds
from einweave import problems

TASKS = (*SOLVERS, "model-count", "partition", "mpe", "marginal-map")
WIDE_GRAPHS = [(60, 0.15), (100, 0.1), (200, 0.03)]  # vertices, and the chance of each edge


def command(arguments, repeats, patience):
    """The median time of a process after one to warm the caches, and its answer."""
    times = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        try:
            done = subprocess.run(
                [sys.executable, "-m", *map(str, arguments)], capture_output=True, timeout=patience
            )
        except subprocess.TimeoutExpired:
            return f"over {patience:g} s", None
        times.append(time.perf_counter() - began)
        if done.returncode:
            return f"refused or failed in {times[-1]:.2g} s", None
    return f"{statistics.median(times[1:]):.2g} s", json.loads(done.stdout)


def agrees(key, got, want):
    if key == "count":
        return got == want
    got, want = (np.hstack(x) if key == "marginals" else x for x in (got, want))
    return np.allclose(got, want, 2e-6, 1e-5)


def timed(arguments, expected, settings):
    seconds, answer = command(arguments, settings.repeats, settings.patience)
    keys = expected.keys() & (answer or {}).keys()
    is_right = all(agrees(key, answer[key], expected[key]) for key in keys)
    return seconds if is_right else f"{seconds}, WRONG", answer


def compare(task, path, evidence, expected, settings, query=None):
    ours = ["einweave", "solve", task, path, "--device", settings.device, "--json"]
    ours += ["--evidence", evidence] if evidence else []
    ours += ["--query", query] if query else []
    seconds, answer = timed(ours, expected, settings)
    cells = [seconds]
    if "count" in expected and task in SOLVERS:
        cells.append(f"counted {timed([*ours, '--count'], expected, settings)[0]}")
    for name in SOLVERS.get(task, ()):
        theirs = ["benchmarks.solvers", name, task, path, *filter(None, [evidence])]
        expected = expected or (answer and {"value": answer["value"]}) or {}
        cells.append(f"{name} {timed(theirs, expected, settings)[0]}")
    print(f"{task:16} {path.name:26} {'; '.join(cells)}", flush=True)


def compare_on_wide_graphs(settings):
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for vertices, chance in WIDE_GRAPHS:
            pairs = itertools.combinations(range(1, vertices + 1), 2)
            lines = [f"e {u} {v}\n" for u, v in pairs if rng.random() < chance]
            path = Path(folder, f"random_{vertices}_{len(lines)}.col")
            path.write_text(f"p edge {vertices} {len(lines)}\n{''.join(lines)}")
            compare("independent-set", path, None, {}, settings)


def price_walk(task, path, evidence, settings):
    """What the reverse walk adds to a call from Python."""
    solve = getattr(problems, task.replace("-", "_"))
    if task == "marginals":
        calls = [functools.partial(x, path, evidence) for x in (problems.partition, solve)]
    else:
        calls = [functools.partial(solve, path, solution=x) for x in (False, True)]
    run_seconds = [], []

    def noting_its_run(i):
        run_seconds[i].append(calls[i](device=settings.device).seconds.run)

    runs = {i: functools.partial(noting_its_run, i) for i in range(2)}
    alone, walked = median_seconds(runs, settings.repeats).values()
    run_alone, run_walked = (statistics.median(each[1:]) for each in run_seconds)  # warm calls
    print(
        f"{task:16} {path.name:26} {alone:.3g} s, with the walk {walked / alone:.2f}x,"
        f" or {run_walked / run_alone:.2f}x of the run alone",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.problems", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*TASKS, "wide", "walks"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--patience", type=float, default=60, help="seconds for each process")
    settings = parser.parse_args()
    parts = settings.only or [*TASKS, "wide", "walks"]

    for entry in json.loads((settings.folder / "answers.json").read_text()):
        if entry.get("gpu") and settings.device == "cpu":
            continue
        task, path = entry["task"], settings.folder / entry["file"]
        evidence = settings.folder / entry["evidence"] if "evidence" in entry else None
        if task in parts:
            query = settings.folder / entry["query"] if "query" in entry else None
            compare(task, path, evidence, entry.get("expect", {}), settings, query)
        if "walks" in parts and task in ("independent-set", "max-cut", "spin-glass", "marginals"):
            price_walk(task, path, evidence, settings)
    if "wide" in parts:
        compare_on_wide_graphs(settings)


if __name__ == "__main__":
    main()
