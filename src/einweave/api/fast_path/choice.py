"""Chooses NumPy's calls for a contraction, or leaves it to the engine.

NumPy gets the contractions that it finishes sooner than the engine could plan them, those that run
straight through memory, and matrix products that BLAS can take as they lie.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from einweave._support import float_flags
from einweave.api.fast_path.calls import (
    FastPath,
    NumpyCall,
    Operand,
    Recipe,
    in_turn,
    long_labels,
    loops,
)
from einweave.api.fast_path.products import BLAS_SIDE, product
from einweave.network import Label, Network
from einweave.network.equation import Term

MAX_OPERANDS = 12
# Up to these, NumPy ends before the engine has reached a kernel.
SMALL_ELEMENTS, SMALL_MULTIPLY_ADDS, SMALL_WITHOUT_BLAS = 1 << 14, 1 << 21, 1 << 15
LOOPED_MULTIPLY_ADDS = 2048  # Up to here, transposing for a matrix product takes longer than loops.
UNPAIRED_TERMS = 128  # One loop over all the operands ends before a second call could begin.
# NumPy keeps up with memory along runs this long, and threads gain little on so few elements.
STRAIGHT_RUN, STRAIGHT_ELEMENTS = 32, 1 << 19
BLAS_RATE = 3e10
# A lone product with this little waste is as quick either way, whatever its size.
MAX_WASTED_SECONDS = 1e-5
MAX_BYTES, MAX_MULTIPLY_ADDS = 16 << 20, 1 << 34  # The engine checks memory, and sees Ctrl-C.
# NumPy's loops and thin products add a sum's terms in turn, which rounds more than the engine does.
MAX_TERMS = {"f": 1 << 12, "F": 1 << 12, "d": 1 << 19, "D": 1 << 19}


class Choice(NamedTuple):
    recipe: Recipe
    limits: list[tuple[Term, int]]  # on the product of some labels' exact extents


def choose(
    network: Network,
    operands: Sequence[Operand],
    dtype: np.dtype[Any],
    order: str,
    is_ready: bool,
    may_use_gpu: bool,
) -> Choice | None:
    """Choose the calls. Operands that are not `is_ready` will first be cast or reshaped."""
    if is_ready and order == "C" and dtype.kind in "fc" and _runs_straight(network, operands):
        call = loops(network, operands, network.output, "K")  # Only this order follows memory.
        return Choice(_wrapped(call.recipe, _with_c_order), _limits(network, [call], dtype))
    may_be_large = is_ready and dtype.kind in "fc" and len(operands) == 2
    largest = max(network.elements(set(term)) for term in (*network.inputs, network.output))
    if largest > SMALL_ELEMENTS and not may_be_large:
        return None
    calls = _calls(network, operands, order)
    work = sum(map(network.elements, _labels(network, calls)))
    largest = max(largest, *(network.elements(call.result) for call in calls))
    most = SMALL_MULTIPLY_ADDS if dtype.kind in "fc" else SMALL_WITHOUT_BLAS
    # BLAS's threads would spin against the engine's, and hide their flags.
    wakes_blas = len(calls) > 1 and any(_wakes_blas(network, x, dtype) for x in calls)
    if is_large := largest > SMALL_ELEMENTS or work > most or (wakes_blas and is_ready):
        if not (may_be_large and _is_plain_product(calls, dtype)):
            return None
        if may_use_gpu and work > SMALL_MULTIPLY_ADDS and _may_suit_a_gpu(network, dtype):
            return None
    if len(calls) > 1 or (len(operands) > 2 and dtype.kind in "fc"):
        recipe = in_turn(network, calls, dtype)
    else:
        (call,) = calls
        recipe = _wrapped(call.recipe, _swapped) if call.operands == (1, 0) else call.recipe
        if is_large and dtype.kind == "c" and call.matrices and not _is_fat(network, call):
            recipe = _wrapped(recipe, _unless_nan)
    return Choice(recipe, _limits(network, calls, dtype))


def _labels(network: Network, calls: list[NumpyCall]) -> list[set[Label]]:
    terms = [*network.inputs, *(call.result for call in calls)]
    return [{label for i in call.operands for label in terms[i]} for call in calls]


def _wakes_blas(network: Network, call: NumpyCall, dtype: np.dtype[Any]) -> bool:
    work, has_vector = network.elements(sum(call.matrices, ())), not all(call.matrices)
    return dtype.kind in "fc" and bool(float_flags.of_blas(work, dtype.kind == "c", has_vector))


def _is_fat(network: Network, call: NumpyCall) -> bool:
    return min(map(network.elements, call.matrices), default=0) >= BLAS_SIDE


def _limits(
    network: Network, calls: list[NumpyCall], dtype: np.dtype[Any]
) -> list[tuple[Term, int]]:
    limits: list[tuple[Term, int]] = []
    for call, labels in zip(calls, _labels(network, calls), strict=True):
        limits += (call.result, MAX_BYTES // dtype.itemsize), (tuple(labels), MAX_MULTIPLY_ADDS)
        if dtype.char in MAX_TERMS and not _is_fat(network, call):
            limits.append((tuple(labels.difference(call.result)), MAX_TERMS[dtype.char]))
    return limits


def _wrapped(recipe: Recipe, wrap: Callable[[FastPath], FastPath]) -> Recipe:
    return lambda sizes: wrap(recipe(sizes))


def _with_c_order(run: FastPath) -> FastPath:
    return lambda *given: np.asarray(run(*given), order="C")[()]


def _swapped(run: FastPath) -> FastPath:
    return lambda x, y: run(y, x)


def _unless_nan(run: FastPath) -> FastPath:
    """Leave a result with NaN to the engine: BLAS multiplies by one, which spoils a complex inf."""
    return lambda x, y: None if np.isnan(z := run(x, y)).any() else z


def _runs_straight(network: Network, operands: Sequence[Operand]) -> bool:
    """Whether it is one pass along memory, with no sum of products."""
    inputs, output, elements = network.inputs, network.output, network.elements(network.sizes)
    longest = max((output, *(tuple(dict.fromkeys(term)) for term in inputs)), key=len)
    return (
        elements <= STRAIGHT_ELEMENTS
        and (len(inputs) == 1 or (len(inputs) == 2 and len(output) == len(network.sizes)))
        and all(x.in_memory == long_labels(network, x.term) for x in operands)
        and all([x for x in longest if x in t] == [*dict.fromkeys(t)] for t in (*inputs, output))
        and network.elements(longest[-1:]) >= STRAIGHT_RUN
    )


def _is_plain_product(calls: list[NumpyCall], dtype: np.dtype[Any]) -> bool:
    weight = max(dtype.itemsize / 8, 1)  # The rates are those of float64.
    return len(calls) == 1 and weight * calls[0].wasted_seconds <= MAX_WASTED_SECONDS


def _may_suit_a_gpu(network: Network, dtype: np.dtype[Any]) -> bool:
    from einweave.backends.device import seconds_to_gain
    from einweave.semiring import as_semiring, choose_encoding

    encoding = choose_encoding(as_semiring("sum-product"), dtype)
    return seconds_to_gain(network, encoding.arithmetic) > 0


def _calls(network: Network, operands: Sequence[Operand], order: str) -> list[NumpyCall]:
    """Find a tree, and turn its steps into calls."""
    count = len(operands)
    if count <= 2 or network.elements(network.sizes) <= UNPAIRED_TERMS:
        return _step(network, operands, network.output, order, count)
    from einweave.search import Rates, find_tree

    tree = find_tree(network, Rates(BLAS_RATE, 1e9, 2e-6), time_limit=0)
    calls: list[NumpyCall] = []
    tensors = list(operands)
    for made, pair in enumerate(tree.steps, count):
        is_last = made == len(tree.labels) - 1
        output, layout = (network.output, order) if is_last else (tree.labels[made], None)
        calls += _step(network, [tensors[i] for i in pair], output, layout, count + len(calls))
        tensors.append(_in_c_order(network, count + len(calls) - 1, calls[-1].result))
    return calls


def _step(
    network: Network, operands: Sequence[Operand], output: Term, order: str | None, made: int
) -> list[NumpyCall]:
    """Turn a step into calls, whose results are numbered from `made`. No `order` allows any."""
    labels = {label for x in operands for label in x.term}
    if order is None:  # Loops are quickest where the result lies as the larger operand does.
        larger = max(operands, key=lambda x: network.elements(x.term))
        preferred = (*(larger.in_memory or ()), *larger.term)
        own = [x for x in dict.fromkeys(preferred) if x in output]
        output = (*(x for x in output if x not in own), *own)
    looped = loops(network, operands, output, order or "C")
    if len(operands) != 2 or network.elements(labels) <= LOOPED_MULTIPLY_ADDS:
        return [looped]
    a, b = operands
    for mine, other in (a, b), (b, a):
        needed = tuple(x for x in dict.fromkeys(mine.term) if x in other.term or x in output)
        if needed != mine.term:
            rest = [_in_c_order(network, made, needed), other]
            reduction = loops(network, [mine], needed, "C")
            return [reduction, *_step(network, rest, output, order, made + 1)]
    if network.elements(labels) == network.elements(output):
        return [looped]
    multiplied = product(network, a, b, output, order)
    return [multiplied if multiplied.wasted_seconds < looped.wasted_seconds else looped]


def _in_c_order(network: Network, number: int, term: Term) -> Operand:
    return Operand(number, term, long_labels(network, term))
