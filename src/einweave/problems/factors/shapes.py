"""Chooses the tree along which each long constraint adds up its values.

Any contraction that has met only some of a constraint's variables must carry one partial sum. So a
network with a single label for each constraint costs about what the best trees would. It is given
to the search, and each constraint then adds its values in the order in which that tree meets them.
"""

from collections.abc import Callable, Iterator, Sequence, Set

from einweave.network import Network
from einweave.problems.factors.constraints import (
    SumTree,
    chain,
    is_one_table,
    normalised,
    partial_sums,
    tables_of,
)
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import Constraint, Factor, NumberedModel, Scope
from einweave.problems.solver import Solver
from einweave.search import Tree, find_tree
from einweave.search.cost import TYPICAL_RATES
from einweave.search.find import briefly_annealed
from einweave.search.forest import Pairs

# In multiply-adds: a run that no search would repay, and one that no shape could rescue.
SHORT_RUN, SHORT_RUN_PER_TABLE, HOPELESS_RUN = 1 << 22, 1 << 9, 1 << 64
GREEDY_SPREAD = 32  # Greedy orders that differ by less than this say little about annealed ones.
MAX_SUMS = 1 << 40  # as a label's extent
MAX_SHOWN = 4  # So many shown variables may touch the hidden part of a constraint.

Trees = Sequence[SumTree]  # for each long constraint
Build = Callable[[list[int], list[Factor]], FactorGraph]


class Shapes:
    """Has `build` make graphs of some tables and of those of a model's constraints."""

    def __init__(
        self, model: NumberedModel, factors: Sequence[Factor], shown: Set[int] | None, build: Build
    ) -> None:
        self._extents, self._factors = model.extents, factors
        self._shown, self._build = shown, build
        self._constraints = list(filter(None, map(normalised, model.constraints)))
        self._long = [x for x in self._constraints if not is_one_table(x)]
        # In order of number, constraints on the same variables make chains that run side by side.
        self._chains: Trees = [chain(range(len(x.scope))) for x in self._long]
        self.plain = self._graph_of(self._chains)

    def best(self, solver: Solver) -> FactorGraph:
        """Give the graph whose trees are predicted to be quickest, which may be the plain one."""
        plain, is_quick = self.plain, solver.orders.options.is_hurried
        if not self._long or solver.resumes(plain):
            return plain
        with solver.timing("plan"):
            key = plain.equation, tuple(plain.extents), tuple(x.scope for x in self._long), is_quick
            trees = solver.cache.shapes.get_or_make(key, lambda: self._choose(is_quick))
        return plain if trees == self._chains else self._graph_of(trees)

    def _graph_of(self, trees: Trees) -> FactorGraph:
        extents, tables, rest = list(self._extents), list(self._factors), iter(trees)
        for each in self._constraints:
            tree = None if is_one_table(each) else _shown_first(each, next(rest), self._shown)
            tables += tables_of(each, tree, extents)
        return self._build(extents, tables)

    def _choose(self, is_quick: bool) -> Trees:
        graph, long = self.plain, self._long
        prices = [_price(graph.network, True)]
        if prices[0] <= SHORT_RUN + SHORT_RUN_PER_TABLE * len(graph.scopes):
            return self._chains
        scopes = [x.scope for x in self._factors]
        scopes += (x.scope for x in self._constraints if is_one_table(x))
        tree = _order(_with_labels(long, scopes, self._extents), is_quick)
        if (least := _multiply_adds(tree)) > HOPELESS_RUN:
            return self._chains
        choices = [self._chains, _following(tree, long), _in_sequence(tree, long)]
        networks = [graph.network, *(self._graph_of(trees).network for trees in choices[1:])]
        prices += (_price(network, True) for network in networks[1:])
        close = [i for i, price in enumerate(prices) if price <= GREEDY_SPREAD * min(prices)]
        if len(close) > 1 and least > SHORT_RUN and not is_quick:
            return choices[min(close, key=lambda i: _price(networks[i], False))]
        return choices[min(close, key=prices.__getitem__)]


def _shown_first(constraint: Constraint, tree: SumTree, shown: Set[int] | None) -> SumTree:
    """Add many shown variables before any hidden one, so that only their sum touches those."""
    is_hidden = [shown is not None and variable not in shown for variable in constraint.scope]
    if not any(is_hidden) or is_hidden.count(False) <= MAX_SHOWN:
        return tree
    return chain(sorted(range(len(is_hidden)), key=is_hidden.__getitem__), max_states=0)


def _with_labels(long: Sequence[Constraint], scopes: list[Scope], extents: list[int]) -> Network:
    """Make a network whose first tensors join each long constraint's label to its variables."""
    inputs: list[Scope] = [(x, ~i) for i, each in enumerate(long) for x in each.scope]
    sums = {~i: min(partial_sums(each), MAX_SUMS) for i, each in enumerate(long)}
    return Network(inputs + [x for x in scopes if len(x) > 1], (), dict(enumerate(extents)) | sums)


def _following(tree: Tree, long: Sequence[Constraint]) -> Trees:
    """Add two of a constraint's sums wherever the tree joins two tensors that have its label."""
    pairs: list[Pairs] = [[] for _ in long]
    inputs = ({i: position} for i, x in enumerate(long) for position in range(len(x.scope)))
    sums = dict(enumerate(inputs))  # in each live tensor, by constraint
    for made, step in enumerate(tree.steps, len(tree.network.inputs)):
        fewer, more = sorted((sums.pop(step[0], {}), sums.pop(step[-1], {})), key=len)
        for i, number in fewer.items():
            if i in more:
                pairs[i].append((more[i], number))
                number = len(long[i].scope) + len(pairs[i]) - 1
            more[i] = number
        sums[made] = more
    return [SumTree(each, max_states=0) for each in pairs]


def _in_sequence(tree: Tree, long: Sequence[Constraint]) -> Trees:
    """Make chains, which never hold two wide sums at once, in the order of the tree's leaves."""
    met = dict.fromkeys(label for leaf in _leaves(tree) for label in tree.network.inputs[leaf])
    places = {label: place for place, label in enumerate(met)}
    orders = (
        sorted(range(len(x.scope)), key=[*map(places.__getitem__, x.scope)].__getitem__)
        for x in long
    )
    return [chain(order, max_states=0) for order in orders]


def _leaves(tree: Tree) -> Iterator[int]:
    """Go through the operands depth first, with the larger subtree of each step first."""
    sizes = [1] * (operands := len(tree.network.inputs))
    for step in tree.steps:
        sizes.append(sum(sizes[tensor] for tensor in step))
    waiting = [len(sizes) - 1]
    while waiting:
        if (tensor := waiting.pop()) < operands:
            yield tensor
        else:
            waiting += sorted(tree.steps[tensor - operands], key=sizes.__getitem__)


def _order(network: Network, is_greedy: bool) -> Tree:
    if is_greedy:
        return find_tree(network, TYPICAL_RATES, time_limit=0)
    return briefly_annealed(network, TYPICAL_RATES)


def _multiply_adds(tree: Tree) -> int:
    return sum(tree.network.elements(tree.step_labels(i)) for i in range(len(tree.steps)))


def _price(network: Network, is_greedy: bool) -> int:
    return _multiply_adds(_order(network, is_greedy))
