"""A call as the array libraries see it: an equation and options, or a plan's runner."""

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from einweave.backends.arrays import Descriptor, RawDescriptor, raw_descriptors
from einweave.backends.cuda.pool import KEPT_BYTES
from einweave.backends.device import CPU, Device
from einweave.errors import ArgumentError
from einweave.network import Equation, Label
from einweave.planner.options import Options
from einweave.planner.specification import Numbering, Specification, specify
from einweave.runtime.cache import CALLS
from einweave.runtime.launch import CachedLaunch
from einweave.runtime.plans import plan_key, with_runner
from einweave.runtime.runner import Runner
from einweave.runtime.strided import ShapeFamily, StridedLaunch, run_strided, shape_family
from einweave.search import to_path
from einweave.semiring import Array, as_semiring
from einweave.semiring.named import with_precision

Done = TypeVar("Done")

_BATCH = -1  # The other labels of a batched request are numbered from 0.

# By their ids, for `torch.compile`, whose graphs can hold a number but not an object.
PLANS_RUNNERS: weakref.WeakValueDictionary[int, Runner] = weakref.WeakValueDictionary()


class Request(NamedTuple):
    """A call of `einsum`, which finds or makes its runner, or of a plan, which has its own.

    Its methods take NumPy's or CuPy's arrays, which may be views of another library's memory.
    """

    equation: str | Equation
    options: Options
    runner: Runner | None = None

    @staticmethod
    def for_einsum(
        equation: str | Equation, precision: str, semiring: Any, *rest: Any
    ) -> "Request":
        """Make one from `einsum`'s options, of which the rest are in the order of `Options`."""
        semiring = with_precision(as_semiring(semiring), precision)
        return Request(equation, Options(semiring, *rest))

    @staticmethod
    def for_plan(runner: Runner) -> "Request":
        PLANS_RUNNERS[id(runner)] = runner
        equation = Equation(runner.spec.terms, runner.spec.network.output)
        return Request(equation, runner.plan.options, runner)

    @property
    def is_hashable(self) -> bool:
        try:
            hash(self.options)
        except TypeError:
            return False
        return True

    def call(
        self,
        function: Callable[..., Done],
        operands: list[Array],
        source_device: Device,
        *rest: Any,
        out: Array | None = None,
    ) -> Done:
        """Call a function of the runner, the operands, their device, the rest and any `out`."""
        arguments = (operands, source_device, *rest) + (() if out is None else (out,))
        if self.runner:
            return function(self.runner, *arguments)
        runner_for = self.equation, self.options, operands, source_device, out
        return with_runner(lambda runner: function(runner, *arguments), *runner_for)

    def run(self, operands: list[Array], source_device: Device, out: Array | None) -> Array:
        if not self.runner:
            result = run_strided(self.equation, self.options, operands, source_device, out)
            if result is not None:
                return result
        return self.call(Runner.run, operands, source_device, out=out)

    def host_family(self, operands: Sequence[Array]) -> Callable[..., StridedLaunch | None] | None:
        """Give a function from the layouts of NumPy arrays like these to a function of them."""
        family = self.shape_family(raw_descriptors(operands, CPU), CPU)
        return family.launch if family else None

    def shape_family(
        self, operands: Sequence[RawDescriptor], source_device: Device, keeps: bool = False
    ) -> ShapeFamily | None:
        if self.runner:  # A plan runs as it was planned.
            return None
        return shape_family(self.equation, self.options, operands, source_device, keeps)

    def cached_launch(
        self, operands: Sequence[RawDescriptor], source_device: Device
    ) -> CachedLaunch | None:
        """Give the launch that a run has left, by a weak proxy: its memory goes with its plan."""
        if not (runner := self.runner):
            runner = CALLS.get(plan_key(self.equation, self.options, operands, source_device))
            if not runner or runner.peak_bytes > KEPT_BYTES:  # `einsum` frees a large arena.
                return None
        left = runner.cached_launch(tuple(operands), source_device)
        return cast(CachedLaunch, weakref.proxy(left)) if left else None

    def specify(self, operands: Sequence[Descriptor]) -> Specification:
        """Check operands that may have no values yet, and describe their result."""
        if self.runner:
            self.runner.spec.check(operands)
            return self.runner.spec
        options = self.options
        if options.device == "auto":  # The choice changes nothing about the result.
            options = options._replace(device=None)
        return specify(self.equation, operands, CPU, options)

    def batched(self, operands: Sequence[Descriptor], positions: Collection[int]) -> "Request":
        """Ask for many of these at once, along a new first axis of the result and `positions`."""
        if self.runner and self.runner.executor.exports_chunks:
            raise ArgumentError(
                "a plan with a client or a checkpoint cannot be batched; give the batch a label"
            )
        spec, options = self.specify(operands), self.options
        numbering, batch = Numbering(spec.network), (_BATCH,)
        inputs = (batch * (i in positions) + numbering.term(x) for i, x in enumerate(spec.terms))
        if self.runner:
            plan = self.runner.plan
            options = options._replace(
                dtype=spec.dtypes.result,
                casting="unsafe",  # The operands have been checked.
                optimize=tuple(to_path(plan.sliced.tree)),
                slices=_HashableBlocks(numbering.blocks(plan.fixed)),
            )
        return Request(Equation(tuple(inputs), batch + numbering.network.output), options)


class _HashableBlocks(dict[Label, int]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))
