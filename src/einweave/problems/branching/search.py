"""Goes through a tree on all cores or on a cluster, with one result for a seed, and saves its way.

The open nodes are dealt to a fixed number of *lanes*, which explore them for a counted time. Only
between such rounds do they share the best set. So nothing depends on the threads, the workers or
any clock, and the open nodes are all that a checkpoint needs.
"""

import functools
from collections.abc import Sequence

import numpy as np

from einweave._support.threads import parallel_map
from einweave.cluster.mapping import remote_map
from einweave.problems.branching.incumbent import Incumbent
from einweave.problems.branching.tree import Explored, OpenNode, SearchTree
from einweave.problems.reduction.graph import Integers
from einweave.problems.solver import Solver

LANES = 64
ROUND_SHARE = 0.5  # of the time so far, so that a short search has few lanes and short turns
MAX_TURN_SECONDS = 0.1  # A longer turn would keep Ctrl-C, the status and the checkpoint waiting.
MIN_SENT_SECONDS = 2.0  # A shorter round is not worth a cluster's delays.
MIN_SAVED_SECONDS = 1.0  # A shorter search is done again.
NANOSECOND = 1e-9


class TreeSearch:
    """Times are counted work, in the seconds that one typical core would take."""

    def __init__(self, tree: SearchTree, incumbent: Incumbent, solver: Solver) -> None:
        self.tree, self._incumbent, self._solver = tree, incumbent, solver
        self._open, self._nanoseconds = [tree.root()], 0
        self._lanes = int(
            max(1, min(LANES * tree.is_portable, solver.limit_bytes / tree.lane_bytes))
        )
        self._checkpoint = solver.checkpoint if tree.is_portable else None
        self.is_resumed = bool(
            self._checkpoint and self._checkpoint.recall(tree.name, tree.graph, self._restore)
        )

    @property
    def is_done(self) -> bool:
        return not self._open

    @property
    def is_saved(self) -> bool:
        """Whether a checkpoint has its open nodes, or its leaves."""
        is_long = self.seconds >= MIN_SAVED_SECONDS if self.tree.is_portable else self.seconds > 0
        return is_long and self._solver.checkpoint is not None

    @property
    def open_nodes(self) -> int:
        return len(self._open)

    @property
    def seconds(self) -> float:
        """The time that it has searched."""
        return NANOSECOND * self._nanoseconds

    def seconds_left(self, enough: float) -> float:
        """Estimate the rest of the search, or stop beyond `enough`."""
        seconds, found = self.tree.forecast(self._open, self._incumbent.weight, enough)
        self._incumbent.offer(found)
        return seconds

    def bound(self) -> int:
        return self.tree.bound(self._open, self._incumbent.weight)

    def run_round(self) -> None:
        tree, client = self.tree, self._solver.client
        nodes = sorted(self._open, key=lambda node: -node.vertices)
        seconds = max(tree.turn_seconds, ROUND_SHARE * self.seconds)
        lanes = min(self._lanes, len(nodes), int(seconds / tree.turn_seconds))
        stacks = [nodes[lane::lanes] for lane in range(lanes)]
        weight, turn = self._incumbent.weight, min(seconds / max(lanes, 1), MAX_TURN_SECONDS)
        if client and tree.is_portable and turn * lanes >= MIN_SENT_SECONDS:
            explore = functools.partial(_explore_codes, weight=weight, seconds=turn)
            explored = remote_map(client, explore, tree, list(map(_bare, stacks)))
        else:
            explored = parallel_map(lambda stack: tree.explore(stack, weight, turn), stacks)
        for each in explored:  # After Ctrl-C, no node must be gone while its best set is not here.
            self._incumbent.offer(each.found)
        self._open = [node for each in explored for node in each.stack]
        self._nanoseconds += round(sum(each.seconds for each in explored) / NANOSECOND)
        if self._checkpoint and self.is_saved:
            self._checkpoint.remember(tree.name, tree.graph, self._state(), self.is_done)

    def _state(self) -> list[Integers]:
        heads = [(node.vertices, node.bound, node.code.size) for node in self._open]
        return [
            np.array([self._nanoseconds]),
            np.flatnonzero(self._incumbent.best_set),
            np.array(heads, np.int64),
            np.concatenate([np.zeros(0, np.int64), *(node.code for node in self._open)]),
        ]

    def _restore(self, state: list[Integers]) -> None:
        (nanoseconds,), chosen, flat, codes = state
        heads, is_chosen = flat.reshape(-1, 3), np.zeros(self.tree.graph.weights.size, bool)
        is_chosen[chosen] = True
        cut = zip(heads.tolist(), np.split(codes, heads[:, 2].cumsum())[:-1], strict=True)
        self._open = [OpenNode(vertices, bound, code) for (vertices, bound, _), code in cut]
        if not all(self.tree.is_code(node.code) for node in self._open):
            raise ValueError
        self._nanoseconds = int(nanoseconds)
        self._incumbent.offer(is_chosen)


def _explore_codes(
    tree: SearchTree, stack: Sequence[OpenNode], weight: int, seconds: float
) -> Explored:
    explored = tree.explore(stack, weight, seconds)
    return explored._replace(stack=_bare(explored.stack))


def _bare(stack: Sequence[OpenNode]) -> list[OpenNode]:
    return [node._replace(made=None) for node in stack]
