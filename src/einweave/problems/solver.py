"""Plans and runs a problem's networks.

A question may take several contractions of one network: modulo each of some primes, say, or
forwards and backwards. They share one search, and their costs go into one record. A model's
questions share their searches and plans too.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict

from einweave._support.cache import BoundedCache
from einweave._support.files import FilePath
from einweave.api.plan import Plan, plan, runner_of
from einweave.api.report import Cost, cost_of
from einweave.backends.device import CPU, named_device
from einweave.cluster.executor import executor_for
from einweave.cluster.workers import Client
from einweave.errors import ArgumentTypeError
from einweave.network import Equation
from einweave.planner.executable import BYTES_PER_STEP, predicted_seconds
from einweave.planner.memory import stated_limit
from einweave.planner.options import MemoryLimit, checked_run_limit
from einweave.problems.answers import Answer, Seconds
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.orders import Order, OrderOptions, Orders, Priced, cores_of
from einweave.runtime.progress import ENDLESS_SECONDS
from einweave.search.budget import HOPELESS_RUN_SECONDS
from einweave.search.find import check_seed
from einweave.semiring import Arithmetic, Array

# One device's time that is refused even with a cluster or a checkpoint: a year on a thousand.
PREPARED_SECONDS = 1000 * ENDLESS_SECONDS
SEARCH_SECONDS = 0.5  # that it takes to price a contraction well
SEARCH_GAIN = 4  # by which the full search may then make a long contraction quicker
MAX_ANNEALED_SECONDS = 1e30  # of a greedy order. A worse one is slow to anneal, and in vain.
MAX_PRICES = 16  # Each key is as long as its network.
MAX_KEPT, MAX_KEPT_BYTES = 256, 256 << 20  # of each kind


class TaskOptions(TypedDict, total=False):
    """What every task takes, with the meanings that `plan` gives them."""

    device: str | None
    memory_limit: MemoryLimit
    time_limit: float | None
    run_limit: float | None
    seed: int
    client: Client | None
    checkpoint: FilePath | None


class _KeptPlan(NamedTuple):
    plan: Plan
    cost: Cost  # but for the peak, which depends on the calls


class PlanCache:
    """The orders and plans that one model has needed."""

    def __init__(self) -> None:
        self.orders = BoundedCache[Order](MAX_KEPT, MAX_KEPT_BYTES)
        self.plans = BoundedCache[_KeptPlan](MAX_KEPT, MAX_KEPT_BYTES)
        self.prices = BoundedCache[Priced](MAX_PRICES)
        self.shapes = BoundedCache[Any](MAX_KEPT)  # of the constraints' networks


class Solver:
    """Runs the contractions of one question, on host arrays."""

    def __init__(self, options: TaskOptions, cache: PlanCache | None = None) -> None:
        if unknown := options.keys() - TaskOptions.__annotations__.keys():
            raise ArgumentTypeError(
                f"there is no option {min(unknown)!r}; see {', '.join(TaskOptions.__annotations__)}"
            )
        executor = executor_for(options.get("client"), options.get("checkpoint"))
        if options.get("device") != "auto" and options.get("client") is None:
            named_device(options.get("device"), CPU).require()  # before what may be a long search
        self.seed = options.get("seed", 0)
        check_seed(self.seed)
        self.checkpoint = executor.checkpoint  # All of a question's plans share one.
        self.client, self.exports_chunks = options.get("client"), executor.exports_chunks
        self._options: TaskOptions = {**options, "checkpoint": self.checkpoint}
        self.run_limit = checked_run_limit(options.get("run_limit"))
        if options.get("run_limit") is None:
            self.run_limit = PREPARED_SECONDS if executor.exports_chunks else HOPELESS_RUN_SECONDS
        self.cache = cache or PlanCache()
        # A plan for a cluster or a checkpoint is bound to it.
        self._plans = PlanCache().plans if executor.exports_chunks else self.cache.plans
        self.latest = Cost(0, 0, 0, 0, 0.0), str(CPU)  # of the last contraction, and its device
        self._costliest, self._seconds = self.latest, {"plan": 0.0, "run": 0.0}

    @property
    def statistics(self) -> Answer:
        cost, device = self._costliest
        return Answer(cost=cost, seconds=Seconds(**self._seconds), device=device)

    @property
    def limit_bytes(self) -> float:
        return stated_limit(self._options.get("memory_limit"), CPU)

    @property
    def orders(self) -> Orders:
        given = map(self._options.get, ("device", "memory_limit", "time_limit"))
        options = OrderOptions._make([*given, self.client is not None])
        return Orders(self.cache.orders, options, self.seed)

    def resumes(self, graph: FactorGraph) -> bool:
        """Say whether the checkpoint has begun a contraction of this graph's network."""
        if not self.checkpoint:
            return False
        return self.checkpoint.has_network(runner_of(plan(graph.network, time_limit=0)).spec)

    def contraction_seconds(
        self, graph: FactorGraph, arithmetic: Arithmetic, is_annealed: bool
    ) -> float:
        """Price a contraction in seconds of one core, by a greedy or a briefly annealed order."""
        greedy = self.contraction_seconds(graph, arithmetic, False) if is_annealed else 0
        if greedy > MAX_ANNEALED_SECONDS:
            return greedy
        key = graph.equation, tuple(graph.extents), arithmetic, is_annealed, self.orders.options
        with self.timing("plan"):
            price = self.cache.prices.get_or_make(
                (key, self.seed), lambda: self.orders.price(graph.network, arithmetic, is_annealed)
            )
        seconds = price.seconds * cores_of(price.device)
        return max(min(seconds, SEARCH_SECONDS), seconds / SEARCH_GAIN) if is_annealed else seconds

    def contract(
        self, equation: Equation, operands: list[Array], semiring: Any = "sum-product", **call: Any
    ) -> Any:
        """Plan a contraction and run it, with any keywords that a `Plan`'s call takes."""
        with self.running(equation, operands, semiring) as planned:
            return planned(*operands, **call)

    @contextlib.contextmanager
    def running(self, equation: Equation, operands: list[Array], semiring: Any) -> Iterator[Plan]:
        """Give a contraction's plan, and count the time for which it is in use as a run."""
        shapes = tuple([operand.shape for operand in operands])
        key = equation, shapes, operands[0].dtype, semiring, self.orders.options, self.run_limit
        if not (kept := self._plans.get(key)):
            with self.timing("plan"):
                kept = self._plan(equation, operands, semiring)
            self._plans.put(key, kept, BYTES_PER_STEP * len(operands))
        with self.timing("run"):
            yield kept.plan
        cost = Cost(**vars(kept.cost) | {"peak_bytes": runner_of(kept.plan).peak_bytes})
        self.latest = cost, kept.plan.device
        self._costliest = max(self._costliest, self.latest, key=_weight_of)

    @contextlib.contextmanager
    def sharing(self, repeats: int, holds_memory: bool) -> Iterator[None]:
        """Count each contraction so many times, and perhaps leave half the memory to the caller."""
        before = self._options, self.run_limit
        if holds_memory and self._options.get("memory_limit") is not None:
            self._options = {**self._options, "memory_limit": _halved(self._options)}
        self.run_limit /= repeats
        try:
            yield
        finally:
            self._options, self.run_limit = before

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[phase] += time.perf_counter() - began

    def _plan(self, equation: Equation, operands: list[Array], semiring: Any) -> _KeptPlan:
        options: dict[str, Any] = {**self._options, "run_limit": self.run_limit}
        terms = zip(equation.inputs, operands, strict=True)
        sizes = {x: n for term, array in terms for x, n in zip(term, array.shape, strict=False)}
        options |= self.orders.known(equation, sizes)
        planned = plan(equation, *operands, semiring=semiring, **options)
        found, spec = runner_of(planned).plan, runner_of(planned).spec
        self.orders.keep(found.sliced.tree, planned.device)
        seconds = predicted_seconds(found.sliced, spec.signature, spec.device)
        return _KeptPlan(planned, cost_of(found, 0, seconds))


def _weight_of(run: tuple[Cost, str]) -> tuple[float, int]:
    return run[0].seconds, run[0].peak_bytes


def _halved(options: TaskOptions) -> int:
    name = options.get("device")
    device = CPU if name == "auto" or options.get("client") else named_device(name, CPU)
    return int(stated_limit(options.get("memory_limit"), device) // 2)
