"""The backtrace: from some outputs down a slice's tree, through one term of each step's sum.

A term is a product of one element of each factor, so picking one selects the elements at which to
go on below. Only those are visited, as lists of offsets, and for a few outputs that costs far less
than the forward pass. A subclass of `Backtrace` picks the terms: see `optima` and `sampling`.
"""

import abc
from collections.abc import Mapping
from typing import Any

import numpy as np

from einweave.backends.arrays import device_of, moved
from einweave.backends.device import CPU, Device
from einweave.network import Label
from einweave.planner.executable import Executable
from einweave.schedule.loops import Slice
from einweave.schedule.step import Axis, Buffer, Geometry
from einweave.semiring import Array

# A GPU takes longer to launch work on this many elements than the host takes to do it.
MAX_HOST_ELEMENTS = 1 << 12


class SliceTensors:
    """The tensors of the tree, where the forward steps of one slice have left them."""

    def __init__(self, executable: Executable, buffers: Mapping[Buffer, Array], now: Slice) -> None:
        self.tree, self._layouts, self.slice = executable.sliced.tree, executable.forward, now
        self.root, sizes = len(self._layouts) - 1, self.tree.network.sizes
        self.operations = executable.signature.encoding.arithmetic.operations
        self.extents = {**sizes, **{x: len(range(sizes[x])[now.blocks[x]]) for x in now.blocks}}
        self.ragged_extents = tuple(self.extents[x] for x in executable.loops.ragged)
        self._is_ragged = any(now.blocks[x].stop > sizes[x] for x in executable.loops.ragged)
        self._buffers, self._shape = buffers, self.operations.element_shape  # of one element
        self._copies: dict[Buffer, Array] = {}

    def strides(self, tensor: int) -> Mapping[Label, int]:
        layout = self._layouts[tensor]
        return layout.strides_for(self.extents) if self._is_ragged else layout.strides

    def place(self, tensor: int) -> tuple[Array, int]:
        """Give the memory that a tensor lies in, and where it starts."""
        buffer, offset = self._layouts[tensor].place
        return self._buffers[buffer], offset

    def flat(self, tensor: int, reader: Device) -> Array:
        """Give a tensor's memory, by offset. If the host is to read a small one, it has a copy."""
        buffer, offset = self._layouts[tensor].place
        if (values := self._buffers[buffer]).size <= MAX_HOST_ELEMENTS and reader == CPU:
            values = self._copies[buffer] = moved(self._copies.get(buffer, values), CPU)
        return values.reshape(-1, *self._shape)[offset:]

    def read(self, tensor: int, at: Array) -> Any:
        """Give the elements at some offsets, on the device that has the offsets."""
        return self.unpack(_gather(self.flat(tensor, device_of(at)), at))

    def unpack(self, values: Array) -> Any:
        """Split elements into their components, as the semiring's functions take them."""
        return tuple([values[..., i] for i in range(*self._shape)]) if self._shape else values


class Terms:
    """The terms of the step that makes a tensor. Those of each output are numbered from zero.

    Terms numbered by label can be turned into states. Otherwise they go in the order of memory.
    """

    def __init__(self, tensors: SliceTensors, made: int, is_by_label: bool) -> None:
        tree, extents = tensors.tree, tensors.extents
        index = made - len(tree.network.inputs)
        self.tensors, self.made, self.factors = tensors, made, tree.steps[index]
        a, c = tensors.strides(self.factors[0]), tensors.strides(made)
        b = tensors.strides(self.factors[1]) if len(self.factors) == 2 else {}
        self.labels = [x for x in tree.step_labels(index) if x not in c]  # those that are summed
        kept = [Axis(extents[x], a.get(x, 0), b.get(x, 0), c[x]) for x in c if extents[x] > 1]
        summed = [Axis(extents[x], a.get(x, 0), b.get(x, 0), 0) for x in self.labels]
        if is_by_label:
            self.geometry = Geometry(tuple(sorted(kept, key=lambda axis: axis.c)), tuple(summed))
        else:
            self.geometry = Geometry.of(kept, summed)


class Backtrace(abc.ABC):
    """The hook that a backward pass calls in each slice. A subclass is a policy for the terms."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable

    def __call__(self, buffers: Mapping[Buffer, Array], blocks: list[Array], now: Slice) -> None:
        with np.errstate(all="ignore"):  # as the kernels are
            self.start(SliceTensors(self.executable, buffers, now), blocks)

    @abc.abstractmethod
    def start(self, tensors: SliceTensors, blocks: list[Array]) -> None:
        """Choose a slice's outputs, and trace them a batch at a time."""


def _gather(flat: Array, at: Array) -> Array:
    """Give an array's elements at some offsets, on the device that has the offsets."""
    here, there = device_of(at), device_of(flat)
    return flat[at] if here == there else moved(flat[moved(at, there)], here)
