"""`einweave solve TASK FILE`: calls a function of `einweave.problems`, and prints its answer."""

import argparse
import dataclasses
import json
import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from einweave import problems
from einweave._support import host
from einweave._support.units import format_seconds
from einweave.backends.device import CPU, GPU_START_SECONDS, Gpu, named_device, why_unusable
from einweave.cli import flags
from einweave.errors import ArgumentError
from einweave.problems.graphs.table import FORMATS

Report = tuple[dict[str, Any], list[str]]  # an answer as keys for --json, and as lines for people


class Task(NamedTuple):
    """A task of `solve`. Each of its flags that is given becomes a keyword of its function."""

    function: Callable[..., Any]
    report: Callable[[Any, argparse.Namespace], Report]
    flags: tuple[str, ...]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", choices=TASKS, metavar="TASK", help=", ".join(TASKS))
    add("file", type=Path, metavar="FILE", help="the problem, which may be compressed")
    add("--count", action="store_true", default=None, help="also count the optimal assignments")
    add("--samples", type=int, metavar="N", help="also draw this many assignments")
    add("--format", choices=FORMATS, help="an edge list starts with an edge, a header or counts")
    add("--columns", metavar="U,V[,W]", help="of an edge list, by name or by position from 1")
    add("--evidence", type=Path, metavar="FILE", help="observed states, in the UAI format")
    add("--bits", metavar="0110", help="the basis state, qubit 0 first; by default all zeros")
    flags.add_shared_flags(parser)
    flags.add_cluster_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> str:
    task = TASKS[arguments.task]
    options = _task_keywords(arguments) | flags.apply_shared_flags(arguments)
    with flags.cluster_options(arguments) as cluster:
        answer = task.function(arguments.file, **options, **cluster)
        keys, lines = task.report(answer, arguments)
        if arguments.samples is not None:
            keys["samples"] = answer.samples
            lines += (f"Sample: {_listed(sample)}" for sample in answer.samples)
        if arguments.json:
            cost, seconds = map(dataclasses.asdict, (answer.cost, answer.seconds))
            return json.dumps({**keys, "cost": cost, "seconds": seconds, "device": answer.device})
        where = _where(answer, arguments.device, cluster.get("client"))
    lines += [
        f"Device: {answer.device} ({where})",
        f"Cost:   {answer.cost}",
        f"Time:   {format_seconds(answer.seconds.plan)} to plan,"
        f" {format_seconds(answer.seconds.run)} to schedule, load kernels and run",
    ]
    return "\n".join(lines)


def _task_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Check and collect the flags that only some tasks take."""
    names = (flag for task in TASKS.values() for flag in task.flags)
    given = {flag: value for flag in names if (value := vars(arguments)[flag]) is not None}
    for flag in given:
        if flag not in TASKS[arguments.task].flags:
            takers = ", ".join(name for name, task in TASKS.items() if flag in task.flags)
            raise ArgumentError(f"{arguments.task} takes no --{flag}; it is for {takers}")
    if set(given.get("bits", "")) - {"0", "1"}:
        raise ArgumentError("--bits takes a 0 or a 1 for each qubit, qubit 0 first, such as 0110")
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


def _optimum(title: str, members: str, answer: problems.Optimum, _: object) -> Report:
    keys: dict[str, Any] = {"value": answer.value, "solution": answer.solution}
    lines = [f"{title}: {answer.value}", f"{members}: {_listed(answer.solution or [])}"]
    if answer.count is not None:
        keys["count"] = _digits(answer.count)
        lines.append(f"Optimal assignments: {keys['count']}")
    return keys, lines


def _count_models(path: Path, count: bool = True, **options: Any) -> problems.ModelCount:
    return problems.model_count(path, **options)  # It always counts, so --count changes nothing.


def _model_count(answer: problems.ModelCount, _: object) -> Report:
    keys = {"value": _finite(answer.value), "count": _digits(answer.count)}
    return keys, [f"Models: {keys['count']}", f"log10 of their total weight: {answer.value:.12g}"]


def _partition(answer: problems.Partition, _: object) -> Report:
    keys: dict[str, Any] = {"value": _finite(answer.value)}
    lines = [f"log10 of Z: {answer.value:.12g}"]
    if isinstance(answer, problems.Marginals):
        keys["marginals"] = answer.marginals and [each.tolist() for each in answer.marginals]
        for variable, marginal in enumerate(answer.marginals or []):
            lines.append(f"Variable {variable}: {' '.join(f'{x:.6g}' for x in marginal)}")
    return keys, lines


def _explanation(answer: problems.Explanation, _: object) -> Report:
    lines = [f"log10 of the greatest weight: {answer.value:.12g}"]
    if answer.solution is not None:
        lines.append(f"States: {_listed(answer.solution)}")
    return {"value": _finite(answer.value), "solution": answer.solution}, lines


def _amplitude(answer: problems.Amplitude, arguments: argparse.Namespace) -> Report:
    value, log10 = answer.value, float(answer.log10_probability)
    keys = {"value": [value.real, value.imag], "probability": answer.probability}
    keys |= {"log10_probability": _finite(log10), "phase": float(answer.phase)}
    scale = f" * 2^{answer.exponent}" if answer.exponent else ""
    return keys, [
        f"Amplitude of {arguments.bits or 'all zeros'}: ({answer.mantissa:.12g}){scale}",
        f"Probability: {keys['probability']:.12g} (log10: {log10:.12g})",
    ]


def _listed(names: Iterable[object]) -> str:
    """Join names with commas, quoting any that holds a comma or a control character."""
    words = (x if x.isprintable() and "," not in x else repr(x) for x in map(str, names))
    return ", ".join(words) or "none"


def _digits(count: int) -> str:
    return str(Decimal(count))  # Python refuses to print a long int.


def _finite(logarithm: float) -> float | None:
    return logarithm if logarithm > -math.inf else None


_GRAPH = "count", "samples", "format", "columns"
TASKS = {
    "independent-set": Task(
        problems.independent_set, partial(_optimum, "Maximum independent set", "Chosen"), _GRAPH
    ),
    "max-cut": Task(problems.max_cut, partial(_optimum, "Maximum cut", "One side"), _GRAPH),
    "spin-glass": Task(problems.spin_glass, partial(_optimum, "Least energy", "Spin up"), _GRAPH),
    "model-count": Task(_count_models, _model_count, ("count", "samples")),
    "partition": Task(problems.partition, _partition, ("evidence", "samples")),
    "marginals": Task(problems.marginals, _partition, ("evidence", "samples")),
    "mpe": Task(problems.mpe, _explanation, ("evidence",)),
    "amplitude": Task(problems.amplitude, _amplitude, ("bits",)),
}
