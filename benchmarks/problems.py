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
from einweave.problems.graphs.sources import as_graph

TASKS = (*SOLVERS, "model-count", "partition", "mpe", "marginal-map")
WIDE_GRAPHS = [(60, 0.15), (100, 0.1), (200, 0.03)]  # vertices, and the chance of each edge
LARGE_GRAPHS = "kings_60.dimacs", "kings_70.dimacs", "regular3_360.dimacs"  # if the folder has them
GLASS_SIDE, GLASS_FIELD = 40, 0.5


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
    for name in SOLVERS.get(task, ()) if settings.peers else ():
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


def value_in_file(task, path, solution):
    """A solution's value by the definition, or None if it is not an independent set."""
    graph, chosen = as_graph(path, is_weighted=task == "spin-glass"), set(map(str, solution))
    edges = [({str(u), str(v)}, weight) for u, v, weight in graph.edges]
    if task == "spin-glass":
        return sum(weight * (-1) ** len(ends - chosen) for ends, weight in edges)
    return None if any(ends <= chosen for ends, _ in edges) else len(chosen)


def time_large_problem(task, path, flags, settings):
    """No peer proves these in minutes, so only the solution is checked."""
    if settings.files and path.name not in settings.files:
        return
    ours = ["einweave", "solve", task, path, "--device", settings.device, "--json", *flags]
    seconds, answer = command(ours, settings.repeats, settings.patience)
    if answer:
        is_right = value_in_file(task, path, answer["solution"]) == answer["value"]
        found = (f"{key} {answer[key]}" for key in ("value", "count") if answer.get(key))
        seconds = ", ".join([seconds, *found, *["WRONG"] * (not is_right)])
    print(f"{task:16} {path.name:26} {seconds}", flush=True)


def time_large_problems(settings):
    for path in filter(Path.exists, map(settings.folder.joinpath, LARGE_GRAPHS)):
        time_large_problem("independent-set", path, [], settings)
    rng, sites = np.random.default_rng(0), 1 + np.arange(GLASS_SIDE**2).reshape(GLASS_SIDE, -1)
    pairs = [pair for line in (*sites, *sites.T) for pair in itertools.pairwise(line)]
    lines = [f"{u} {v} {rng.choice([-1, 1])}\n" for u, v in pairs]
    lines += (f"{site} {site} {GLASS_FIELD}\n" for site in sites.flat)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"glass_{GLASS_SIDE}x{GLASS_SIDE}.txt")).write_text("".join(lines))
        time_large_problem("spin-glass", path, ["--count"], settings)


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
    parser.add_argument("--only", nargs="+", choices=[*TASKS, "wide", "large", "walks"])
    parser.add_argument("--files", nargs="+", help="only the files with these names")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--patience", type=float, default=60, help="seconds for each process")
    settings = parser.parse_args()
    parts = settings.only or [*TASKS, "wide", "walks"]

    for entry in json.loads((settings.folder / "answers.json").read_text()):
        is_too_long = entry.get("gpu") and settings.device == "cpu"
        if entry["file"] not in settings.files if settings.files else is_too_long:
            continue
        task, path = entry["task"], settings.folder / entry["file"]
        evidence = settings.folder / entry["evidence"] if "evidence" in entry else None
        if task in parts:
            query = settings.folder / entry["query"] if "query" in entry else None
            compare(task, path, evidence, entry.get("expect", {}), settings, query)
        if "walks" in parts and task in ("independent-set", "max-cut", "spin-glass", "marginals"):
            price_walk(task, path, evidence, settings)
    if "wide" in parts and not settings.files:
        compare_on_wide_graphs(settings)
    if "large" in parts:
        time_large_problems(settings)


if __name__ == "__main__":
    main()
