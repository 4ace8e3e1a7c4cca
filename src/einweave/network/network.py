"""A tensor network, without its data."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

Label: TypeAlias = Hashable


@dataclass(frozen=True)
class Network:
    """The labels of each operand and of the output, and each label's extent.

    A label may sit on any number of operands. It may repeat within an operand, which reads a
    diagonal, and within the output, which writes one.
    """

    inputs: tuple[tuple[Label, ...], ...]
    output: tuple[Label, ...]
    sizes: Mapping[Label, int]

    def elements(self, labels: Iterable[Label]) -> int:
        """The product of these labels' extents."""
        return math.prod(map(self.sizes.__getitem__, labels))
