"""Decomposes large log-sum-exp steps, so that a sum of products does most of their work."""

from einweave.backends.cuda.config import LARGE_WORK
from einweave.backends.cuda.families import streaming
from einweave.schedule.decompositions import Decomposer
from einweave.schedule.selection import Family

_DECOMPOSER = Decomposer(
    repair=lambda geometry, _: streaming.kernel_for(geometry, 1, repairs=True),
    min_work=LARGE_WORK,
    shifted_uses=6,
    min_sliced_bytes=8 << 20,
)

FAMILY = Family(_DECOMPOSER.shift)
