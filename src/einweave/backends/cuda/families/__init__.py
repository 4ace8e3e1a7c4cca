"""The GPU's kernel families, a module each, in order of preference."""

from einweave.backends.cuda.families import (
    blas,
    decomposed,
    fused,
    staged,
    streaming,
    tensor_cores,
    tiled,
    tiny,
    transposed,
)
from einweave.schedule.selection import algorithms_of

FAMILIES = tuple(
    x.FAMILY
    for x in (fused, decomposed, tensor_cores, blas, tiny, tiled, transposed, staged, streaming)
)
ALGORITHMS = algorithms_of(FAMILIES)
