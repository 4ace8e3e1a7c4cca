"""From a network to a contraction tree. The search sees labels, extents and rates, never data."""

from einweave.search.cost import Rates, StepCost, step_costs
from einweave.search.find import find_tree
from einweave.search.paths import to_path
from einweave.search.tree import Tree

__all__ = ["Rates", "StepCost", "Tree", "find_tree", "step_costs", "to_path"]
