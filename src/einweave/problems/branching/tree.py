"""What a search needs of a tree: its nodes, a way through them, and a forecast."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

from einweave.problems.reduction.graph import Flags, Integers, WeightedGraph


class OpenNode(NamedTuple):
    """Some of a graph's independent sets, which have yet to be looked at."""

    vertices: int  # that are open, as a rough measure of its work
    bound: int  # on the weight of each
    code: Integers  # which says all that its tree needs, and so is what is saved and sent
    made: Any = None  # what its tree would otherwise make again from the code


class Explored(NamedTuple):
    stack: list[OpenNode]  # what is left
    found: Flags | None  # the heaviest set, if any beat the weight that was given
    seconds: float


class Forecast(NamedTuple):
    seconds_left: float
    found: Flags | None = None


class SearchTree(abc.ABC):
    """A way to branch and bound. Times are counted work, in the seconds of one typical core.

    Each method takes the weight of the best set so far, and depends on its arguments alone.
    """

    graph: WeightedGraph
    name: str  # for checkpoints. A tree whose codes change their meaning needs a new one.
    turn_seconds: float  # the least for which a stack is worth exploring
    lane_bytes: float  # that exploring a stack takes
    is_portable = True  # It can be explored on any thread or worker, and its nodes can be saved.

    @abc.abstractmethod
    def root(self) -> OpenNode: ...

    @abc.abstractmethod
    def explore(self, stack: Sequence[OpenNode], weight: int, seconds: float) -> Explored:
        """Search depth first from the last node, for about so long."""

    @abc.abstractmethod
    def forecast(self, nodes: Sequence[OpenNode], weight: int, enough: float) -> Forecast:
        """Estimate the time that exploring these nodes would take, or stop beyond `enough`."""

    def bound(self, nodes: Sequence[OpenNode], weight: int) -> int:
        return max([weight, *(node.bound for node in nodes)])

    def is_code(self, code: Integers) -> bool:
        """Say whether compiled code could safely be given a code that was read from a file."""
        return True
