"""Renders a semiring as the few lines of CUDA that go in front of a kernel's source file."""

import re
from collections.abc import Mapping
from importlib import resources

import numpy as np

from einweave.semiring import ScalarOps
from einweave.semiring.arithmetic import element_alignment
from einweave.semiring.formula import COMPARISONS, LIBRARY_CALLS, Formula, Instruction

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "left_shift": "<<"}
_OPERATORS = _WRAPPING | {
    "divide": "/",
    "right_shift": ">>",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "logical_and": "&&",
    "logical_or": "||",
    "logical_xor": "!=",
    **COMPARISONS,
}
# What tells a kernel that it may take two tropical terms at once.
_PAIRED = {
    ("int16", "fmax(total, add(a, b))"): "MULTIPLY_ADD_PAIRS __viaddmax_s16x2",
    ("int16", "fmin(total, add(a, b))"): "MULTIPLY_ADD_PAIRS __viaddmin_s16x2",
    ("int32", "fmax(total, add(a, b))"): "BEST_OF_THREE __vimax3_s32",
    ("int32", "fmin(total, add(a, b))"): "BEST_OF_THREE __vimin3_s32",
    ("float32", "fmax(total, add(a, b))"): "SUM_IS_MAXIMUM true",
    ("float32", "fmin(total, add(a, b))"): "SUM_IS_MAXIMUM false",
}


def read_source(file: str) -> str:
    """Read one of the files in kernels/, with the headers that it includes written out."""
    text = (resources.files("einweave.backends.cuda") / "kernels" / file).read_text("utf-8")
    return re.sub(r'#include "(.+)"', lambda match: read_source(match[1]), text)


def kernel_source(
    name: str, scalar_ops: ScalarOps, offset_bytes: int, shape: Mapping[str, int]
) -> str:
    size, kind = scalar_ops.scalar.itemsize, scalar_ops.scalar.kind
    if kind == "f":
        scalar = "float" if size == 4 else "double"
    else:
        scalar = f"{'signed' if kind == 'i' else 'unsigned'} {_INTEGERS[size]}"
    zero = ", ".join(_constant(scalar_ops, part) for part in scalar_ops.zero)
    return "\n".join(
        [
            f"using Scalar = {scalar};",
            f"using Word = unsigned {_INTEGERS[max(size, 4)]};",
            f"using Offset = {_INTEGERS[offset_bytes]};",
            *(f"constexpr int {constant} = {int(value)};" for constant, value in shape.items()),
            f"struct alignas({element_alignment(scalar_ops.element_bytes)}) Element"
            f" {{ Scalar part[{scalar_ops.width}]; }};",
            f"__device__ inline Element zero() {{ return {{{{{zero}}}}}; }}",
            f"constexpr bool SPREADS_NAN = {int(scalar_ops.spreads_nan)};",
            f"constexpr bool IS_UNARY = {int(scalar_ops.multiply_add == scalar_ops.add)};",
            "template <bool KEEPS_NAN> __device__ Scalar extreme(bool is_max, Scalar x, Scalar y);",
            "template <bool KEEPS_NAN = false>",
            "__device__ inline Element multiply_add(Element total, Element a, Element b) {",
            *_statements(scalar_ops, scalar_ops.multiply_add),
            "}",
            "template <bool KEEPS_NAN = false>",
            "__device__ inline Element add(Element total, Element a) {",
            *_statements(scalar_ops, scalar_ops.add),
            "}",
            *_paired(scalar_ops),
            read_source("common.cuh"),
            read_source(f"{name}.cu"),
        ]
    )


def _paired(scalar_ops: ScalarOps) -> list[str]:
    inputs, formula = ["total", "a", "b"], scalar_ops.multiply_add
    if scalar_ops.width != 1 or formula.is_costly:
        return []
    (text,) = formula.render(inputs, lambda x, arguments: f"{x.operation}({', '.join(arguments)})")
    macro = _PAIRED.get((scalar_ops.scalar.name, text))
    return [f"#define {macro}"] if macro else []


def _statements(scalar_ops: ScalarOps, formula: Formula) -> list[str]:
    lines: list[str] = []

    def emit(instruction: Instruction, arguments: list[str]) -> str:
        name, kind = f"v{len(lines)}", "bool" if instruction.is_condition else "Scalar"
        lines.append(f"  const {kind} {name} = {_expression(scalar_ops, instruction, arguments)};")
        return name

    inputs = [f"{x}.part[{i}]" for x in ("total", "a", "b") for i in range(scalar_ops.width)]
    outputs = ", ".join(formula.render(inputs, emit))
    return [*lines, f"  return {{{{{outputs}}}}};"]


def _expression(scalar_ops: ScalarOps, instruction: Instruction, arguments: list[str]) -> str:
    operation, is_float = instruction.operation, scalar_ops.scalar.kind == "f"
    if operation == "constant":
        return _constant(scalar_ops, instruction.literal)
    if operation == "where":
        return "{} ? {} : {}".format(*arguments)
    if operation in LIBRARY_CALLS:
        return f"{operation}({', '.join(arguments)})"
    x, y = arguments
    if operation in ("fmax", "fmin"):
        return f"extreme<KEEPS_NAN>({int(operation == 'fmax')}, {x}, {y})"
    if operation == "remainder":
        return f"{x} % {y} + ({x} % {y} < 0 ? {y} : 0)"
    if operation in _WRAPPING and not is_float:  # Signed overflow is undefined in C++.
        x, y = f"Word({x})", f"Word({y})"
    return f"{x} {_OPERATORS[operation]} {y}"


def _constant(scalar_ops: ScalarOps, literal: float) -> str:
    """Spell a number by its bits, which is exact and covers the infinities."""
    size = scalar_ops.scalar.itemsize
    bits = int(np.array(literal, scalar_ops.scalar).view(f"u{size}"))
    if scalar_ops.scalar.kind != "f":
        return f"Scalar({bits:#x}ull)"
    return f"__uint_as_float({bits:#x}u)" if size == 4 else f"__longlong_as_double({bits:#x}ull)"
