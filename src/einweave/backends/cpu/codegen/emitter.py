"""Writes one LLVM function with Python's operators and `with` blocks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir

from einweave._support import machine_code
from einweave.backends.cpu.target import Target

Value: TypeAlias = Any  # an llvmlite value

I32, I64 = ir.IntType(32), ir.IntType(64)
# Every kernel takes the addresses of a, b, c, its table and scratch memory, and a range of tasks.
ARGUMENTS = 7


def _operator(method: str) -> Callable[["Int", "Int | int"], "Int"]:
    def apply(x: "Int", y: "Int | int") -> "Int":
        return Int(x.builder, getattr(x.builder, method)(x.value, value_of(y)))

    return apply


@dataclass(frozen=True, eq=False)
class Int:
    """A 64-bit integer that is known when the kernel runs."""

    builder: Any
    value: Value

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__ = _operator("sub")
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")

    def compare(self, relation: str, other: "Int | int") -> Value:
        return self.builder.icmp_signed(relation, self.value, value_of(other))

    def where(self, condition: Value, otherwise: "Int | int") -> "Int":
        return Int(self.builder, self.builder.select(condition, self.value, value_of(otherwise)))

    def over(self, divisor: "Int | int") -> "Int":
        """Divide a positive number, rounding up."""
        return (self - 1) // divisor + 1

    def at_most(self, other: "Int | int") -> "Int":
        return self.where(self.compare("<", other), other)


def value_of(number: Int | int) -> Value:
    return number.value if isinstance(number, Int) else I64(number)


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address that moves in units of `width` scalars."""

    builder: Any
    value: Value
    scalar: Any
    width: int = 1

    def __add__(self, offset: Int | int) -> "Pointer":
        scalars = value_of(offset * self.width)
        moved = self.builder.gep(self.value, [scalars], source_etype=self.scalar)
        return Pointer(self.builder, moved, self.scalar, self.width)

    def __getitem__(self, index: Int | int) -> Int:
        return Int(self.builder, (self + index).load(I64))

    def scalars(self) -> "Pointer":
        return Pointer(self.builder, self.value, self.scalar)

    def load(self, kind: Any) -> Value:
        return self.builder.load(self.value, align=1, typ=kind)

    def store(self, value: Value) -> Value:
        return self.builder.store(value, self.value, align=1)


@dataclass(frozen=True, eq=False)
class Counter:
    """An integer that the kernel changes."""

    builder: Any
    cell: Value

    def get(self) -> Int:
        return Int(self.builder, self.builder.load(self.cell))

    def set(self, number: Int | int) -> None:
        self.builder.store(value_of(number), self.cell)


class Emitter:
    """The function being written."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.module = ir.Module()
        signature = ir.FunctionType(ir.VoidType(), [I64] * ARGUMENTS)
        function = ir.Function(self.module, signature, machine_code.SYMBOL)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Int(self.builder, argument) for argument in function.args]

    def pointer(self, address: Int, scalar: Any, width: int = 1) -> Pointer:
        value = self.builder.inttoptr(address.value, ir.PointerType())
        return Pointer(self.builder, value, scalar, width)

    def call(self, name: str, returns: Any, *arguments: Value) -> Value:
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.builder.call(function, arguments)

    def prefetch(self, at: Pointer, level: int = 1) -> None:
        """Prefetch into this level of the cache. Any address may be given."""
        read, locality, data = I32(0), I32(4 - level), I32(1)
        self.call("llvm.prefetch.p0", ir.VoidType(), at.value, read, locality, data)

    def variable(self, initial: Value) -> Value:
        """Make a cell that LLVM will keep in a register."""
        block = self.builder.block
        self.builder.position_at_start(self.builder.function.entry_basic_block)
        cell = self.builder.alloca(initial.type)
        self.builder.position_at_end(block)
        self.builder.store(initial, cell)
        return cell

    def array(self, length: int, scalar: Any = I64, width: int = 1) -> Pointer:
        """Allocate on the stack. Call this before any loop."""
        cells = self.builder.alloca(ir.ArrayType(scalar, length * width))
        cells.align = self.target.vector_bytes
        return self.pointer(Int(self.builder, self.builder.ptrtoint(cells, I64)), scalar, width)

    def counter(self, initial: Int | int) -> Counter:
        return Counter(self.builder, self.variable(value_of(initial)))

    @contextmanager
    def loop(self, start: Int | int, stop: Int | int, step: Int | int = 1) -> Iterator[Int]:
        counter = self.counter(start)
        with self.repeat(lambda: counter.get().compare("<", stop)):
            yield (index := counter.get())
            counter.set(index + step)

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Loop for as long as the condition holds."""
        builder = self.builder
        test, body, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(condition(), body, done)
        builder.position_at_end(body)
        yield
        builder.branch(test)
        builder.position_at_end(done)

    def finish(self) -> str:
        """End the function, and give its assembly."""
        self.builder.ret_void()
        return str(self.module)
