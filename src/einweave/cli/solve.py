"""`einweave solve TASK FILE`."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import cast

from einweave import host
from einweave.cli.flags import add_shared_flags, apply_shared_flags
from einweave.cli.tasks import FLAGS, TASKS, Report
from einweave.engine.device import CPU, GPU_START_SECONDS, Gpu, named_device, why_unusable
from einweave.errors import ArgumentError
from einweave.problems.solver import Options
from einweave.units import format_seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", choices=TASKS, metavar="TASK", help=", ".join(TASKS))
    add("file", type=Path, metavar="FILE", help="the problem, which may be gzipped")
    for flag, settings in FLAGS.items():
        add(f"--{flag}", default=None, **settings)
    add_shared_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> str:
    task = TASKS[arguments.task]
    for flag in FLAGS:
        if vars(arguments)[flag] is not None and flag not in task.flags:
            takers = ", ".join(name for name, each in TASKS.items() if flag in each.flags)
            raise ArgumentError(f"{arguments.task} takes no --{flag}; it is for {takers}")
    report = task.solve(arguments, cast(Options, apply_shared_flags(arguments)))
    return _as_json(report) if arguments.json else _as_text(report, arguments.device)


def _as_json(report: Report) -> str:
    answer = report.answer
    cost, seconds = dataclasses.asdict(answer.cost), answer.seconds._asdict()
    return json.dumps({**report.keys, "cost": cost, "seconds": seconds, "device": answer.device})


def _as_text(report: Report, asked_for: str) -> str:
    answer = report.answer
    device = named_device(answer.device, CPU)
    if isinstance(device, Gpu):
        detail = device.properties.name
    else:
        detail = f"{host.thread_count()} thread(s)"
        if asked_for == "auto" and answer.cost.seconds > GPU_START_SECONDS:
            detail += "; no usable GPU" if why_unusable(Gpu(0)) else "; quicker than the GPU"
    return "\n".join(
        [
            *report.lines,
            f"Device: {device} ({detail})",
            f"Cost:   {answer.cost}",
            f"Time:   {format_seconds(answer.seconds.plan)} to plan,"
            f" {format_seconds(answer.seconds.run)} to schedule, load kernels and run",
        ]
    )
