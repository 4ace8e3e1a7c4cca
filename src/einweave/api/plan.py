"""`plan` and `Plan`: the way in for a contraction that is to be inspected, or run many times."""

import contextlib
import numbers
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from einweave._support.cache import BoundedCache
from einweave._support.files import FilePath
from einweave._support.forks import cached_property
from einweave.api.dispatch import dispatch
from einweave.api.report import Cost, cost_of, describe
from einweave.api.saved import load_plan, save_plan
from einweave.backends.arrays import Descriptor
from einweave.backends.device import Device
from einweave.cluster.executor import executor_for
from einweave.cluster.planning import plan_for
from einweave.cluster.workers import Client
from einweave.errors import ArgumentTypeError, MemoryLimitError, ShapeError
from einweave.interop import Library, Request, library_for
from einweave.network import Network, split_arguments, unpacked
from einweave.planner.dtypes import Casting, as_dtype
from einweave.planner.executable import Executable
from einweave.planner.memory import local_limit, stated_limit
from einweave.planner.options import MemoryLimit, Options, checked_positions
from einweave.planner.plan import ContractionPlan, Planned, make_plan
from einweave.planner.specification import Specification, specify
from einweave.runtime.cache import release_runner
from einweave.runtime.runner import MAX_LAYOUTS, Runner
from einweave.search import to_path
from einweave.semiring import Array, Semiring, as_semiring, element_shape
from einweave.semiring.named import with_precision


def plan(
    *arguments: Any,
    dtype: Any = None,
    order: str | None = "K",
    casting: Casting = "safe",
    semiring: str | Semiring = "sum-product",
    device: str | None = None,
    memory_limit: MemoryLimit = None,
    precision: str = "full",
    optimize: Any = "auto",
    minimize: str = "time",
    time_limit: float | None = None,
    seed: int = 0,
    slices: Mapping[Any, int] | None = None,
    constants: Iterable[int] = (),
    run_limit: float | None = None,
    client: Client | None = None,
    checkpoint: FilePath | None = None,
) -> "Plan":
    """Plan a contraction, to inspect it or to run it many times.

    Planning allocates no tensors and needs no GPU.

    Parameters
    ----------
    arguments
        As for `einsum`. With `dtype`, a tuple of integers stands for an operand of that shape. A
        `Network` needs no operands, and is float64 unless `dtype` says otherwise.
    dtype, order, casting, semiring, device, memory_limit, precision, optimize
        As for `einsum`.
    minimize
        "time", "multiply-adds" or "memory".
    time_limit, seed
        The search's seconds. Without a limit, the same seed always gives the same order.
    slices
        Maps labels to block lengths. The search slices more if `memory_limit` needs it.
    constants
        The positions of operands that stay the same between calls, whose work is then done once.
    run_limit
        An order that is predicted to take more seconds on one device is refused.
    client
        A Dask client. The plan is sliced for that cluster's workers, and runs on them.
    checkpoint
        A file in which runs are saved as they go, and from which the same calls resume.

    Examples
    --------
    >>> import einweave as ew
    >>> ew.plan("ij,jk,k->i", (500, 500), (500, 500), (500,), dtype="float32").path
    [(1, 2), (0, 1)]
    """
    began = time.monotonic()
    equation, operands = split_arguments(arguments)
    semiring = with_precision(as_semiring(semiring), precision)
    if not operands and isinstance(network := arguments[0], Network):
        components = element_shape(semiring)
        operands = [(*map(network.sizes.get, term), *components) for term in network.inputs]
        dtype = "float64" if dtype is None else dtype
    searching = optimize, minimize, time_limit, seed, slices, constants, run_limit
    options = Options(semiring, dtype, casting, order, device, memory_limit, *searching)
    library = library_for(operands)
    descriptors, source_device, has_data = _descriptors_or_shapes(library, operands, options)
    request = library.with_supported_dtype(Request(equation, options), descriptors)
    executor, options = executor_for(client, checkpoint), request.options
    with library.using_stream_and_allocator(request, source_device):
        if executor.exports_chunks:
            planned = plan_for(executor, equation, descriptors, source_device, options, began)
        else:
            spec = specify(equation, descriptors, source_device, options)
            planned = _plan_here(spec, options, has_data, began)
        return Plan(Runner(*planned, executor))


def _plan_here(spec: Specification, options: Options, has_data: bool, began: float) -> Planned:
    # A plan from shapes may be meant for another machine, and one too large to run is still priced.
    if has_data and options.memory_limit is None:
        with contextlib.suppress(MemoryLimitError):
            return make_plan(spec, options, local_limit(spec, None), began)
    return make_plan(spec, options, stated_limit(options.memory_limit, spec.device), began)


def _descriptors_or_shapes(
    library: Library, operands: Sequence[Any], options: Options
) -> tuple[list[Descriptor], Device, bool]:
    """Describe the operands, and say where they live and whether all of them are arrays."""
    shapes = {
        position: tuple(map(int, operand))
        for position, operand in enumerate(operands)
        if isinstance(operand, tuple) and all(isinstance(n, numbers.Integral) for n in operand)
    }
    for position, shape in shapes.items():
        if options.dtype is None:
            raise ArgumentTypeError(f"operand {position} is a shape, {shape}; pass dtype= as well")
        if min(shape, default=0) < 0:
            raise ShapeError(f"operand {position} has a negative extent in its shape {shape}")
    given, source_device = library.descriptors(
        [x for i, x in enumerate(operands) if i not in shapes], options.dtype
    )
    rest = iter(given)
    descriptors = [
        Descriptor.dense(shapes[i], as_dtype(options.dtype)) if i in shapes else next(rest)
        for i in range(len(operands))
    ]
    return descriptors, source_device, not shapes


class Plan:
    """A contraction's order, slices, layouts and memory. Make one with `einweave.plan`.

    Call it on operands of the planned shapes, or print it to see its costliest steps.

    >>> import numpy as np, einweave as ew
    >>> product = ew.plan("ij,j->i", (2, 3), (3,), dtype="float64")
    >>> product(np.ones((2, 3)), np.arange(3.0))
    array([3., 3.])
    """

    def __init__(self, runner: Runner, *_: Any, **__: Any) -> None:
        if not isinstance(runner, Runner):  # Spare arguments let a mistyped `plan` get here.
            raise ArgumentTypeError("Plan is not called directly; use einweave.plan or Plan.load")
        self._adopt(runner)

    def _adopt(self, runner: Runner) -> None:
        self._runner, self._plan, self._request = runner, runner.plan, Request.for_plan(runner)
        self._calls = BoundedCache[Any](2 * MAX_LAYOUTS)
        vars(self).pop("cost", None)

    def __reduce__(self) -> tuple[Any, ...]:
        # What has been derived may hold closures, so it is left behind.
        return _unpickled, (replace(self._plan, spec=replace(self._plan.spec)),)

    def __del__(self) -> None:
        try:
            release_runner(self._runner)
            self._plan.spec.device.give_back(self._runner.peak_bytes)
        except Exception:  # The interpreter may be taking itself apart, `contextlib` included.
            return

    def __repr__(self) -> str:
        return describe(self._plan, self.cost)

    @property
    def path(self) -> list[tuple[int, ...]]:
        """The order of contraction, in the format of NumPy and opt_einsum."""
        return to_path(self._plan.sliced.tree)

    @property
    def slices(self) -> dict[Any, int]:
        """The block length of each label that is sliced, from the outermost loop in."""
        return dict(self._plan.sliced.blocks)

    @property
    def device(self) -> str:
        """Where the plan runs: "cpu", "gpu", "gpu:1" and so on."""
        return str(self._plan.spec.device)

    @cached_property
    def cost(self) -> Cost:
        """What a run takes, on operands like those that were planned for."""
        if not (executable := self._executable()):
            return cost_of(self._plan, 0, 0.0)
        return cost_of(self._plan, executable.workspace.peak_bytes, executable.seconds)

    def __call__(
        self, *operands: Any, out: Array | None = None, return_exponent: bool = False
    ) -> Array:
        """Contract `operands` of the planned shapes. Their strides and device may differ.

        `out` and `return_exponent` are as for `einsum`.

        >>> import einweave as ew
        >>> ew.plan("i,i->", (2,), (2,), dtype="float64")([1, 2], [3, 4], return_exponent=True)
        (np.float64(0.6875), 4)
        """
        given = unpacked(self._request.equation, operands)
        if return_exponent:
            return library_for(given, out).contract_with_exponent(self._request, given, out)
        return dispatch(self._calls, (), given, out, self._request)

    def gradient(
        self, *operands: Any, cotangent: Any = None, wrt: Iterable[int] | None = None
    ) -> tuple[Array, ...]:
        """Differentiate `(plan(*operands) * cotangent).sum()` by each operand.

        `cotangent` is all ones unless given. `wrt` lists the operands whose gradients are wanted,
        and is all of them unless given. Nothing is conjugated.

        >>> import einweave as ew
        >>> ew.plan("i,i->", (2,), (2,), dtype="float64").gradient([1, 2], [3, 4], wrt=[0])
        (array([3., 4.]),)
        """
        given = unpacked(self._request.equation, operands)
        everything = range(len(given))
        positions = checked_positions("wrt", everything if wrt is None else wrt, len(given))
        wanted, library = tuple(dict.fromkeys(positions)), library_for((*given, cotangent))
        gradients = library.gradients(self._request, given, cotangent, wanted)
        found = dict(zip(wanted, gradients, strict=True))
        return tuple(found[position] for position in positions)

    def autotune(self, *operands: Any) -> None:
        """Time other kernels for the costly steps on these `operands`, and keep the quicker ones.

        They serve later calls on operands that lie as these do, and are saved with the plan. The
        result's last bits may change now, and then repeat as before.

        >>> import numpy as np, einweave as ew
        >>> a = np.ones((64, 64))
        >>> ew.plan("ij,jk->ik", a, a).autotune(a, a)
        """
        given = unpacked(self._request.equation, operands)
        tuning = library_for(given).autotune(self._runner, given)
        if tuning != self._plan.tuning:
            release_runner(self._runner)
            self._adopt(Runner(replace(self._plan, tuning=tuning), None, self._runner.executor))

    def on(self, client: Client | None = None, checkpoint: FilePath | None = None) -> "Plan":
        """Give a plan with the same order and slices, for a Dask `client` or a `checkpoint`.

        With neither, it runs in this process and keeps no checkpoint.

        >>> import tempfile, einweave as ew
        >>> dot = ew.plan("i,i->", (2,), (2,), dtype="float64")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     print(dot.on(checkpoint=f"{folder}/dot.checkpoint")([1, 2], [3, 4]))
        11.0
        """
        return Plan(Runner(self._plan, self._executable(), executor_for(client, checkpoint)))

    def save(self, path: FilePath) -> None:
        """Write the plan to `path` as JSON, with no operands. Every later einweave will read it.

        >>> import tempfile, einweave as ew
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ew.plan("i,i->", (2,), (2,), dtype="float64").save(f"{folder}/dot.json")
        """
        save_plan(self._plan, path)

    @staticmethod
    def load(path: FilePath, *, semiring: Semiring | None = None) -> "Plan":
        """Read and check the plan at `path`. A `semiring` of your own must be passed again.

        >>> import tempfile, einweave as ew
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ew.plan("i,i->", (2,), (2,), dtype="float64").save(f"{folder}/dot.json")
        ...     print(ew.Plan.load(f"{folder}/dot.json")([1, 2], [3, 4]))
        11.0
        """
        return Plan(Runner(*load_plan(path, semiring)))

    def _executable(self) -> Executable | None:
        spec = self._plan.spec
        return None if spec.is_empty else self._runner.executable(spec.signature)


def _unpickled(plan: ContractionPlan) -> Plan:
    return Plan(Runner(plan, None))


def runner_of(plan: Plan) -> Runner:
    """Give a plan's runner to the layers above, which draw it, or sample from it."""
    return plan._runner
