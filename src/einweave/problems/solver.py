"""Plans and runs a problem's networks.

A question may take several contractions of one network: modulo each of some primes, say, or
forwards and backwards. They share one search, and their costs go into one record.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, TypedDict

from einweave._support.files import FilePath
from einweave.api.plan import Plan, plan, runner_of
from einweave.api.report import Cost, cost_of
from einweave.backends.device import CPU, named_device
from einweave.cluster.executor import executor_for
from einweave.cluster.workers import Client
from einweave.errors import ArgumentTypeError
from einweave.network import Equation
from einweave.planner.executable import predicted_seconds
from einweave.planner.memory import stated_limit
from einweave.planner.options import MemoryLimit
from einweave.problems.answers import Answer, Seconds
from einweave.runtime.progress import ENDLESS_SECONDS
from einweave.search import Tree, to_path
from einweave.search.budget import HOPELESS_RUN_SECONDS
from einweave.semiring import Array

# One device's time that is refused even with a cluster or a checkpoint: a year on a thousand.
PREPARED_SECONDS = 1000 * ENDLESS_SECONDS


class TaskOptions(TypedDict, total=False):
    """What every task takes, with the meanings that `plan` gives them."""

    device: str | None
    memory_limit: MemoryLimit
    time_limit: float | None
    run_limit: float | None
    seed: int
    client: Client | None
    checkpoint: FilePath | None


class Solver:
    """Runs the contractions of one task, on host arrays."""

    def __init__(self, options: TaskOptions) -> None:
        if unknown := options.keys() - TaskOptions.__annotations__.keys():
            raise ArgumentTypeError(
                f"there is no option {min(unknown)!r}; see {', '.join(TaskOptions.__annotations__)}"
            )
        executor = executor_for(options.get("client"), options.get("checkpoint"))
        if options.get("device") != "auto" and options.get("client") is None:
            named_device(options.get("device"), CPU).require()  # before what may be a long search
        self.seed = options.get("seed", 0)
        # All of a task's plans share one checkpoint.
        self._options: TaskOptions = {**options, "checkpoint": executor.checkpoint}
        if options.get("run_limit") is None:
            seconds = PREPARED_SECONDS if executor.exports_chunks else HOPELESS_RUN_SECONDS
            self._options["run_limit"] = seconds
        self._orders: dict[Equation, tuple[Tree, str]] = {}
        self._latest: tuple[object, Plan] | None = None
        self._costliest: tuple[float, int, Cost, str] | None = None
        self._seconds = {"plan": 0.0, "run": 0.0}

    @property
    def statistics(self) -> Answer:
        *_, cost, device = self._costliest or (0, 0, Cost(0, 0, 0, 0, 0.0), str(CPU))
        return Answer(cost=cost, seconds=Seconds(**self._seconds), device=device)

    @property
    def limit_bytes(self) -> float:
        return stated_limit(self._options.get("memory_limit"), CPU)

    def contract(
        self, equation: Equation, operands: list[Array], semiring: Any = "sum-product", **call: Any
    ) -> Any:
        """Plan a contraction and run it, with any keywords that a `Plan`'s call takes."""
        with self.running(equation, operands, semiring) as planned:
            return planned(*operands, **call)

    @contextlib.contextmanager
    def running(self, equation: Equation, operands: list[Array], semiring: Any) -> Iterator[Plan]:
        """Give a contraction's plan, and count the time for which it is in use as a run."""
        planned = self._plan(equation, operands, semiring)
        with self._timing("run"):
            yield planned
        runner, spec = runner_of(planned), runner_of(planned).spec
        seconds = predicted_seconds(runner.plan.sliced, spec.signature, spec.device)
        if not self._costliest or (seconds, runner.peak_bytes) > self._costliest[:2]:
            cost = cost_of(runner.plan, runner.peak_bytes, seconds)
            self._costliest = seconds, runner.peak_bytes, cost, planned.device

    def _plan(self, equation: Equation, operands: list[Array], semiring: Any) -> Plan:
        key = equation, semiring, [(x.shape, x.dtype) for x in operands]
        if self._latest and self._latest[0] == key:
            return self._latest[1]
        options: dict[str, Any] = {**self._options}
        if known := self._orders.get(equation):
            options |= {"optimize": to_path(known[0]), "device": known[1]}
        with self._timing("plan"):
            planned = plan(equation, *operands, semiring=semiring, **options)
        self._orders[equation] = runner_of(planned).plan.sliced.tree, planned.device
        self._latest = key, planned
        return planned

    @contextlib.contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds[phase] += time.perf_counter() - began
