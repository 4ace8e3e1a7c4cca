"""Computes Qiskit's classical conditions from measured bits, by gates on a few bits at a time."""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from einweave.problems.circuits.circuit import Bit
from einweave.problems.circuits.reading.library import UnusableOperationError
from einweave.problems.circuits.reading.wires import WireBuilder

Word = list[Bit]  # least significant first

_BITWISE = {"BIT_AND": operator.and_, "BIT_OR": operator.or_, "BIT_XOR": operator.xor}
_BITWISE |= {"LOGIC_AND": operator.and_, "LOGIC_OR": operator.or_}
_ORDERS = {"LESS": operator.lt, "LESS_EQUAL": operator.le}
_ORDERS |= {"GREATER": operator.gt, "GREATER_EQUAL": operator.ge}


def branches(
    builder: WireBuilder, operation: Any, bits: Mapping[Any, int]
) -> list[tuple[Bit, Any]]:
    """List the bodies of an `if` or a `switch`. All their conditions come before any of them."""
    from qiskit.circuit import CASE_DEFAULT

    if operation.name == "if_else":
        holds = _truth(builder, operation.condition, bits)
        negated = (builder.logic(operator.not_, holds) for _ in operation.blocks[1:])
        return list(zip([holds, *negated], operation.blocks, strict=True))
    found: list[tuple[Bit, Any]] = []
    is_left: Bit = True
    for values, body in operation.cases_specifier():
        holds = is_left
        if CASE_DEFAULT not in values:
            holds = _any(builder, [_truth(builder, (operation.target, x), bits) for x in values])
            is_left = builder.logic(lambda left, taken: left and not taken, is_left, holds)
        found.append((holds, body))
    return found


def bits_read(operation: Any) -> Sequence[Any]:
    """List the bits of an `if`'s or a `switch`'s condition, which need not be among its own."""
    from qiskit.circuit.classical import expr
    from qiskit.circuit.controlflow import condition_resources, node_resources

    match operation.name:
        case "if_else":
            return tuple(condition_resources(operation.condition).clbits)
        case "switch_case":
            return tuple(node_resources(expr.lift(operation.target)).clbits)
    return ()


def _truth(builder: WireBuilder, condition: Any, bits: Mapping[Any, int]) -> Bit:
    """Compute a condition: an expression, or a pair of a bit or register and its value."""
    if isinstance(condition, tuple):
        target, value = condition
        return _equal(builder, _word(builder, target, bits), _word(builder, int(value), bits))
    return _any(builder, _word(builder, condition, bits))


def _word(builder: WireBuilder, node: Any, bits: Mapping[Any, int]) -> Word:
    from qiskit.circuit import ClassicalRegister, Clbit
    from qiskit.circuit.classical import expr

    word = functools.partial(_word, builder, bits=bits)
    match node:
        case int():
            return [bool(node >> place & 1) for place in range(max(1, node.bit_length()))]
        case Clbit():
            return [builder.bits[bits[node]]]
        case ClassicalRegister():
            return [builder.bits[bits[bit]] for bit in node]
        case expr.Var(standalone=False):
            return word(node.var)
        case expr.Value(value=int()):
            return _resized(word(node.value), node)
        case expr.Cast() if hasattr(node.type, "width"):
            return _resized(word(node.operand), node)
        case expr.Cast():
            return [_any(builder, word(node.operand))]
        case expr.Index(index=expr.Value()):
            return word(node.target)[node.index.value :][:1] or [False]
        case expr.Unary() if node.op.name.endswith("_NOT"):
            return [builder.logic(operator.not_, bit) for bit in word(node.operand)]
        case expr.Binary() if found := _binary(builder, node, word(node.left), word(node.right)):
            return found
    raise UnusableOperationError(
        f"a condition may compare and combine measured bits, but not use {node!s:.80}"
    )


def _binary(builder: WireBuilder, node: Any, left: Word, right: Word) -> Word | None:
    name, pairs = node.op.name, itertools.zip_longest(left, right, fillvalue=False)
    if name in _BITWISE:
        return [builder.logic(_BITWISE[name], *pair) for pair in pairs]
    if name in ("EQUAL", "NOT_EQUAL"):
        is_equal = _equal(builder, left, right)
        return [is_equal if name == "EQUAL" else builder.logic(operator.not_, is_equal)]
    if name not in _ORDERS:
        return None
    compare: Callable[[int, int], bool] = _ORDERS[name]
    holds: Bit = compare(0, 0)
    for pair in pairs:  # The highest bit that differs has the last word.
        holds = builder.logic(lambda x, y, low: low if x == y else compare(x, y), *pair, holds)
    return [holds]


def _equal(builder: WireBuilder, left: Word, right: Word) -> Bit:
    holds: Bit = True
    for pair in itertools.zip_longest(left, right, fillvalue=False):
        holds = builder.logic(lambda x, y, so_far: so_far and x == y, *pair, holds)
    return holds


def _any(builder: WireBuilder, word: Word) -> Bit:
    holds: Bit = False
    for bit in word:
        holds = builder.logic(operator.or_, holds, bit)
    return holds


def _resized(word: Word, node: Any) -> Word:
    width = getattr(node.type, "width", 1)
    return [*word, *[False] * width][:width]
