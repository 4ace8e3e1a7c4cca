"""Runs a job on users' arrays: checks them, finds the memory, and delivers the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from einweave.errors import ArgumentError, DeviceError, MemoryLimitError, ShapeError, warn
from einweave.frontend import arrays, memory
from einweave.frontend.arrays import Form, Signature
from einweave.frontend.binding import Arrays, Binding, piece_for
from einweave.frontend.cache import release_memory
from einweave.frontend.contraction import Contraction
from einweave.frontend.device import CPU, Device
from einweave.frontend.execution import execute
from einweave.frontend.planning import Planned, plan_job
from einweave.semiring import Array, Coding, Values, choose_coding
from einweave.units import format_bytes, format_count, format_seconds

MOST_BINDINGS = 4  # A runner remembers the schedules for this many layouts of its operands.
MOST_AXES = 64  # NumPy's and CuPy's limit. Intermediates are flat, and have none.
BYTES_PER_STEP = 4096  # of Python objects in a schedule
LONG_SECONDS, ENDLESS_SECONDS = 3600, 365 * 86_400


class Runner:
    def __init__(self, planned: Planned) -> None:
        self.job = planned.job
        self._orders: dict[tuple[Signature, ...], Any] = {}
        self._bindings: dict[tuple[Any, ...], Binding] = {}
        if planned.binding:
            self._bindings[planned.arrays] = planned.binding
        self._constants: tuple[Any, Any, list[Array]] | None = None  # key, what is kept, operands
        self._smaller: Runner | None = None  # for when there is less free memory than was planned

    @property
    def held_bytes(self) -> int:
        """About what this keeps between runs, constants aside."""
        schedule_bytes = BYTES_PER_STEP * len(self.job.sliced.tree.steps)
        own = sum(schedule_bytes + x.needs.table_bytes for x in list(self._bindings.values()))
        return own + (self._smaller.held_bytes if self._smaller else 0)

    @property
    def peak_bytes(self) -> int:
        return max((x.needs.peak_bytes for x in list(self._bindings.values())), default=0)

    def binding(self, key: tuple[Any, ...]) -> Binding:
        """The key is an `Arrays`, or plain tuples that equal one and are quicker to make."""
        if (binding := self._bindings.get(key)) is None:
            operands, result, *rest = key
            forms = tuple(Form(*signature) for signature in operands)
            binding = self.job.bind(Arrays(forms, Form(*result), *rest))
            _remember(self._bindings, key, binding)
        return binding

    def run(self, operands: list[Array], home: Device, out: Array | None) -> Array:
        contraction, signatures = self.job.contraction, arrays.signatures(operands, home)
        if (order := self._orders.get(signatures)) is None:
            order = _remember(self._orders, signatures, _checked_order(contraction, signatures))
        if out is not None:
            _check_out(contraction, out, home)
        with arrays.working_on(home):
            values = Values(operands, piece_for(contraction, home, self.job.limit_bytes))
            coding = choose_coding(contraction.semiring, contraction.dtypes.result, values)
            is_direct = out is not None and _can_write_directly(contraction, out, operands, home)
            result: Array = out if is_direct else _new_result(contraction, order, home)
            if contraction.has_zeros:
                _fill_with_zero(result, coding)
            if not contraction.is_empty:
                spare_bytes = 0 if is_direct or out is None else contraction.result_bytes
                key = signatures, arrays.signatures([result], home)[0], coding, home, spare_bytes
                self._contract(key, operands, result, 0 if is_direct else contraction.result_bytes)
            if out is None:
                return result[()] if not result.ndim and home == CPU else result
            if not is_direct:
                contraction.dtypes.check_out(out, result)
                np.copyto(out, coding.recast(result, out.dtype), casting="unsafe")
        return out

    def _contract(
        self, key: tuple[Any, ...], operands: list[Array], result: Array, fresh_bytes: int
    ) -> None:
        """Run within the free memory. The host has yet to provide a fresh result's pages."""
        device = self.job.contraction.device
        promised_bytes = fresh_bytes if key[3] == device == CPU else 0
        binding = self.binding(key)
        needed = binding.needs.peak_bytes
        if self._constants:
            needed -= binding.program.schedule.kept_bytes
        if not memory.is_free(needed + promised_bytes, device):
            cause, most_bytes = f"the plan needs {format_bytes(needed)}", needed - 1
        else:
            _announce(binding)
            try:
                return self._execute(binding, operands, result)
            except MemoryError:  # Planning again must wait until the traceback has let go.
                cause, most_bytes = f"{format_bytes(needed)} could not be allocated", needed // 2
        if not self._smaller or self._smaller.job.limit_bytes > most_bytes:
            self._plan_again(binding.arrays, cause, most_bytes, promised_bytes)
        assert self._smaller
        return self._smaller._contract(key, operands, result, fresh_bytes)

    def _plan_again(self, like: Arrays, cause: str, most_bytes: float, promised_bytes: int) -> None:
        job, self._constants, self._smaller = self.job, None, None
        release_memory()
        device = job.contraction.device
        limit_bytes = min(job.limit_bytes, most_bytes, memory.default_limit(device, promised_bytes))
        shortage = f"{cause} on {device}, where {format_bytes(device.free_bytes())} is free"
        options = job.options._replace(memory_limit=limit_bytes)
        try:
            planned = plan_job(job.contraction, like, options, limit_bytes)
        except MemoryLimitError as error:
            raise MemoryLimitError(f"{shortage}, and no plan fits that; free some") from error
        self._smaller = Runner(planned)
        _announce(self._smaller.binding(like), is_quiet=True)
        warn(f"{shortage}; planned again for {format_bytes(int(limit_bytes))}")

    def _execute(self, binding: Binding, operands: list[Array], result: Array) -> None:
        constants = [operands[position] for position in binding.sliced.constants]
        key = id(binding), [arrays.address_of(constant) for constant in constants]
        # Taking what is kept leaves it to this thread alone.
        last, self._constants = self._constants, None
        kept = last[1] if last and last[0] == key else None
        del last
        with binding.device.tidying(binding.needs.peak_bytes):
            kept = execute(binding, operands, result, kept)
        if constants:  # While these are held, nothing else can have their addresses.
            self._constants = key, kept, [binding, *constants]


def _remember(memo: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(memo) >= MOST_BINDINGS:
        memo.pop(next(iter(memo.copy())), None)
    memo[key] = value
    return value


def _checked_order(contraction: Contraction, signatures: tuple[Signature, ...]) -> str:
    """The order of a new result, once the operands are found fit to run on."""
    forms = [Form(*signature) for signature in signatures]
    contraction.device.require()
    contraction.check(forms)
    if len(contraction.result_shape) > MOST_AXES:
        raise ShapeError(
            f"the result would have {len(contraction.result_shape)} axes and an array holds"
            f" {MOST_AXES}; leave some labels out of the output"
        )
    return contraction.result_order(forms)


def _announce(binding: Binding, is_quiet: bool = False) -> None:
    """Say if a run will take hours, and refuse one that would never finish."""
    if binding.seconds < LONG_SECONDS:
        return
    slices = binding.loops.slices
    forecast = f"about {format_seconds(binding.seconds)} on {binding.device}"
    forecast += f", in {format_count(slices)} slices" * (slices > 1)
    if binding.seconds > ENDLESS_SECONDS:
        raise MemoryLimitError(
            f"this contraction could never finish: it would take {forecast}; search longer for"
            " an order, or give it more memory"
        )
    if not is_quiet:
        warn(f"this contraction will take {forecast}; Ctrl-C stops it")


def _check_out(contraction: Contraction, out: Array, home: Device) -> None:
    if arrays.device_of(out) != home:
        raise DeviceError(
            f"out is on {arrays.device_of(out)} but the operands are on {home};"
            " pass an out on the operands' device"
        )
    if out.shape != contraction.result_shape:
        raise ShapeError(f"out has shape {out.shape} but the result has {contraction.result_shape}")
    if home == CPU and not out.flags.writeable:
        raise ArgumentError("out is read-only; pass an array that can be written")
    contraction.dtypes.check_out(out, None)


def _can_write_directly(
    contraction: Contraction, out: Array, operands: Sequence[Array], home: Device
) -> bool:
    """Not if it overlaps itself or an operand, or if its value must be seen to allow the cast."""
    dtypes, overlaps = contraction.dtypes, arrays.library(home).may_share_memory
    return (
        np.can_cast(dtypes.result, out.dtype, dtypes.casting)
        and all(stride or extent < 2 for extent, stride in zip(out.shape, out.strides, strict=True))
        and not any(overlaps(out, operand) for operand in operands)
    )


def _new_result(contraction: Contraction, order: str, home: Device) -> Array:
    if not memory.is_free(contraction.result_bytes, home):
        release_memory()
        if not memory.is_free(contraction.result_bytes, home):
            raise MemoryLimitError(
                f"the result takes {format_bytes(contraction.result_bytes)}, and {home} has"
                f" {format_bytes(home.free_bytes())} free; pass host operands, and a numpy.memmap"
                " as out="
            )
    with home.tidying(0):
        return arrays.library(home).empty(
            contraction.result_shape, contraction.dtypes.result, order
        )


def _fill_with_zero(result: Array, coding: Coding) -> None:
    arithmetic = coding.arithmetic
    raw = np.array([arithmetic.operations.zero], arithmetic.dtype)
    zero = np.empty(raw.shape, result.dtype)
    coding.deliver(raw, zero)
    for component in np.ndindex(raw.shape[1:]):
        result[(..., *component)].fill(zero[(0, *component)])
