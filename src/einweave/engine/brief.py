"""All that is left of running a binding, for a short run in one piece that copies nothing."""

from collections.abc import Callable, Sequence
from typing import Any

from einweave.engine.arrays import Form, library
from einweave.engine.binding import Binding
from einweave.engine.contraction import Contraction
from einweave.engine.device import CPU, SURELY_FREE_BYTES
from einweave.engine.execution import WATCHED_SECONDS
from einweave.gpu.program import GpuProgram, queue_of
from einweave.gpu.resident import Resident
from einweave.schedule.step import RESULT_SLOT
from einweave.semiring import Array


class BriefRun:
    def __init__(self, contraction: Contraction, binding: Binding, order: str) -> None:
        self._program, self.home, self.order = binding.program, binding.arrays.home, order
        self.result = Form.dense(contraction.result_shape, contraction.dtypes.result, order)
        self.steps = [stride // self.result.dtype.itemsize for stride in self.result.strides]
        self._stages = tuple(range(len(binding.program.schedule.stages)))
        on_gpu = binding.program if isinstance(binding.program, GpuProgram) else None
        self._residents = on_gpu.residents if on_gpu else {}
        self._block_bytes = sum(on_gpu.parts) if on_gpu else 0
        self._arena_start = on_gpu.workspace_bytes if on_gpu else 0

    @staticmethod
    def of(contraction: Contraction, binding: Binding, order: str) -> "BriefRun | None":
        # A GPU's allocator refuses what it lacks. The host would promise it, and fail later.
        size_bytes = binding.needs.peak_bytes + contraction.result_bytes
        if (
            any(stage.move for stage in binding.program.schedule.stages)
            or binding.sliced.blocks
            or binding.sliced.constants
            or contraction.has_zeros
            or binding.arrays.coding.temporaries  # It may look at the values.
            or binding.seconds > WATCHED_SECONDS
            or (binding.device == CPU and size_bytes > SURELY_FREE_BYTES)
        ):
            return None
        return BriefRun(contraction, binding, order)

    def run(self, operands: Sequence[Array]) -> Array:
        with self._program.start(None) as run:
            result = library(self.home).empty(self.result.shape, self.result.dtype, self.order)
            for slot, array in enumerate((result, *operands), RESULT_SLOT):
                run.point(slot, array)
            run.launch(self._stages)
        return result if result.ndim or self.home != CPU else result[()]

    def resident(self, stream: int) -> Resident | None:
        """It is there once the program has run on this stream of the current GPU."""
        return self._residents.get(queue_of(stream))

    def replay(
        self, resident: Resident, addresses: list[int], allocate: Callable[[int], tuple[Any, int]]
    ) -> None:
        """On bare addresses, the result's first. `allocate` gives an owner and an address."""
        _owner, start = allocate(self._block_bytes) if self._block_bytes else (None, 0)
        resident.launch(self._stages, [start + self._arena_start, 0, *addresses])
