"""Hands sums of products to NumPy, where it finishes before the engine could begin.

A *fast path* is the few NumPy calls for one contraction, with every axis and shape worked out
beforehand. It gives None if its result may have left the range of floats, which only the engine can
mend. The calls are chosen once for a family of shapes, as a *recipe* that each shape fills in.
"""

from einweave.api.fast_path.calls import FastPath
from einweave.api.fast_path.choice import MAX_OPERANDS, SMALL_ELEMENTS
from einweave.api.fast_path.shapes import family_for

__all__ = ["MAX_OPERANDS", "SMALL_ELEMENTS", "FastPath", "family_for"]
