"""The search's entry point: check the options, and run the method that they name."""

import math
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.network import Label, Network
from einweave.search.arrange import arrange
from einweave.search.blocks import Slicing, choose_blocks, effort_worth
from einweave.search.budget import Budget, deadline_for
from einweave.search.cost import Rates
from einweave.search.estimator import MemoryBudget
from einweave.search.forest import Found, Pairs
from einweave.search.methods import FEW_OPERANDS, METHODS, find_pairs
from einweave.search.objective import Objective
from einweave.search.optimal import optimal_effort
from einweave.search.paths import ask_optimiser, follow_path
from einweave.search.simplify import fold_constants
from einweave.search.slicing import SlicedTree, one_slice
from einweave.search.tree import Tree

CHOICES = "use 'auto', 'greedy', 'optimal', 'anneal', a path or an opt_einsum optimiser"
# The annealer counts one step's tensors. A little is left for all else that is live.
SHARE_FOR_ONE_STEP = 0.98
# It counts all the operands and the result or none: none, if those that are copied are this small.
NEGLIGIBLE_SHARE = 1 / 16
MIN_TREES = 3
BRIEF_SPEED = 1e50  # On a device so many times quicker, no run repays more than the least effort.


@dataclass(frozen=True)
class Search:
    """A network and checked options. Without a deadline, the tree depends only on these."""

    network: Network
    objective: Objective
    optimize: Any  # one of the METHODS, a path or an optimiser
    deadline: float
    seed: int
    constants: frozenset[int] = frozenset()
    # The search gives up on a run that it cannot bring down to so many seconds, at its own rates.
    run_limit: float = math.inf

    @staticmethod
    def of(
        network: Network,
        rates: Rates,
        *,
        optimize: object = "auto",
        minimize: str = "time",
        time_limit: float | None = None,
        seed: int = 0,
        began: float | None = None,
        constants: frozenset[int] = frozenset(),
        run_limit: float = math.inf,
    ) -> "Search":
        """Check the options. `time_limit` counts from `began` on the monotonic clock, or now."""
        objective = Objective.named(minimize, rates)
        check_time_limit(time_limit)
        check_seed(seed)
        optimize = _method(optimize) or optimize
        if not (callable(optimize) or isinstance(optimize, Iterable)):
            raise ArgumentTypeError(f"optimize is {optimize!r}; {CHOICES}")
        deadline = deadline_for(network, time_limit, began)
        return Search(network, objective, optimize, deadline, int(seed), constants, run_limit)

    @property
    def is_free(self) -> bool:
        """Whether the order is ours to choose."""
        return isinstance(self.optimize, str)

    def quickly(self) -> "Search":
        """Return the same search with no time to spend."""
        return replace(self, optimize="auto", deadline=-math.inf) if self.is_free else self

    def order(
        self, blocks: Mapping[Label, int], max_elements: float = math.inf, io_share: float = 1.0
    ) -> SlicedTree:
        """Find a tree for slices of these blocks. The method may add more, for `max_elements`."""
        # An empty network costs nothing in any order, but still needs one.
        empty = {label: 1 for label, extent in self.network.sizes.items() if not extent}
        network = one_slice(self.network, {**blocks, **empty})
        objective = replace(self.objective, max_elements=max_elements, io_share=io_share)
        if self.is_free:
            pairs, hints = self._after_constants(network, objective)
            blocks = {**blocks, **hints}
            steps = arrange(one_slice(network, hints), pairs, objective)
        else:
            path = self.optimize
            path = ask_optimiser(network, path) if callable(path) else path
            steps = follow_path(network, path, self._auto_pairs)
        return SlicedTree(Tree(self.network, steps), blocks, constants=self.constants)

    def _after_constants(self, network: Network, objective: Objective) -> Found:
        if len(self.constants) < 2:
            return self._run(network, self.optimize, objective)
        forest = fold_constants(network, self.constants, objective, self.quickly()._auto_pairs)
        return forest.finish(lambda rest: self._run(rest, self.optimize, objective))

    def _auto_pairs(self, network: Network) -> Pairs:
        return self._run(network, "auto", self.objective).pairs

    def _run(self, network: Network, method: str, objective: Objective) -> Found:
        budget = Budget.of(self.deadline, method, objective, self.run_limit)
        return find_pairs(network, method, objective, budget, self.seed)


def find_tree(network: Network, rates: Rates, **options: Any) -> Tree:
    """Find the order in which to contract a network unsliced. The options are `Search.of`'s."""
    return Search.of(network, rates, **options).order({}).tree


def briefly_annealed(network: Network, rates: Rates, seed: int = 0) -> Tree:
    """Anneal with the least effort, however long the run. The tree depends on no clock."""
    return find_tree(network, rates.times(BRIEF_SPEED), optimize="anneal", seed=seed)


def _method(optimize: object) -> str | None:
    """Return the method that `optimize` names, in any of NumPy's spellings, if it names one."""
    match optimize:
        case None | True | False:
            return "auto"
        case str(name) | [str(name), numbers.Real()] if name in METHODS:
            return name
        case str(name) | [str(name), numbers.Real()]:
            raise ArgumentError(f"optimize is {optimize!r}; {CHOICES}")
    return None


def check_time_limit(time_limit: object) -> None:
    if time_limit is None:
        return
    remedy = "use a finite number of seconds that is not negative, or None"
    if isinstance(time_limit, bool) or not isinstance(time_limit, numbers.Real):
        raise ArgumentTypeError(f"time_limit is {time_limit!r}; {remedy}")
    if time_limit < 0 or not time_limit <= sys.float_info.max:
        raise ArgumentError(f"time_limit is {time_limit!r}; {remedy}")


def check_seed(seed: object) -> None:
    remedy = "use a whole number that is not negative"
    if not isinstance(seed, int | numbers.Integral):
        raise ArgumentTypeError(f"seed is {seed!r}; {remedy}")
    if int(seed) < 0:
        raise ArgumentError(f"seed is {seed!r}; {remedy}")


def find_sliced_tree(
    search: Search,
    fixed: Mapping[Label, int],
    memory: MemoryBudget,
    vet: Callable[[SlicedTree], object],
) -> SlicedTree:
    """Find the cheapest sliced tree that fits, or else the smallest. It has the `fixed` blocks.

    Annealing moves the tree and the blocks at once. For a few operands the two are chosen in turn,
    since the best tree for a slice is often not the best for the whole.
    `vet` may refuse the first tree, since choosing blocks for a hopeless one takes long.
    """
    terms = *search.network.inputs, search.network.output
    copied = max((search.network.elements(terms[i]) for i in memory.buffered), default=0)
    io_share = float(copied > NEGLIGIBLE_SHARE * memory.elements)
    first = search.order(fixed, SHARE_FOR_ONE_STEP * memory.elements, io_share)
    vet(replace(first, blocks={}) if first.blocks else first)
    if not first.blocks and sum(first.elements) <= memory.elements:
        return first
    best = choose_blocks(first, fixed, memory, search.objective)
    operands = len(search.network.inputs)
    if not (best.sliced.blocks and search.is_free and 2 < operands <= FEW_OPERANDS):
        return best.sliced

    if search.optimize == "anneal":
        search = replace(search, optimize="auto")
    tried, effort = {first.tree.steps}, best.effort
    for blocks in _guesses(best):
        if len(tried) >= MIN_TREES and effort > effort_worth(best.estimate.seconds):
            break
        start = search.order(blocks)
        effort += optimal_effort(operands)
        if start.tree.steps not in tried:
            tried.add(start.tree.steps)
            other = choose_blocks(start, fixed, memory, search.objective)
            best, effort = min(best, other, key=Slicing.rank), effort + other.effort
    return best.sliced


def _guesses(slicing: Slicing) -> Iterator[Mapping[Label, int]]:
    """Yield blocks to find trees for: those chosen, none, and each label of the largest tensor."""
    yield slicing.sliced.blocks
    yield {}
    tree = slicing.sliced.tree
    yield from ({label: 1} for label in max(tree.labels, key=tree.network.elements))
