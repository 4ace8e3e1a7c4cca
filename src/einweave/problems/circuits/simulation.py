"""One question's setting: its circuit, dtype and options, and the prices of the ways to answer.

A question is answered by networks, or by a *sweep* that applies gates to a state. Prices are
seconds of one core or of one GPU, and nothing is timed, so the same call always goes the same way.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from einweave._support.collector import collector_paused
from einweave._support.units import as_float, format_seconds
from einweave.api.plan import plan
from einweave.api.report import Cost
from einweave.backends import arrays
from einweave.backends.device import CPU, GPU_START_SECONDS, Device, Gpu, named_device, why_unusable
from einweave.errors import ArgumentTypeError, RunLimitError
from einweave.network import Network
from einweave.planner import memory
from einweave.problems.answers import Answer
from einweave.problems.circuits.circuit import Circuit, remembered_by, wiring_of
from einweave.problems.circuits.gates import Gate
from einweave.problems.circuits.reading.noise import Noise
from einweave.problems.circuits.replay import Entries, Replay
from einweave.problems.circuits.sweeps import Sweep, reordered
from einweave.problems.solver import Solver, TaskOptions
from einweave.search import SlicedTree, Tree, find_tree
from einweave.search.budget import MIN_EFFORT, SHARE_OF_RUN
from einweave.search.find import briefly_annealed, check_time_limit
from einweave.search.methods import SHORT_RUN_SECONDS
from einweave.semiring import Array, as_semiring, choose_encoding

SETUP_SECONDS_PER_GATE = 4e-4  # to simplify a network, order it greedily and choose its kernels
CPU_CALL_SECONDS, GPU_CALL_SECONDS = 2e-5, 5e-5  # of Python, for each step of a sweep
# Finding networks may take this share of a sweep's predicted time. Sweeps often beat their prices.
SEARCH_SHARE = 1 / 4
STEP_TERMS = 16  # in each sum of a sweep's typical step
MAX_SWEPT_WIRES = 60
LIVE_TENSORS = 4  # of the largest size, with which an order surely needs no slices
# Numbers this far down the range of their floats need an exponent. No merge makes such a constant.
SMALL_SHARE_OF_RANGE = 0.4

Made = TypeVar("Made")


class Swept(NamedTuple):
    """The price of a sweep. One that cannot be run takes for ever."""

    cost: Cost
    device: Device

    @property
    def seconds(self) -> float:
        return self.cost.seconds


class Ordering(NamedTuple):
    tree: Tree
    steps: list[float]  # the seconds of each, without its launch
    effort: float  # that the search took

    @property
    def seconds(self) -> float:
        return sum(self.steps)


NO_SWEEP = Swept(Cost(0, 0, 0, 0, math.inf), CPU)


class Simulation:
    """One question of one circuit. It has the `solver` for networks, and prices both ways."""

    def __init__(self, circuit: Circuit, dtype: Any, options: TaskOptions) -> None:
        self.wiring, self._remembered = wiring_of(circuit), remembered_by(circuit)
        self.solver, self.dtype = Solver(options, self._remembered.plans), _checked_dtype(dtype)
        check_time_limit(options.get("time_limit"))  # A sweep never comes to a search.
        self._options, self._orders = options, self.solver.orders
        self._arithmetic = choose_encoding(as_semiring("sum-product"), self.dtype).arithmetic
        self._swept: list[Swept] = []
        self.has_checkpoint = options.get("checkpoint") is not None
        self.least = float(np.finfo(self.dtype).tiny) ** SMALL_SHARE_OF_RANGE
        name = options.get("device")
        is_settled = name != "auto" and not self.solver.exports_chunks
        # Where networks' operands are kept. On their GPU, a repeated run is one launch of a graph.
        self.home = named_device(name, CPU) if is_settled else CPU

    @property
    def statistics(self) -> Answer:
        found = self.solver.statistics
        for cost, device in self._swept:
            if cost.seconds > found.cost.seconds:
                found = replace(found, cost=cost, device=str(device))
        return found

    @property
    def limit_bytes(self) -> float:
        is_given = self._options.get("client") is None and self._options.get("device") != "auto"
        device = named_device(self._options.get("device"), CPU) if is_given else CPU
        return memory.stated_limit(self._options.get("memory_limit"), device)

    def turn(self) -> contextlib.AbstractContextManager[Any]:
        """Wait until no other thread is using the arrays that the circuit keeps."""
        return self._remembered.lock

    def remembered(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Give what the circuit has kept for this question and these options, or else make it."""
        solver = self.solver
        settings = self.dtype, self._orders.options, solver.run_limit, self.has_checkpoint

        def planned() -> Made:
            with solver.timing("plan"), collector_paused():
                return make()

        return self._remembered.questions.get_or_make((key, settings), planned)  # type: ignore[no-any-return]

    def swept(self, sizes: Sequence[int], copies: int, repeats: float = 1) -> Swept:
        """Price steps on states of these sizes, of which some copies must fit in memory.

        A cluster and a checkpoint work on a network's slices, so with either there is no sweep.
        """
        largest = max(sizes, default=1)
        if self.solver.exports_chunks or largest > 1 << MAX_SWEPT_WIRES:
            return NO_SWEEP
        elements, peak_bytes = int(sum(sizes) * repeats), copies * largest * self.dtype.itemsize
        counts = STEP_TERMS * elements, largest, 2 * elements, peak_bytes

        def on(device: Device) -> Swept:
            calls = len(sizes) * repeats * (CPU_CALL_SECONDS if device == CPU else GPU_CALL_SECONDS)
            seconds = calls + device.search_rates(self._arithmetic).seconds(counts[0], counts[2])
            limit_bytes = memory.stated_limit(self._options.get("memory_limit"), device)
            fits = peak_bytes <= limit_bytes and memory.is_free(peak_bytes, device)
            is_allowed = fits and seconds <= self.solver.run_limit
            return Swept(Cost(*counts, seconds), device) if is_allowed else NO_SWEEP

        found = on(self.home)
        may_move = self._options.get("device") == "auto" and found.seconds > GPU_START_SECONDS
        if may_move and not why_unusable(Gpu(0)):
            other = on(Gpu(0))
            return other if other.seconds + GPU_START_SECONDS < found.seconds else found
        return found

    @contextlib.contextmanager
    def sweeping(self, swept: Swept) -> Iterator[None]:
        self._swept.append(swept)
        with self.solver.timing("run"), arrays.working_on(swept.device):
            yield

    def _ordered(self, network: Network, allowed: float, runs: float) -> Ordering:
        """Find a tree. It is annealed briefly if so many runs repay that, and the seconds allow."""
        rates = self._orders.device_for(network, self._arithmetic).search_rates(self._arithmetic)
        limit, seed = self._options.get("time_limit"), self.solver.seed

        def priced(tree: Tree, effort: float) -> Ordering:
            costs = SlicedTree(tree).step_costs(rates.without_launches())
            return Ordering(tree, [cost.seconds for cost in costs], effort)

        greedy = priced(find_tree(network, rates, time_limit=0, seed=seed), 0)
        is_short = greedy.seconds <= min(SHORT_RUN_SECONDS, MIN_EFFORT / runs)
        if is_short or allowed < MIN_EFFORT:
            return greedy
        if limit is None:
            return priced(briefly_annealed(network, rates, seed), MIN_EFFORT)
        share = min(as_float(limit) / 4, MIN_EFFORT)
        return priced(find_tree(network, rates, time_limit=share, seed=seed), share)

    def price(self, network: Network, allowed: float, runs: int = 1, rows: int = 1) -> Ordering:
        """Find a tree, and keep it for the plan unless the planner's own search is due.

        The plan is for so many `runs`, each of which repeats the network along so many `rows`.
        """
        found = self._ordered(network, allowed, runs * rows)
        is_improved_freely = not found.effort and rows * found.seconds <= SHORT_RUN_SECONDS
        repays_more = min(allowed, SHARE_OF_RUN * rows * found.seconds) > MIN_EFFORT
        needed_bytes = LIVE_TENSORS * rows * found.tree.largest_intermediate * self.dtype.itemsize
        if not (is_improved_freely or repays_more) and needed_bytes < self.limit_bytes:
            self._orders.keep(found.tree, self._options.get("device"))
        return found

    def require(self, network: Network) -> None:
        """Have the planner refuse a network that is too wide, before any other is run."""
        given: dict[str, Any] = {x: self._options.get(x) for x in ("device", "time_limit")}
        plan(network, dtype=self.dtype, run_limit=self.solver.run_limit, **given)

    def require_total(self, seconds: float, subject: str) -> None:
        if seconds > self.solver.run_limit:
            raise RunLimitError(
                f"{subject} take about {format_seconds(seconds)} in all, and the limit is"
                f" {format_seconds(self.solver.run_limit)}; raise run_limit, or ask for less"
            )


class Loader:
    """Puts a replay's tensors on a device by one copy, at addresses that stay the same."""

    def __init__(self, tensors: Sequence[Entries], dtype: np.dtype[Any]) -> None:
        self.replay, self._dtype = Replay(tensors), dtype
        self._shapes = [tensor.values.shape for tensor in tensors]
        self._buffers: dict[Device, tuple[Array, list[Array]]] = {}

    def load(self, values: Array, device: Device) -> list[Array]:
        with arrays.working_on(device):
            if device not in self._buffers:
                buffer = arrays.library(device).empty(len(values), self._dtype)
                bounds = itertools.pairwise(self.replay.bounds.tolist())
                spans = zip(bounds, self._shapes, strict=True)
                self._buffers[device] = buffer, [buffer[a:b].reshape(x) for (a, b), x in spans]
            buffer, tensors = self._buffers[device]
            buffer[...] = arrays.moved(values.astype(self._dtype, copy=False), device)
        return tensors

    def load_scaled(self, inputs: Array, least: float, device: Device) -> tuple[list[Array], int]:
        """Give the tensors, and the power of two that multiplies their contraction."""
        values, exponent = self.replay.run_scaled(inputs, least)
        return self.load(values, device), exponent


class WholeState:
    """Sweeps gates into a state vector, or a density matrix of the observed wires."""

    def __init__(
        self, gates: Sequence[Gate], observed: Collection[int], is_mixed: bool, dtype: np.dtype[Any]
    ) -> None:
        self._sweep, self._dtype = Sweep(gates, observed, is_mixed, {}), dtype
        self._loader, self.wires = Loader(self._sweep.tensors, dtype), self._sweep.wires

    def run(self, angles: Array, device: Device, order: Sequence[int]) -> Array:
        """Give the state flat, with its wires in this order."""
        matrices = self._loader.load(self._loader.replay.run(angles), device)
        state = self._sweep.run(matrices, arrays.library(device).ones(1, self._dtype))
        return reordered(state, self.wires, order)


def gathered(parts: Sequence[Array]) -> Array:
    """Join arrays end to end on the host, by one copy for each run of those on a device."""
    joined = [np.zeros(0)]
    for device, run in itertools.groupby(parts, arrays.device_of):
        with arrays.working_on(device):
            flat = arrays.library(device).concatenate([part.ravel() for part in run])
        joined.append(arrays.moved(flat, CPU))
    return np.concatenate(joined)


def check_options(noise: Any = None, dtype: Any = None, **options: Any) -> None:
    """Check a question's keywords before there is a circuit to ask it of."""
    Solver(cast(TaskOptions, options))
    _checked_dtype(dtype)
    if noise is not None:
        Noise(noise)


def _checked_dtype(dtype: Any) -> np.dtype[Any]:
    with contextlib.suppress(TypeError, ValueError):
        found = np.dtype(complex if dtype is None else dtype)
        if found in (np.complex64, np.complex128):
            return found
    raise ArgumentTypeError(f"dtype is {dtype!r:.40}; use 'complex128' or 'complex64'")
