"""The family that takes a large tensor through a chain of steps, in one read and one write.

It has a kernel for the plain cores and one for tensor cores, and a chain gets the one that is
predicted to be quicker.
"""

import functools
import math
from collections.abc import Sequence

from einweave.backends.cuda.config import GpuConfig, overlapped, plain_rates, rates
from einweave.backends.cuda.families.fused import plain, tensor_cores
from einweave.backends.cuda.families.fused.tile import ChainTile
from einweave.schedule.chains import Chain, Wires, best_chains
from einweave.schedule.program import Assignment, Tuning
from einweave.schedule.selection import Family, Item
from einweave.schedule.step import Geometry

TENSOR_CORE_SIDE = 16  # By itself, a link with so many terms and columns could use tensor cores.
TENSOR_CORE_OVERLAP = 0.8  # of its arithmetic and its memory
KERNELS = plain.best_tile, tensor_cores.best_tile


def fuse(items: Sequence[Item], config: GpuConfig, tuning: Tuning) -> Sequence[Item]:
    """Put each chain that saves time where its last link was. Tuned steps stay apart."""
    if not config.has_tiles:
        return items
    kept = dict(enumerate(items))
    chains = best_chains(items, lambda x: x not in tuning, lambda x: seconds_saved(x, config))
    for (*earlier, last), chain in chains:
        _, tile = _quickest(chain.wires, config)
        assert tile
        kept[last] = Assignment(chain, config.arithmetic, tile.kernel)
        for position in earlier:
            del kept[position]
    return list(kept.values())


def seconds_saved(chain: Chain, config: GpuConfig) -> float:
    """Predict the time that fusing saves, which is minus infinity if no tile fits."""
    apart = sum(_seconds_alone(link.geometry, config) for link in chain.links)
    return apart - _quickest(chain.wires, config)[0]


def _seconds_alone(step: Geometry, config: GpuConfig) -> float:
    plain, quickest = (x(config.arithmetic, config.gpu) for x in (plain_rates, rates))
    has_tensor_cores = quickest.multiply_adds_per_second > plain.multiply_adds_per_second
    if not has_tensor_cores or min(step.terms, step.columns) < TENSOR_CORE_SIDE:
        return plain.seconds(step.multiply_adds, step.elements_moved)
    arms = quickest.seconds(step.multiply_adds, 0), quickest.seconds(0, step.elements_moved)
    return overlapped(*arms, TENSOR_CORE_OVERLAP)


@functools.lru_cache(maxsize=1024)
def _quickest(wires: Wires, config: GpuConfig) -> tuple[float, ChainTile | None]:
    timed = [(tile.seconds(), tile) for best_tile in KERNELS if (tile := best_tile(wires, config))]
    return min(timed, key=lambda x: x[0]) if timed else (math.inf, None)


FAMILY = Family(fuse=fuse)
