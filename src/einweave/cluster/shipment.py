"""What a worker is sent, once, so that it runs the very steps that the client would.

The order of a sum can depend on the strides and alignment of what it reads. So an array that
kernels use where it lies is laid out on the worker as it was on the client.
"""

import pickle
from dataclasses import replace
from typing import NamedTuple

import cloudpickle
import numpy as np

from einweave.cluster.numbering import Numbering
from einweave.engine import cache
from einweave.engine.arrays import address_of, library, moved, strided, working_on
from einweave.engine.binding import Arrays, Binding, bind, ports_for
from einweave.engine.contraction import Contraction
from einweave.engine.device import CPU, Device, Gpu
from einweave.engine.ranges import Opener, Sweep, Work
from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.network import Shape
from einweave.search import SlicedTree
from einweave.semiring import Array
from einweave.units import format_bytes

LARGEST_BYTES = 1 << 30  # The operands pass through the scheduler, in one message.


class _Plan(NamedTuple):
    contraction: Contraction
    sliced: SlicedTree
    arrays: Arrays
    limit_bytes: float
    span: int


class _Bound(NamedTuple):
    contraction: Contraction
    binding: Binding

    @property
    def held_bytes(self) -> int:
        return self.binding.held_bytes


class _Packed(NamedTuple):
    values: Array  # on the host, with one element along each axis that only repeats
    shape: Shape
    strides: tuple[int, ...]
    address: int

    @staticmethod
    def of(array: Array) -> "_Packed":
        distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        values = np.asarray(moved(distinct, CPU))
        return _Packed(values, array.shape, array.strides, address_of(array))

    def unpacked(self, home: Device, is_direct: bool) -> Array:
        values = moved(self.values, home)
        is_usable = home == CPU and values.flags.aligned and values.flags.writeable
        if is_direct and not (is_usable and values.strides == self.strides):
            copy = strided(values.shape, self.strides, values.dtype, home, self.address)
            copy[...] = values
            values = copy
        if values.shape == self.shape:
            return values
        return library(home).broadcast_to(values, self.shape)


class Shipment(NamedTuple):
    source: Opener
    plan: bytes
    inputs: list[_Packed | None]

    @staticmethod
    def of(sweep: Sweep) -> "Shipment":
        contraction, binding, inputs = sweep.work
        numbering = Numbering(contraction.network)
        plan = _Plan(
            numbering.contraction(contraction).tuned(binding.tuning),
            numbering.sliced(binding.sliced),
            binding.arrays,
            binding.limit_bytes,
            binding.loops.span,
        )
        packed = {id(x): _Packed.of(x) for x in inputs if x is not None}  # Operands often repeat.
        size_bytes = sum(int(x.values.nbytes) for x in packed.values())
        if size_bytes > LARGEST_BYTES:
            raise ArgumentError(
                f"every worker gets all of the operands, and these take {format_bytes(size_bytes)};"
                f" a cluster takes up to {format_bytes(LARGEST_BYTES)}, so contract them in parts"
                " or on one machine"
            )
        return Shipment(sweep.source, pickled(plan), [packed.get(id(x)) for x in inputs])

    def unpacked(self) -> Work:
        if not (bound := cache.recall(self.plan)):
            cache.remember(self.plan, bound := _bound(self.plan))
        contraction, binding = bound
        with working_on(home := binding.arrays.home):
            inputs = [
                packed and packed.unpacked(home, not port.access.is_staged)
                for packed, port in zip(self.inputs, binding.ports, strict=False)
            ]
        return Work(contraction, binding, inputs)


def pickled(value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise ArgumentTypeError(
            f"the semiring or an operand's objects cannot be sent to workers ({error});"
            " make them fit for cloudpickle"
        ) from None


def _bound(plan: bytes) -> _Bound:
    """On a worker, whose GPU is the first that it can see. The client's arrays decide the ports."""
    contraction, sliced, arrays, limit_bytes, span = pickle.loads(plan)
    device: Device = CPU if contraction.device == CPU else Gpu(0)
    device.require()
    ports = ports_for(contraction, arrays)
    arrays = arrays._replace(home=device if arrays.home == contraction.device else CPU)
    contraction = replace(contraction, device=device)
    return _Bound(contraction, bind(contraction, sliced, arrays, ports, limit_bytes, span))
