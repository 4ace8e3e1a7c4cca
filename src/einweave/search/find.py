"""The search's entry point: check the options, and run the method that they name."""

import numbers
import sys
from collections.abc import Iterable
from dataclasses import replace

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.network import Network
from einweave.search.arrange import arrange
from einweave.search.budget import Budget, deadline_for
from einweave.search.cost import Rates
from einweave.search.forest import Pairs
from einweave.search.methods import METHODS, find_pairs
from einweave.search.objective import Objective
from einweave.search.paths import ask_optimiser, follow_path
from einweave.search.tree import Tree

CHOICES = "use 'auto', 'greedy', 'optimal', 'anneal', a path or an opt_einsum optimiser"


def find_tree(
    network: Network,
    rates: Rates,
    *,
    optimize: object = "auto",
    minimize: str = "time",
    time_limit: float | None = None,
    seed: int = 0,
    began: float | None = None,
) -> Tree:
    """Choose the order in which to contract a network on a device with these rates.

    Without `time_limit`, the tree depends only on the arguments. With it, the time counts from
    `began` on the monotonic clock, or else from now.
    """
    objective = Objective.named(minimize, rates)
    _check_time_limit(time_limit)
    _check_seed(seed)
    # An empty network costs nothing in any order, but still needs one.
    sized = network
    if 0 in network.sizes.values():
        sized = replace(network, sizes={label: n or 1 for label, n in network.sizes.items()})

    deadline = deadline_for(network, time_limit, began)

    def search(part: Network, method: str = "auto") -> Pairs:
        budget = Budget.of(deadline, method, objective)
        return find_pairs(part, method, objective, budget, int(seed)).pairs

    if method := _method(optimize):
        steps = arrange(sized, search(sized, method), objective)
    elif callable(optimize):
        steps = follow_path(sized, ask_optimiser(sized, optimize), search)
    elif isinstance(optimize, Iterable):
        steps = follow_path(sized, optimize, search)
    else:
        raise ArgumentTypeError(f"optimize is {optimize!r}; {CHOICES}")
    return Tree(network, steps)


def _method(optimize: object) -> str | None:
    """The method that `optimize` names, in any of NumPy's spellings, if it names one."""
    match optimize:
        case None | True | False:
            return "auto"
        case str(name) | [str(name), numbers.Real()] if name in METHODS:
            return name
        case str(name) | [str(name), numbers.Real()]:
            raise ArgumentError(f"optimize is {optimize!r}; {CHOICES}")
    return None


def _check_time_limit(time_limit: object) -> None:
    if time_limit is None:
        return
    remedy = "use a finite number of seconds that is not negative, or None"
    if isinstance(time_limit, bool) or not isinstance(time_limit, numbers.Real):
        raise ArgumentTypeError(f"time_limit is {time_limit!r}; {remedy}")
    if time_limit < 0 or not time_limit <= sys.float_info.max:
        raise ArgumentError(f"time_limit is {time_limit!r}; {remedy}")


def _check_seed(seed: object) -> None:
    remedy = "use a whole number that is not negative"
    if not isinstance(seed, int | numbers.Integral):
        raise ArgumentTypeError(f"seed is {seed!r}; {remedy}")
    if int(seed) < 0:
        raise ArgumentError(f"seed is {seed!r}; {remedy}")
