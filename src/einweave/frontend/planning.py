"""From a request to a job: binds the equation, settles dtype and device, and searches."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from einweave.errors import ArgumentError, ShapeError
from einweave.frontend.device import CPU, Device, named_device, quicker_device
from einweave.frontend.dtypes import Casting, settle
from einweave.frontend.job import Job
from einweave.frontend.memory import MemoryLimit
from einweave.network import Equation, Shape, bind
from einweave.search import find_tree
from einweave.semiring import Semiring, choose_coding, element_shape
from einweave.units import parse_bytes


class Options(NamedTuple):
    semiring: Semiring
    dtype: DTypeLike | None
    casting: Casting
    order: str | None
    device: str | None
    memory_limit: MemoryLimit
    optimize: Any
    minimize: str = "time"
    time_limit: float | None = None
    seed: int = 0


def plan_job(
    equation: str | Equation,
    shapes: tuple[Shape, ...],
    operand_dtypes: tuple[np.dtype[Any], ...],
    home: Device,
    options: Options,
) -> Job:
    began, semiring = time.monotonic(), options.semiring
    network, terms, axes = bind(equation, _without_components(shapes, semiring))
    result_shape = tuple(network.sizes[label] for label in network.output) + element_shape(semiring)
    dtypes = settle(operand_dtypes, options.dtype, options.casting, semiring)
    for position in range(len(shapes)):
        dtypes.check_operand(position, operand_dtypes[position])
    order = "K" if options.order is None else str(options.order).upper()
    if order not in ("C", "F", "A", "K"):
        raise ArgumentError(f"order is {options.order!r}; pass 'C', 'F', 'A' or 'K'")
    if options.memory_limit is not None:
        parse_bytes(options.memory_limit, CPU.free_bytes)

    arithmetic = choose_coding(semiring, dtypes.result, ()).arithmetic
    if options.device == "auto":
        device = quicker_device(network, arithmetic, home)
    else:
        device = named_device(options.device, home)
    tree = find_tree(
        network,
        device.search_rates(arithmetic),
        optimize=options.optimize,
        minimize=options.minimize,
        time_limit=options.time_limit,
        seed=options.seed,
        began=began,
    )
    return Job(
        tree,
        terms,
        shapes,
        axes,
        result_shape,
        order,
        semiring,
        dtypes,
        device,
        options.memory_limit,
    )


def _without_components(shapes: Sequence[Shape], semiring: Semiring) -> Sequence[Shape]:
    components = element_shape(semiring)
    if not components:
        return shapes
    for position, shape in enumerate(shapes):
        if shape[-1:] != components:
            raise ShapeError(
                f"operand {position} has shape {shape}, but {semiring} needs an extra last axis of"
                f" {components[0]} for the components of an element; see numpy.stack(..., axis=-1)"
            )
    return [shape[:-1] for shape in shapes]
