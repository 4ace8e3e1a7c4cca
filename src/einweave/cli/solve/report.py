"""What a task of `solve` gives back, and how numbers and names are written in it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from einweave.errors import printable
from einweave.problems import Answer


class Report(NamedTuple):
    answer: Answer
    keys: dict[str, Any]  # for --json
    lines: list[str]  # for people

    def with_samples(self, samples: list[Any]) -> "Report":
        lines = [*self.lines, *(f"Sample: {listed(sample)}" for sample in samples)]
        return Report(self.answer, {**self.keys, "samples": samples}, lines)


class Task(NamedTuple):
    """A task of `solve`. Each of its flags that is given becomes a keyword of its function.

    The function gives a report, or else solutions to print as they come.
    """

    function: Callable[..., Report | Iterator[Any]]
    flags: tuple[str, ...]


def listed(names: Iterable[object]) -> str:
    """Join names, or a dict's names and states, quoting any with a comma or a control character."""
    if isinstance(names, Mapping):
        return ", ".join(f"{_quoted(x)}={_quoted(state)}" for x, state in names.items()) or "none"
    return ", ".join(map(_quoted, names)) or "none"


def digits(count: int) -> str:
    return str(Decimal(count))  # Python refuses to print a long int.


def finite(number: float) -> float | None:
    return number if abs(number) < math.inf else None


def _quoted(name: object) -> str:
    if isinstance(name, tuple):
        return f"({listed(name)})"
    return text if printable(text := str(name)) == text and "," not in text else repr(text)
