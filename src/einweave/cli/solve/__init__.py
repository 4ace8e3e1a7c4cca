"""`einweave solve TASK FILE`: calls a function of `einweave.problems`, and prints its answer."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from einweave import problems
from einweave._support import host
from einweave._support.units import format_seconds
from einweave.backends.device import CPU, GPU_START_SECONDS, Gpu, named_device, why_unusable
from einweave.cli import flags
from einweave.cli.solve import inferring, optimising, simulating
from einweave.cli.solve.report import Report, listed
from einweave.errors import ArgumentError, RunLimitError
from einweave.problems.graphs.table import FORMATS

TASKS = optimising.TASKS | inferring.TASKS | simulating.TASKS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", choices=TASKS, metavar="TASK", help=", ".join(TASKS))
    add("file", type=Path, metavar="FILE", help="the problem, which may be compressed")
    add("--count", action="store_true", default=None, help="also count the optimal assignments")
    add("--samples", type=int, metavar="N", help="draw this many assignments or shots")
    add("--best", type=int, metavar="K", help="find the K best solutions")
    add("--list", choices=("optimal", "all"), help="print those solutions, one on each line")
    add("--spectrum", action="store_true", default=None, help="count the solutions of each score")
    add("--temperature", type=float, metavar="T", help="find the partition function at T")
    add("--colours", type=int, metavar="N", help="the number of them, for colouring")
    add("--format", choices=FORMATS, help="an edge list starts with an edge, a header or counts")
    add("--columns", metavar="U,V[,W]", help="of an edge list, by name or by position from 1")
    add("--evidence", type=Path, metavar="FILE", help="observed states, in the UAI format")
    add("--given", action="append", metavar="NAME=STATE", help="an observed state; repeatable")
    add("--query", type=Path, metavar="FILE", help="the variables asked about, in the UAI format")
    add("--over", metavar="NAME,NAME", help="the variables asked about")
    add("--bits", metavar="0110", help="the basis state, qubit 0 first; by default all zeros")
    add(
        "--observable",
        action="append",
        metavar="0.5*ZZI-IXX",
        help="Paulis, qubit 0 first; repeatable",
    )
    add("--parameters", metavar="0.1,2", help="of a circuit, in order or as NAME=VALUE")
    add("--gradient", action="store_true", default=None, help="also differentiate by those")
    add("--dtype", choices=("complex128", "complex64"), help="of a circuit's arithmetic")
    flags.add_shared_flags(parser)
    flags.add_cluster_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> str | None:
    task = TASKS[arguments.task]
    options = _task_keywords(arguments) | flags.apply_shared_flags(arguments)
    with flags.cluster_options(arguments) as cluster:
        try:
            report = task.function(arguments.file, **options, **cluster)
        except (RunLimitError, KeyboardInterrupt) as error:
            if vars(error).get("solution") is not None:
                _print_unproved(vars(error), arguments.json)
            raise
        if not isinstance(report, Report):
            _print_each(report, arguments.json)
            return None
        answer, keys, lines = report
        if arguments.json:
            cost, seconds = dataclasses.asdict(answer.cost), dataclasses.asdict(answer.seconds)
            return json.dumps({**keys, "cost": cost, "seconds": seconds, "device": answer.device})
        where = _where(answer, arguments.device, cluster.get("client"))
    lines += [
        f"Device: {answer.device} ({where})",
        f"Cost:   {answer.cost}",
        f"Time:   {format_seconds(answer.seconds.plan)} to plan,"
        f" {format_seconds(answer.seconds.run)} to schedule, load kernels and run",
    ]
    return "\n".join(lines)


def _print_each(solutions: Iterator[Any], as_json: bool) -> None:
    sys.stdout.writelines(f"{json.dumps(x) if as_json else listed(x)}\n" for x in solutions)


def _print_unproved(found: dict[str, Any], as_json: bool) -> None:
    """Print the best solution so far, under other keys than an optimum's."""
    keys = {
        "best_value": found["value"],
        "best_solution": found["solution"],
        "bound": found["bound"],
    }
    heading = f"Best so far, not proved optimal: {found['value']} (bound: {found['bound']})"
    print(json.dumps(keys) if as_json else f"{heading}\nChosen: {listed(found['solution'])}")


def _task_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Check and collect the flags that only some tasks take."""
    names = (flag for task in TASKS.values() for flag in task.flags)
    given = {flag: value for flag in names if (value := vars(arguments)[flag]) is not None}
    for flag in given:
        if flag not in TASKS[arguments.task].flags:
            takers = ", ".join(name for name, task in TASKS.items() if flag in task.flags)
            raise ArgumentError(f"{arguments.task} takes no --{flag}; it is for {takers}")
    return given


def _where(answer: problems.Answer, requested_device: str, client: Any) -> str:
    if client is not None:
        return f"{len(client.nthreads())} worker(s)"
    device = named_device(answer.device, CPU)
    if isinstance(device, Gpu):
        return device.properties.name
    detail = f"{host.thread_count()} thread(s)"
    if requested_device == "auto" and answer.cost.seconds > GPU_START_SECONDS:
        detail += "; no usable GPU" if why_unusable(Gpu(0)) else "; quicker than the GPU"
    return detail
