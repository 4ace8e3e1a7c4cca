"""Exact answers to problems that are tensor networks in disguise: one function for each task.

Each takes a file's name or the problem itself, and `device`, `memory_limit`, `time_limit` and
`seed` as `einweave.plan` does.
"""

from einweave.problems.graphs.independent_set import independent_set

__all__ = [
    "independent_set",
]
