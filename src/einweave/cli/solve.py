"""`einweave solve TASK FILE`."""

import argparse
import dataclasses
import json
from pathlib import Path

from einweave import host
from einweave.cli.flags import add_shared_flags, apply_shared_flags
from einweave.engine.device import CPU, GPU_START_SECONDS, Gpu, named_device, why_unusable
from einweave.problems.graph import Graph
from einweave.problems.independent_set import Solution, read_graph, solve_independent_set
from einweave.units import format_seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", choices=["independent-set"])
    add("file", type=Path, help="an edge list or a DIMACS graph")
    add_shared_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> str:
    options = apply_shared_flags(arguments)
    graph = read_graph(arguments.file)
    if arguments.device != "auto":
        named_device(arguments.device, CPU).require()  # before what may be a long search
    solution = solve_independent_set(graph, **options)
    return _as_json(solution) if arguments.json else _as_text(graph, solution, arguments.device)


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
        if asked_for == "auto" and solution.cost.seconds > GPU_START_SECONDS:
            detail += "; no usable GPU" if why_unusable(Gpu(0)) else "; quicker than the GPU"
    return (
        f"Maximum independent set: {measure} {solution.value}\n"
        f"Graph:  {len(graph.weights):,} vertices, {len(graph.edges):,} edges\n"
        f"Device: {device} ({detail})\n"
        f"Cost:   {solution.cost}\n"
        f"Time:   {format_seconds(solution.plan_seconds)} to plan,"
        f" {format_seconds(solution.run_seconds)} to schedule, load kernels and run"
    )
