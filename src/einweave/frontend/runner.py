"""Runs a job on users' arrays: checks them, finds the memory, and delivers the result."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from einweave.errors import ArgumentError, DeviceError, ShapeError
from einweave.frontend import arrays, memory
from einweave.frontend.arrays import Form, Signature
from einweave.frontend.binding import Binding, bind_job
from einweave.frontend.device import CPU, Device, Gpu
from einweave.frontend.job import Job
from einweave.semiring import Array, Coding, choose_coding

MOST_BINDINGS = 4  # A runner remembers the schedules for this many layouts of its operands.
MOST_AXES = 64  # NumPy's and CuPy's limit. Intermediates are flat, and have none.


class Runner:
    def __init__(self, job: Job) -> None:
        self.job = job
        # The caches hold the job and not the runner, so no cycle keeps a dropped plan's memory.
        self._check = functools.lru_cache(MOST_BINDINGS)(functools.partial(_check, job))
        self._bind = functools.lru_cache(MOST_BINDINGS)(functools.partial(_bind, job))

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.job,)

    def peak_bytes(self, forms: Sequence[Form], home: Device) -> int:
        home = home if home == self.job.device else CPU
        return self._bind(tuple(forms), None, self.job.narrowest_coding, home).peak_bytes

    def run(self, operands: list[Array], home: Device, out: Array | None) -> Array:
        job = self.job
        if out is not None:
            _check_out(job, out, home)
        if isinstance(home, Gpu) and home != job.device:
            on_host = [arrays.moved(operand, CPU) for operand in operands]
            result, coding = self._contract(on_host, CPU, None)
            result = arrays.moved(result, home)
        else:
            with arrays.working_on(home):
                result, coding = self._contract(operands, home, out)
        if out is None:
            return result[()] if not result.ndim and home == CPU else result
        if result is not out:
            job.dtypes.check_out(out, result)
            with arrays.working_on(home):
                np.copyto(out, coding.recast(result, out.dtype), casting="unsafe")
        return out

    def _contract(
        self, operands: list[Array], home: Device, out: Array | None
    ) -> tuple[Array, Coding]:
        """The result, which is `out` itself if the kernels can write there."""
        job, signatures, library = self.job, arrays.signatures(operands, home), arrays.library(home)
        self._check(signatures)
        coding = choose_coding(job.semiring, job.dtypes.result, operands)
        out_signature = None if out is None else arrays.signatures([out], home)[0]
        binding = self._bind(signatures, out_signature, coding, home)
        writes_out = binding.suits_out and not any(
            library.may_share_memory(out, operand) for operand in operands
        )
        result_bytes = 0 if writes_out else binding.result_bytes
        if home == job.device:
            extra_bytes = 0 if out is None else result_bytes
            memory.check_limit(binding.peak_bytes + extra_bytes, job.memory_limit, home)
            memory.check_free(binding.peak_bytes + result_bytes, home)
        else:
            memory.check_limit(binding.peak_bytes, job.memory_limit, job.device)
            memory.check_free(binding.peak_bytes, job.device)
            memory.check_free(result_bytes, home)
        dtype = coding.arithmetic.dtype
        raw = out if writes_out else library.empty(job.result_shape, dtype, binding.order)
        binding.run(operands, raw, home)
        return coding.decode(raw), coding


def _check(job: Job, signatures: tuple[Signature, ...]) -> None:
    job.device.require()
    job.check([Form(*signature) for signature in signatures])
    if len(job.result_shape) > MOST_AXES:
        raise ShapeError(
            f"the result would have {len(job.result_shape)} axes and an array holds"
            f" {MOST_AXES}; leave some labels out of the output"
        )
    # Scheduling a hopeless network takes long, so its largest tensor is tried first.
    memory.check_free(job.least_bytes, job.device)


def _bind(
    job: Job, signatures: tuple[Signature, ...], out: Signature | None, coding: Coding, home: Device
) -> Binding:
    forms = [Form(*signature) for signature in signatures]
    return bind_job(job, forms, Form(*out) if out else None, coding, home)


def _check_out(job: Job, out: Array, home: Device) -> None:
    if arrays.device_of(out) != home:
        raise DeviceError(
            f"out is on {arrays.device_of(out)} but the operands are on {home};"
            " pass an out on the operands' device"
        )
    if out.shape != job.result_shape:
        raise ShapeError(f"out has shape {out.shape} but the result has {job.result_shape}")
    if home == CPU and not out.flags.writeable:
        raise ArgumentError("out is read-only; pass an array that can be written")
    job.dtypes.check_out(out, None)
