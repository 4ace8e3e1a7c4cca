"""Users' calls and arrays in, results out."""

from einweave.frontend.cache import release_memory
from einweave.frontend.calls import einsum, plan
from einweave.frontend.planned import Plan
from einweave.frontend.report import Cost

__all__ = ["Cost", "Plan", "einsum", "plan", "release_memory"]
