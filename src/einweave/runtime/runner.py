"""Runs a plan on users' arrays: checks them, finds the memory, and delivers the result."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from einweave._support.arrays import copy_into
from einweave._support.cache import BoundedCache
from einweave._support.units import format_bytes
from einweave.backends import arrays
from einweave.backends.arrays import MAX_RANK, Descriptor, RawDescriptor
from einweave.backends.device import CPU, LOOKS_AT_VALUES, Device
from einweave.errors import MemoryLimitError, ShapeError, warn
from einweave.planner import memory
from einweave.planner.executable import Executable, piece_for
from einweave.planner.plan import ContractionPlan, plan_again
from einweave.planner.specification import Signature
from einweave.runtime import results
from einweave.runtime.cache import release_memory
from einweave.runtime.chunks import Job
from einweave.runtime.constants import Constants, digest_of
from einweave.runtime.execution import Kept
from einweave.runtime.executors import LOCAL, Executor, Outcome
from einweave.runtime.jobs import accumulating_job, in_place_job
from einweave.runtime.launch import CachedLaunch
from einweave.runtime.progress import MAX_SHORT_SECONDS, announce
from einweave.runtime.scaling.exponents import apply_exponent
from einweave.runtime.scaling.guard import RangeGuard
from einweave.runtime.scaling.reruns import Scaled, rerun
from einweave.semiring import Array, Encoding, choose_encoding
from einweave.semiring.definition import Values
from einweave.semiring.named import Derivative

MAX_LAYOUTS = 4  # A runner remembers this many layouts of its operands, and as many executables.

Done = TypeVar("Done")


@dataclass
class _Checked:
    """What is known of operands with some descriptors, once they are found fit to run on."""

    descriptors: tuple[RawDescriptor, ...]
    order: str  # of a new result
    launch: CachedLaunch | None = None
    # By the result's dtype. Only plain ones are here, since the others may depend on the values.
    encodings: dict[np.dtype[Any], Encoding] = field(default_factory=dict)


class Runner:
    """A plan, with all that it keeps from one call to the next."""

    def __init__(
        self, plan: ContractionPlan, executable: Executable | None, executor: Executor = LOCAL
    ) -> None:
        self.plan, self.spec, self.executor = plan, plan.spec, executor
        self.guard = RangeGuard()
        self.peak_bytes = 0  # the most yet
        self._checked = BoundedCache[_Checked](MAX_LAYOUTS)
        self._executables = BoundedCache[Executable](MAX_LAYOUTS)
        self._constants: Constants | None = None
        self._fallback: ContractionPlan | None = None  # for when less is free than was planned
        if executable:
            self._remember(plan, self.spec.signature, executable)

    @property
    def held_bytes(self) -> int:
        """About how much memory it keeps between runs, constants aside."""
        return self._executables.size_bytes

    def release(self) -> None:
        """Let go of all that is kept between runs. A later run makes it again."""
        self._checked.clear()
        self._executables.clear()
        self.forget_constants()

    def forget_constants(self) -> None:
        self._constants = None

    def run(self, operands: list[Array], source_device: Device, out: Array | None = None) -> Array:
        """Contract NumPy's or CuPy's arrays, into `out` or a new array."""
        checked = self._check(operands, source_device)
        if out is None and (launch := checked.launch):
            with contextlib.suppress(MemoryError):  # A full run knows what to do about that.
                if (result := launch.run(operands)) is not None:
                    return result
        with arrays.working_on(source_device):
            return self._run(checked, operands, source_device, out)

    def cached_launch(
        self, operands: tuple[RawDescriptor, ...], source_device: Device
    ) -> CachedLaunch | None:
        """Give the launch that an earlier run has found for operands like these."""
        checked = self._checked.get((operands, source_device))
        return checked.launch if checked else None

    def signature_for(
        self, operands: list[Array], source_device: Device, dtype: np.dtype[Any], order: str = ""
    ) -> tuple[Signature, str]:
        """Check the operands. Give their signature with a new result, and that result's order."""
        checked, spec = self._check(operands, source_device), self.spec
        order = order or checked.order
        result = Descriptor.dense(spec.result_shape, dtype, order)
        return self._signature(checked, operands, source_device, dtype, result), order

    def executable(self, signature: Signature, plan: ContractionPlan | None = None) -> Executable:
        """Give the plan's executable for a signature, whose descriptors may be raw."""
        plan = plan or self.plan
        if (executable := self._executables.get((signature, plan.limit_bytes))) is None:
            executable = plan.make_executable(signature.with_descriptors())
            self._remember(plan, signature, executable)
        return executable

    def attempt(
        self, operands: list[Array], result: Array, signature: Signature, fresh_bytes: int = 0
    ) -> Outcome:
        """Fill in the result in one encoding. Nothing checks that it stayed in range."""
        constants = self._constants
        kept_bytes = constants.executable.program.schedule.kept_bytes if constants else 0
        del constants  # Planning again must be able to free them.
        executable, status, _ = self.within_memory(
            self.executable(signature),
            lambda executable: self._forward(executable, operands, result),
            fresh_bytes,
            kept_bytes,
        )
        results.restore_nan(executable, status.flags, operands, result)
        return Outcome(executable, status, None)

    def rerun(self, failed: Executable, operands: list[Array], result: Array | None) -> Scaled:
        """Attempt encodings with ever more range. Without a `result`, nothing is rounded."""
        is_exported = self.executor.exports_chunks
        return rerun(self.attempt, self.guard, failed, operands, result, is_exported)

    def execute(self, job: Job, kept: Kept | None = None) -> Outcome:
        return self.executor.run(self.plan, job, kept)

    def within_memory(
        self,
        executable: Executable,
        work: Callable[[Executable], Done],
        fresh_bytes: int,
        kept_bytes: int = 0,
    ) -> Done:
        """Do the work with this executable, or with a smaller plan's if too little is free.

        The host has yet to provide the pages of fresh results. What is kept is allocated already.
        """
        if self.executor.exports_chunks:
            executable.device.refuse_capture("the plan has a client or a checkpoint")
            checkpoint = self.executor.checkpoint
            return work(checkpoint.admit(executable) if checkpoint else executable)
        device, signature = executable.device, executable.signature
        fresh_bytes *= signature.source_device == device == CPU
        needed = executable.workspace.peak_bytes
        if cause := _why_host_is_needed(executable):
            device.refuse_capture(cause)
        if not memory.is_free(needed - kept_bytes + fresh_bytes, device):
            cause, max_bytes = f"the plan needs {format_bytes(needed)}", needed - 1
        else:
            announce(executable)
            try:
                with device.tidying(needed):
                    return work(executable)
            except MemoryError:  # Planning again must wait until the traceback has let go.
                cause, max_bytes = f"{format_bytes(needed)} could not be allocated", needed // 2
        plan = self._fallback
        if not plan or plan.limit_bytes > max_bytes:
            plan = self._fallback = self._plan_again(signature, cause, max_bytes, fresh_bytes)
        return self.within_memory(self.executable(signature, plan), work, fresh_bytes)

    def _check(self, operands: list[Array], source_device: Device) -> _Checked:
        raw = arrays.raw_descriptors(operands, source_device)
        if (checked := self._checked.get((raw, source_device))) is None:
            spec, descriptors = self.spec, [Descriptor(*each) for each in raw]
            if not self.executor.exports_chunks:
                spec.device.require()
            spec.check(descriptors)
            if len(spec.result_shape) > MAX_RANK:
                raise ShapeError(
                    f"the result would have {len(spec.result_shape)} axes and an array holds"
                    f" {MAX_RANK}; leave some labels out of the output"
                )
            checked = _Checked(raw, spec.result_order(descriptors))
            self._checked.put((raw, source_device), checked)
        return checked

    def _signature(
        self,
        checked: _Checked,
        operands: list[Array],
        source_device: Device,
        dtype: np.dtype[Any],
        result: RawDescriptor,
        extra_bytes: int = 0,
    ) -> Signature:
        if (encoding := checked.encodings.get(dtype)) is None:
            if type(self.spec.signature.encoding) is not Encoding:
                source_device.refuse_capture(LOOKS_AT_VALUES)
            values = Values(operands, piece_for(self.spec, source_device, self.plan.limit_bytes))
            encoding = choose_encoding(self.spec.semiring, dtype, values)
            if type(encoding) is Encoding:
                checked.encodings[dtype] = encoding
        raw = cast(Any, checked.descriptors), cast(Any, result)
        return Signature(*raw, encoding, source_device, extra_bytes)

    def _run(
        self, checked: _Checked, operands: list[Array], source_device: Device, out: Array | None
    ) -> Array:
        spec, dtype = self.spec, self.spec.dtypes.result
        is_direct = out is not None and results.takes_result(spec, out, operands, source_device)
        result: Array = (
            out if is_direct else results.new_result(spec, dtype, checked.order, source_device)
        )
        fresh_bytes = 0 if is_direct else spec.result_bytes
        (raw,) = arrays.raw_descriptors([result], source_device)
        extra_bytes = fresh_bytes * (out is not None)
        signature = self._signature(checked, operands, source_device, dtype, raw, extra_bytes)
        results.write_zeros(spec, result, signature.encoding)
        if not spec.is_empty:
            executable, status, _ = self.attempt(operands, result, signature, fresh_bytes)
            if self.guard.doubts(executable, status.flags, operands, [result]):
                self._checked.clear()
                values, _, exponent = self.rerun(executable, operands, result)
                if values is not result:
                    apply_exponent(values, exponent, result, executable.scanned_piece)
            if out is None and not self.executor.exports_chunks:
                checked.launch = CachedLaunch.of(executable, checked.order, self.guard)
        if out is None:
            return result[()] if not result.ndim and source_device == CPU else result
        if not is_direct:
            spec.dtypes.check_out(out, result)
            copy_into(out, signature.encoding.recast(result, out.dtype))
        return out

    def _forward(self, executable: Executable, operands: list[Array], result: Array) -> Outcome:
        digest = digest_of(executable, operands) if executable.sliced.constants else None
        last, self._constants = self._constants, None  # This thread alone now has what is kept.
        is_same = last and last.executable is executable and last.digest == digest
        kept = last.kept if last and is_same else None
        del last
        if executable.accumulates or self.executor.exports_chunks:
            outcome = self.execute(accumulating_job(executable, operands, result), kept)
        else:
            outcome = self.execute(in_place_job(executable, [result, *operands]), kept)
        if digest is not None and outcome.kept and not self.executor.exports_chunks:
            self._constants = Constants.of(executable, digest, operands, outcome.kept)
        return outcome

    def _remember(self, plan: ContractionPlan, signature: Signature, made: Executable) -> None:
        self._executables.put((signature, plan.limit_bytes), made, made.held_bytes)
        self.peak_bytes = max(self.peak_bytes, made.workspace.peak_bytes)

    def _plan_again(
        self, signature: Signature, cause: str, max_bytes: float, fresh_bytes: int
    ) -> ContractionPlan:
        self._constants = self._fallback = None
        release_memory()
        device = self.spec.device
        free_bytes = device.free_bytes()
        usable_bytes = memory.default_limit(free_bytes - fresh_bytes)
        limit_bytes = min(self.plan.limit_bytes, max_bytes, usable_bytes)
        shortage = f"{cause} on {device}, where {format_bytes(free_bytes)} is free"
        try:
            plan, executable = plan_again(self.plan, signature, limit_bytes)
        except MemoryLimitError as error:
            raise MemoryLimitError(f"{shortage}, and no plan fits that; free some") from error
        if executable:
            self._remember(plan, signature, executable)
        announce(self.executable(signature, plan), is_quiet=True)
        warn(f"{shortage}; planned again for {format_bytes(int(limit_bytes))}")
        return plan


def _why_host_is_needed(executable: Executable) -> str | None:
    signature = executable.signature
    if signature.source_device != executable.device:
        return "the operands are on another device"
    if executable.accumulates or executable.seconds > MAX_SHORT_SECONDS:
        return "the host watches a run this long"
    if signature.backward and signature.backward.derivative is not Derivative.LINEAR:
        return f"the gradients of {executable.spec.semiring} wait for values"
    return None
