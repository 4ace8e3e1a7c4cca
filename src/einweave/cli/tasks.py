"""The tasks of `einweave solve`: the flags that each takes, and what it says."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

from einweave import problems
from einweave.problems.solver import Answer, Options


class Report(NamedTuple):
    answer: Answer
    keys: dict[str, Any]  # for --json, beside those of every task
    lines: list[str]  # for people, above those of every task


class Task(NamedTuple):
    solve: Callable[[argparse.Namespace, Options], Report]
    flags: tuple[str, ...] = ()  # those of FLAGS that it takes


def _independent_set(arguments: argparse.Namespace, options: Options) -> Report:
    answer = problems.independent_set(arguments.file, **options)
    return Report(answer, {"value": answer.value}, [f"Maximum independent set: {answer.value}"])


# The flags that only some tasks take, as arguments for argparse. One that is not given is None.
FLAGS: dict[str, dict[str, Any]] = {}

TASKS = {
    "independent-set": Task(_independent_set),
}
