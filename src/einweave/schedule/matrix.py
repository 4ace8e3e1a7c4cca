"""Recognises steps that are batched matrix products as they lie, which BLAS can run."""

from typing import NamedTuple

from einweave.schedule.program import Swap
from einweave.schedule.step import Axis, Geometry

LARGEST_BLAS_INTEGER = 2**31 - 1


class MatrixProduct(NamedTuple):
    """c[row, column] = sum of a[row, term] * b[term, column], with each row of c contiguous."""

    row: Axis
    column: Axis
    term: Axis
    batch: tuple[Axis, ...]


def as_matrix_product(geometry: Geometry, least_side: int) -> MatrixProduct | Swap | None:
    """The product, if the strides suit BLAS and it has at least so many rows and columns."""
    if product := _recognise(geometry, least_side):
        return product
    return Swap() if _recognise(geometry.swapped(), least_side) else None


def _recognise(geometry: Geometry, least_side: int) -> MatrixProduct | None:
    rows = [axis for axis in geometry.kept if axis.a and not axis.b]
    if not rows or len(geometry.summed) != 1 or geometry.kept[0].a or geometry.kept[0].c != 1:
        return None
    row, column, term = max(rows), geometry.kept[0], geometry.summed[0]
    if not (
        min(row.extent, column.extent) >= least_side
        and _is_matrix((row.extent, row.a), (term.extent, term.a))
        and _is_matrix((term.extent, term.b), (column.extent, column.b))
        and _is_matrix((row.extent, row.c), (column.extent, column.c))
    ):
        return None
    return MatrixProduct(row, column, term, tuple(x for x in geometry.kept[1:] if x is not row))


def _is_matrix(*sides: tuple[int, int]) -> bool:
    (length, unit), (count, leading) = sorted(sides, key=lambda side: side[1])
    return unit == 1 and leading >= length and max(leading, count) <= LARGEST_BLAS_INTEGER
