"""Renders a semiring's formulas as LLVM instructions on vectors."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import ir

from einweave.backends.cpu.codegen.elementary import Elementary
from einweave.backends.cpu.codegen.emitter import I32, Emitter, Value
from einweave.backends.cpu.target import Target
from einweave.semiring import ScalarOps
from einweave.semiring.formula import COMPARISONS, LIBRARY_CALLS, Formula, Instruction

Vector = list[Value]  # one register for each scalar of an element

_ON_FLOATS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_ON_BITS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "left_shift": "shl",
    "bitwise_and": "and_",
    "bitwise_or": "or_",
    "bitwise_xor": "xor",
    "logical_and": "and_",
    "logical_or": "or_",
    "logical_xor": "xor",
}


def type_suffix(kind: Any) -> str:
    """Spell a vector type as the names of LLVM's overloaded intrinsics do."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


def scalar_type(scalar_ops: ScalarOps) -> Any:
    size, floats = scalar_ops.scalar.itemsize, {4: ir.FloatType(), 8: ir.DoubleType()}
    return floats[size] if scalar_ops.scalar.kind == "f" else ir.IntType(8 * size)


def adds_by_multiplying(target: Target, scalar_ops: ScalarOps) -> bool:
    """Say whether to add by x * 1 + y, with a 1 that LLVM cannot see and that takes a register.

    AMD's cores add and compare on the same units. A formula that never multiplies leaves the
    multipliers idle.
    """
    multiplies = any(x.operation == "multiply" for x in scalar_ops.multiply_add.instructions)
    return scalar_ops.scalar.kind == "f" and target.has_fma and not multiplies


class Vectors:
    """Arithmetic on as many elements as a register has lanes."""

    def __init__(self, emitter: Emitter, scalar_ops: ScalarOps) -> None:
        self.emitter, self.builder, self.scalar_ops = emitter, emitter.builder, scalar_ops
        size = scalar_ops.scalar.itemsize
        self.is_float, self.is_signed = scalar_ops.scalar.kind == "f", scalar_ops.scalar.kind == "i"
        self.scalar = scalar_type(scalar_ops)
        self.lanes = emitter.target.vector_bytes // size
        self.register = ir.VectorType(self.scalar, self.lanes)
        self._hidden_one = None
        if adds_by_multiplying(emitter.target, scalar_ops):
            hide = ir.FunctionType(self.register, [self.register])
            self._hidden_one = self.builder.asm(hide, "", "=x,0", [self._constant(1)], False)

    def splat(self, scalar: Value, lanes: int | None = None) -> Value:
        lanes = lanes or self.lanes
        empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
        return self.shuffle(self.builder.insert_element(empty, scalar, I32(0)), [0] * lanes)

    def shuffle(self, source: Value, lanes: Sequence[int], second: Value = None) -> Value:
        mask = ir.VectorType(I32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(source, second or source, mask)

    def new_total(self) -> Vector:
        """Make cells that hold a running sum, starting at zero."""
        return [self.emitter.variable(self._constant(part)) for part in self.scalar_ops.zero]

    def read(self, total: Vector) -> Vector:
        return [self.builder.load(cell) for cell in total]

    def write(self, total: Vector, vector: Vector) -> None:
        for cell, value in zip(total, vector, strict=True):
            self.builder.store(value, cell)

    def add(self, total: Vector, term: Vector) -> None:
        self._update(self.scalar_ops.add, total, term)

    def multiply_add(self, total: Vector, a: Vector, b: Vector) -> None:
        self._update(self.scalar_ops.multiply_add, total, a + b)

    def has_nan(self, vectors: Iterable[Vector]) -> Value:
        lanes = (self._compare("!=", x, x) for vector in vectors for x in vector)
        anywhere = functools.reduce(self.builder.or_, lanes)
        mask = self.builder.bitcast(anywhere, ir.IntType(self.lanes))
        return self.builder.icmp_unsigned("!=", mask, mask.type(0))

    def where_nan(self, vector: Vector, substitute: Vector) -> Vector:
        pairs = zip(vector, substitute, strict=True)
        return [self.builder.select(self._compare("!=", x, x), y, x) for x, y in pairs]

    def settle(self, total: Vector) -> None:
        """Finish with a total before any later load, which LLVM would hoist until it spilled."""
        if kind := self.emitter.target.register_class:
            unchanged = ir.FunctionType(self.register, [self.register])
            for cell, value in zip(total, self.read(total), strict=True):
                value = self.builder.asm(unchanged, "", f"={kind},0,~{{memory}}", [value], True)
                self.builder.store(value, cell)

    def _update(self, formula: Formula, total: Vector, inputs: Vector) -> None:
        def emit(instruction: Instruction, arguments: list[Value]) -> Value:
            if instruction.operation == "constant":
                return self._constant(instruction.literal)
            if instruction.operation in ("fmax", "fmin"):
                safe = [not self.is_float or formula.never_nan(i) for i in instruction.arguments]
                return self._extreme(instruction.operation, arguments, safe)
            return self._operation(instruction.operation, *arguments)

        self.write(total, [*formula.render(self.read(total) + inputs, emit)])

    def _constant(self, literal: float) -> Value:
        return self.register([self.scalar(literal)] * self.lanes)

    def _extreme(self, operation: str, pair: list[Value], never_nan: list[bool]) -> Value:
        # Where NaN is put back afterwards, only the total need drop it, and that comes first.
        if not (any(never_nan) or self.scalar_ops.spreads_nan):
            name = f"llvm.{operation[1:]}num.{type_suffix(self.register)}"
            return self.emitter.call(name, self.register, *pair)
        # A comparison with NaN is false, which picks the number. On x86 this is one instruction.
        number, other = pair[::-1] if never_nan == [False, True] else pair
        wins = self._compare(">" if operation == "fmax" else "<", other, number)
        return self.builder.select(wins, other, number)

    def _compare(self, relation: str, x: Value, y: Value) -> Value:
        if self.is_float:
            compare = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        else:
            compare = self.builder.icmp_signed if self.is_signed else self.builder.icmp_unsigned
        return compare(relation, x, y)

    def _operation(self, operation: str, *arguments: Value) -> Value:
        builder = self.builder
        if operation == "where":
            return builder.select(*arguments)
        if operation in COMPARISONS:
            return self._compare(COMPARISONS[operation], *arguments)
        if operation in ("exp", "log", "log1p"):
            functions = Elementary(builder, self.register, self.scalar_ops.scalar)
            return getattr(functions, operation)(*arguments)
        if operation in LIBRARY_CALLS:
            return self._call_each_lane(operation, *arguments)
        if operation == "add" and self._hidden_one:
            x, y = arguments
            name = f"llvm.fma.{type_suffix(self.register)}"
            return self.emitter.call(name, self.register, x, self._hidden_one, y)
        if self.is_float and operation in _ON_FLOATS:
            # "contract" allows a fused multiply-add, and assumes nothing about infinities.
            return getattr(builder, _ON_FLOATS[operation])(*arguments, flags=["contract"])
        if operation == "right_shift":
            return (builder.ashr if self.is_signed else builder.lshr)(*arguments)
        if operation == "remainder":
            return self._remainder(*arguments)
        return getattr(builder, _ON_BITS[operation])(*arguments)

    def _remainder(self, x: Value, modulus: Value) -> Value:
        if not self.is_signed:
            return self.builder.urem(x, modulus)
        rest = self.builder.srem(x, modulus)
        is_negative = self._compare("<", rest, self._constant(0))
        return self.builder.select(is_negative, self.builder.add(rest, modulus), rest)

    def _call_each_lane(self, function: str, x: Value) -> Value:
        name = function + ("f" if self.scalar_ops.scalar.itemsize == 4 else "")
        result = self.register(ir.Undefined)
        for lane in map(I32, range(self.lanes)):
            value = self.emitter.call(name, self.scalar, self.builder.extract_element(x, lane))
            result = self.builder.insert_element(result, value, lane)
        return result
