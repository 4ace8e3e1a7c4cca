"""What a worker is sent, once, so that it runs the very steps that the client would.

The order of a sum can depend on the strides and alignment of what it reads. So an array that
kernels use where it lies is laid out on the worker as it was on the client.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from einweave.cluster.numbering import Numbering
from einweave.engine.arrays import address_of, library, moved, strided, working_on
from einweave.engine.binding import Arrays, bind, ports_for
from einweave.engine.contraction import Contraction
from einweave.engine.device import CPU, Device, Gpu
from einweave.engine.ranges import Opener, Sweep, Work
from einweave.network import Shape
from einweave.search import SlicedTree
from einweave.semiring import Array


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
    contraction: Contraction
    sliced: SlicedTree
    arrays: Arrays
    limit_bytes: float
    span: int
    inputs: list[_Packed | None]

    @staticmethod
    def of(sweep: Sweep) -> "Shipment":
        contraction, binding, inputs = sweep.work
        numbering = Numbering(contraction.network)
        packed = {id(x): _Packed.of(x) for x in inputs if x is not None}  # Operands often repeat.
        return Shipment(
            sweep.source,
            numbering.contraction(contraction),
            numbering.sliced(binding.sliced),
            binding.arrays,
            binding.limit_bytes,
            binding.loops.span,
            [packed.get(id(x)) for x in inputs],
        )

    @property
    def size_bytes(self) -> int:
        return sum({id(x): int(x.values.nbytes) for x in self.inputs if x}.values())

    def unpacked(self) -> Work:
        """On a worker, whose GPU is the first that it can see."""
        device: Device = CPU if self.contraction.device == CPU else Gpu(0)
        device.require()
        home = device if self.arrays.home == self.contraction.device else CPU
        ports = ports_for(self.contraction, self.arrays)
        contraction = replace(self.contraction, device=device)
        arrays = self.arrays._replace(home=home)
        binding = bind(contraction, self.sliced, arrays, ports, self.limit_bytes, self.span)
        with working_on(home):
            inputs = [
                packed and packed.unpacked(home, not port.access.is_staged)
                for packed, port in zip(self.inputs, ports, strict=False)
            ]
        return Work(contraction, binding, inputs)
