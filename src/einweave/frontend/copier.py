"""Copies blocks in and out of a run's memory through the array library, a piece at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from einweave.frontend.arrays import library, moved
from einweave.frontend.device import Device
from einweave.pieces import cuts
from einweave.semiring import Array, Coding


@dataclass
class Copier:
    coding: Coding
    piece: int  # in elements
    home: Device
    device: Device

    def load(self, buffer: Array, blocks: Sequence[Array]) -> None:
        for block in blocks:
            target, buffer = buffer[: block.size].reshape(block.shape), buffer[block.size :]
            for cut in self._cuts(block):
                self.coding.encode(moved(block[cut], self.device), target[cut])

    def store(self, buffer: Array, block: Array) -> None:
        raw = buffer[: block.size].reshape(block.shape)
        for cut in self._cuts(block):
            if self.home == self.device:
                self.coding.deliver(raw[cut], block[cut])
            else:
                finished = library(self.device).empty(raw[cut].shape, block.dtype)
                self.coding.deliver(raw[cut], finished)
                block[cut] = moved(finished, self.home)

    def finish(self) -> None:
        """Nothing is left under way, so this and `close` have nothing to do."""

    close = finish

    def _cuts(self, block: Array) -> Iterator[tuple[Any, ...]]:
        components = self.coding.arithmetic.operations.element_shape
        return cuts(block.shape[: block.ndim - len(components)], self.piece)
