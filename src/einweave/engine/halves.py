"""Gives a lone product of 16-bit floats to cuBLAS as it is, with no 32-bit copies."""

from dataclasses import replace

from einweave.engine.binding import Arrays, Binding, bind, ports_for
from einweave.engine.contraction import Contraction
from einweave.engine.device import CPU
from einweave.schedule.matrix import MatrixProduct
from einweave.search import SlicedTree
from einweave.semiring import Arithmetic, Coding


def unwidened(
    contraction: Contraction, sliced: SlicedTree, arrays: Arrays, limit_bytes: float
) -> Binding | None:
    """One in which cuBLAS does all the arithmetic in one call, so that only the result rounds."""
    dtype, network = contraction.dtypes.result, contraction.network
    narrow = Arithmetic(arrays.coding.arithmetic.operations, dtype)
    if (
        not (narrow.is_half and narrow.is_ordinary)
        or contraction.device == CPU
        or arrays.walk
        or len(sliced.tree.steps) != 1
        or [form.dtype for form in arrays.operands] != [dtype, dtype]
    ):
        return None
    arrays = arrays._replace(coding=Coding(narrow, dtype))
    ports = ports_for(contraction, arrays)
    binding = bind(contraction, replace(sliced, blocks={}), arrays, ports, limit_bytes)
    launches = (x for stage in binding.program.schedule.stages for x in stage.launches)
    products = [launch.kernel.kernel for launch in launches if not launch.is_unary]
    terms = network.elements(network.sizes.keys() - set(network.output))
    is_whole = [isinstance(x, MatrixProduct) and x.term.extent for x in products] == [terms]
    return binding if is_whole and binding.needs.least_bytes <= limit_bytes else None
