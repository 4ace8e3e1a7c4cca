"""From steps to a program: each step gets a device's kernel, and each tensor an address."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from einweave.schedule.arena import Lifetime, place
from einweave.schedule.split import Split, split_sum
from einweave.schedule.step import ARENA_SLOT, Buffer, Geometry, Place, Step

Kernel = TypeVar("Kernel")


class Swap:
    """Asks for a step's operands to change places."""


def choose_kernels(
    steps: Sequence[Step], rule: Callable[[Geometry], Kernel | Split | Swap]
) -> Iterator[tuple[Step, Kernel]]:
    """Rewrite each step as a device's rule asks, until the rule gives a kernel for every piece."""
    rule = functools.cache(rule)
    pending = list(reversed(steps))
    while pending:
        step = pending.pop()
        choice = rule(step.geometry)
        if isinstance(choice, Swap):
            pending.append(step.swapped())
        elif isinstance(choice, Split):
            pending += reversed(split_sum(step, choice))
        else:
            yield step, choice


class Address(NamedTuple):
    slot: int
    offset_bytes: int


class Launch(NamedTuple, Generic[Kernel]):
    kernel: Kernel
    addresses: tuple[Address, ...]  # of a, b and c
    is_unary: bool


@dataclass(frozen=True)
class Program(Generic[Kernel]):
    """Stages that run in turn. The launches within one may run side by side."""

    stages: tuple[tuple[Launch[Kernel], ...], ...]
    arena_bytes: int

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(dict.fromkeys(launch.kernel for stage in self.stages for launch in stage))


def assemble(
    stages: Sequence[Sequence[tuple[Step, Kernel]]], element_bytes: int
) -> Program[Kernel]:
    """Place the temporaries of these stages in an arena."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for when, stage in enumerate(stages):
        for step, _ in stage:
            for buffer, _ in step.places:
                if buffer.slot == ARENA_SLOT:
                    first.setdefault(buffer, when)
                    last[buffer] = when
    starts, arena_bytes = place(
        [Lifetime(buffer.elements * element_bytes, first[buffer], last[buffer]) for buffer in first]
    )
    start_of = dict(zip(first, starts, strict=True))

    def address(at: Place) -> Address:
        return Address(at.buffer.slot, start_of.get(at.buffer, 0) + at.offset * element_bytes)

    def launch(step: Step, kernel: Kernel) -> Launch[Kernel]:
        return Launch(kernel, tuple(map(address, step.places)), step.b is None)

    return Program(tuple(tuple(launch(*each) for each in stage) for stage in stages), arena_bytes)
