"""The ways to order a network, and the choice among them that "auto" makes."""

from einweave.network import Network
from einweave.search.budget import Budget
from einweave.search.cost import step_costs
from einweave.search.forest import Forest, Found, Pairs, renumbered
from einweave.search.greedy import greedy_pairs
from einweave.search.objective import Objective
from einweave.search.optimal import optimal_pairs, optimal_seconds
from einweave.search.simplify import simplify
from einweave.search.tree import Tree

METHODS = ("auto", "greedy", "optimal", "anneal")

# Up to here the exact search takes no longer than a greedy one and its pricing.
ALWAYS_EXACT_OPERANDS = 6
# Up to here it takes less time than the least annealing.
NEVER_ANNEALED_OPERANDS = 12
# A plan is cached, and tends to run more than once.
EXPECTED_RUNS = 3
# A run this short would have to be repeated a hundred times to repay the least annealing.
BRIEF_RUN_SECONDS = 0.003


def find_pairs(
    network: Network, method: str, objective: Objective, budget: Budget, seed: int
) -> Found:
    """Order a network whose extents are all positive, by one of the `METHODS`."""
    operands = len(network.inputs)
    if method == "auto" and not objective.is_time:  # No run is too brief to deserve a search.
        is_few = operands <= NEVER_ANNEALED_OPERANDS
        method = (
            "optimal" if is_few and optimal_seconds(operands) <= budget.seconds_left() else "anneal"
        )
    if method == "greedy":
        return Found(greedy_pairs(network), {})
    if method == "optimal" or operands <= ALWAYS_EXACT_OPERANDS:
        return Found(optimal_pairs(network, objective), {})

    forest = Forest(network)
    simplify(forest)
    tensors = list(forest.live)
    core = forest.part(tensors)
    if method == "anneal":
        pairs = _anneal(core, None, objective, budget, seed)
    else:
        pairs = greedy_pairs(core)
        run_seconds = _avoidable_seconds(Tree(core, tuple(pairs)), objective)
        if operands <= NEVER_ANNEALED_OPERANDS:
            if optimal_seconds(operands) <= min(EXPECTED_RUNS * run_seconds, budget.seconds_left()):
                return Found(optimal_pairs(network, objective), {})
        elif run_seconds > BRIEF_RUN_SECONDS and budget.seconds_left() > 0:
            pairs = _anneal(core, pairs, objective, budget, seed)
    return Found(forest.pairs + renumbered(pairs, tensors, operands + len(forest.pairs)), {})


def _anneal(
    network: Network, known: Pairs | None, objective: Objective, budget: Budget, seed: int
) -> Pairs:
    """Load the annealer and run it, unless simplification has left nothing to choose."""
    if len(network.inputs) < 3 or not network.sizes:
        return greedy_pairs(network)
    seconds_left = budget.seconds_left()
    from einweave.search import anneal

    anneal.load_kernels()
    return anneal.anneal_pairs(network, known, objective, budget.after_loading(seconds_left), seed)


def _avoidable_seconds(tree: Tree, objective: Objective) -> float:
    """The predicted run without its launches, of which every order has as many."""
    launch = objective.device.seconds_per_step
    return sum(cost.seconds - launch for cost in step_costs(tree, objective.device))
