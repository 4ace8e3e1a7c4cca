"""The two ways in: `plan`, and `einsum`, which plans, remembers the plan, and runs it."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from einweave.errors import ArgumentTypeError, ShapeError
from einweave.frontend import arrays
from einweave.frontend.device import Device, named_device
from einweave.frontend.dtypes import Casting, as_dtype
from einweave.frontend.memory import MemoryLimit
from einweave.frontend.planned import Plan
from einweave.frontend.planning import Options, plan_job
from einweave.frontend.runner import Runner
from einweave.network import Equation, Network, Shape, split_arguments
from einweave.semiring import Array, Semiring, as_semiring, element_shape

MOST_CACHED_PLANS = 256


def einsum(
    *arguments: Any,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    casting: Casting = "safe",
    optimize: Any = "auto",
    semiring: str | Semiring = "sum-product",
    device: str | None = None,
    memory_limit: MemoryLimit = None,
) -> Array:
    """Evaluate an Einstein sum, as `numpy.einsum` does, in any semiring and on any device.

    Takes an equation or a `Network` and then the operands, or each operand followed by its labels
    and then perhaps the output's. The result is the operands' kind of array, on their device, and
    never a view of one.

    `semiring` is a name such as "max-plus", or a `Semiring`. `device` is "cpu", "gpu", "gpu:1" or
    "auto"; by default the work runs where the operands are. `memory_limit` is a number of bytes,
    "512 MiB" or "80%". `optimize` is as for `plan`.
    """
    equation, operands = split_arguments(arguments)
    operands, home = arrays.gather(operands)
    arrays.check_out_is_array(out)
    options = Options(
        as_semiring(semiring), dtype, casting, order, device, memory_limit, _frozen(optimize)
    )
    shapes = tuple([operand.shape for operand in operands])
    dtypes = tuple([x.dtype for x in (operands if out is None else [*operands, out])])
    make: Callable[..., Runner] = _cached_runner if _is_hashable(options) else _runner
    return make(equation, shapes, dtypes, home, options).run(operands, home, out)


def plan(
    *arguments: Any,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    casting: Casting = "safe",
    semiring: str | Semiring = "sum-product",
    device: str | None = None,
    memory_limit: MemoryLimit = None,
    optimize: Any = "auto",
    minimize: str = "time",
    time_limit: float | None = None,
    seed: int = 0,
) -> Plan:
    """Plan a contraction, to inspect it or to run it many times.

    Takes the arguments of `einsum`. With `dtype`, a tuple of integers stands for an operand of
    that shape. A `Network` needs no operands, and is float64 unless `dtype` says otherwise.
    Planning allocates no tensors and needs no GPU.

    `optimize` is "auto", "greedy", "optimal", "anneal", a path or an opt_einsum optimiser.
    `minimize` is "time", "multiply-adds" or "memory". Without `time_limit`, in seconds, the same
    `seed` always gives the same order.
    """
    equation, operands = split_arguments(arguments)
    semiring = as_semiring(semiring)
    if not operands and isinstance(network := arguments[0], Network):
        components = element_shape(semiring)
        operands = [(*map(network.sizes.get, term), *components) for term in network.inputs]
        dtype = "float64" if dtype is None else dtype
    forms, home = _forms_or_shapes(operands, dtype)
    options = Options(
        semiring, dtype, casting, order, device, memory_limit, optimize, minimize, time_limit, seed
    )
    shapes, dtypes = tuple(form.shape for form in forms), tuple(form.dtype for form in forms)
    return Plan(plan_job(equation, shapes, dtypes, home, options), forms, home)


def _forms_or_shapes(
    operands: Sequence[Any], dtype: DTypeLike | None
) -> tuple[list[arrays.Form], Device]:
    shapes = {
        position: tuple(map(int, operand))
        for position, operand in enumerate(operands)
        if isinstance(operand, tuple) and all(isinstance(n, numbers.Integral) for n in operand)
    }
    for position, shape in shapes.items():
        if dtype is None:
            raise ArgumentTypeError(f"operand {position} is a shape, {shape}; pass dtype= as well")
        if min(shape, default=0) < 0:
            raise ShapeError(f"operand {position} has a negative extent in its shape {shape}")
    given, home = arrays.gather([x for i, x in enumerate(operands) if i not in shapes])
    rest = (arrays.Form(*signature) for signature in arrays.signatures(given, home))
    forms = [
        arrays.Form.dense(shapes[i], as_dtype(dtype)) if i in shapes else next(rest)
        for i in range(len(operands))
    ]
    return forms, home


def _runner(
    equation: str | Equation,
    shapes: tuple[Shape, ...],
    dtypes: tuple[np.dtype[Any], ...],
    home: Device,
    options: Options,
) -> Runner:
    if options.device != "auto":
        named_device(options.device, home).require()  # before what may be a long search
    return Runner(plan_job(equation, shapes, dtypes, home, options))


_cached_runner = functools.lru_cache(MOST_CACHED_PLANS)(_runner)


def _frozen(optimize: Any) -> Any:
    """A path as nested tuples, so that it can be part of a cache's key."""
    if isinstance(optimize, list | tuple):
        return tuple(tuple(entry) if isinstance(entry, list) else entry for entry in optimize)
    return optimize


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
