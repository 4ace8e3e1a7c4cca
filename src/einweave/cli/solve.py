"""`einweave solve TASK FILE`."""

import argparse
import dataclasses
import json
import os
import sys
from pathlib import Path

from einweave import host
from einweave.errors import ArgumentError
from einweave.frontend.device import CPU, NEGLIGIBLE_SECONDS, Gpu, named_device, why_unusable
from einweave.problems.graph import Graph
from einweave.problems.independent_set import Solution, read_graph, solve_independent_set
from einweave.units import format_seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", choices=["independent-set"])
    add("file", type=Path, help="an edge list or a DIMACS graph")
    add("--device", default="auto", help="cpu, gpu, gpu:1 and so on, or auto (the default)")
    add("--memory-limit", metavar="SIZE", help="such as 512MiB, 2GB or 80%%")
    add("--time-limit", type=float, metavar="SECONDS", help="of the search for an order")
    add("--seed", type=int, default=0, help="of the search")
    add("--threads", type=int, metavar="N", help="by default, one for each core")
    add("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.threads is not None:
        if not 1 <= arguments.threads <= host.MOST_THREADS:
            raise ArgumentError(f"--threads must be from 1 to {host.MOST_THREADS}")
        os.environ[host.THREADS_VARIABLE] = str(arguments.threads)
    graph = read_graph(arguments.file)
    if arguments.device != "auto":
        named_device(arguments.device, CPU).require()  # before what may be a long search
    solution = solve_independent_set(
        graph,
        device=arguments.device,
        memory_limit=arguments.memory_limit,
        time_limit=arguments.time_limit,
        seed=arguments.seed,
    )
    report = _as_json(solution) if arguments.json else _as_text(graph, solution, arguments.device)
    sys.stdout.write(f"{report}\n")  # In one piece, since a reader such as head may not wait.


def _as_json(solution: Solution) -> str:
    return json.dumps(
        {
            "value": solution.value,
            "cost": dataclasses.asdict(solution.cost),
            "seconds": {"plan": solution.plan_seconds, "run": solution.run_seconds},
            "device": solution.device,
        }
    )


def _as_text(graph: Graph, solution: Solution, asked_for: str) -> str:
    measure = "size" if set(graph.weights.values()) <= {1} else "weight"
    device = named_device(solution.device, CPU)
    if isinstance(device, Gpu):
        detail = device.properties.name
    else:
        detail = f"{host.thread_count()} thread(s)"
        if asked_for == "auto" and solution.cost.seconds > NEGLIGIBLE_SECONDS:
            detail += "; no usable GPU" if why_unusable(Gpu(0)) else "; quicker than the GPU"
    return (
        f"Maximum independent set: {measure} {solution.value}\n"
        f"Graph:  {len(graph.weights):,} vertices, {len(graph.edges):,} edges\n"
        f"Device: {device} ({detail})\n"
        f"Cost:   {solution.cost}\n"
        f"Time:   {format_seconds(solution.plan_seconds)} to plan,"
        f" {format_seconds(solution.run_seconds)} to schedule, load kernels and run"
    )
