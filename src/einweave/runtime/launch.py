"""The cached launch: a repeat of a short, unsliced run that copies nothing, with little Python."""

from collections.abc import Sequence

from einweave._support.float_flags import UNSEEN
from einweave.backends.arrays import Descriptor, library
from einweave.backends.cuda import capture
from einweave.backends.cuda.program import GpuProgram, queue_of
from einweave.backends.device import CPU, SURELY_FREE_BYTES
from einweave.planner.executable import Executable
from einweave.runtime.progress import MAX_SHORT_SECONDS
from einweave.runtime.results import ALIGNED_BYTES, restore_nan
from einweave.runtime.scaling.guard import RangeGuard
from einweave.schedule.step import RESULT_SLOT
from einweave.semiring import Array


class CachedLaunch:
    def __init__(self, executable: Executable, order: str, guard: RangeGuard) -> None:
        self._executable, self._program, self._guard = executable, executable.program, guard
        self.device, self.order = executable.device, order
        self.shape, self.dtype = executable.spec.result_shape, executable.spec.dtypes.result
        strides = Descriptor.dense(self.shape, self.dtype, order).strides
        self.element_strides = tuple([stride // self.dtype.itemsize for stride in strides])
        self._stages = tuple(range(len(self._program.schedule.stages)))
        on_gpu = self._program if isinstance(self._program, GpuProgram) else None
        self._loaded = on_gpu.loaded if on_gpu else {}
        self.allocation_bytes = sum(on_gpu.parts) if on_gpu else 0
        self._arena_start = on_gpu.workspace_bytes if on_gpu else 0

    @staticmethod
    def of(executable: Executable, order: str, guard: RangeGuard) -> "CachedLaunch | None":
        """Make one, if the executable needs nothing but its launches."""
        spec, on_cpu = executable.spec, executable.device == CPU
        # A GPU's allocator refuses what it lacks. The host would promise it, and fail later.
        size_bytes = executable.workspace.peak_bytes + spec.result_bytes
        if (
            any(stage.move for stage in executable.program.schedule.stages)
            or executable.sliced.blocks
            or executable.sliced.constants
            or spec.has_zeros
            or executable.signature.encoding.temporaries  # It may look at the values.
            or (guard.has_failed and not on_cpu)  # A launch on addresses is never checked.
            or executable.seconds > MAX_SHORT_SECONDS
            or (on_cpu and (size_bytes > SURELY_FREE_BYTES or spec.result_bytes >= ALIGNED_BYTES))
        ):
            return None
        return CachedLaunch(executable, order, guard)

    def run(self, operands: Sequence[Array]) -> Array | None:
        """Give the result, or None if it may have left the range of floats."""
        with self._program.start(None) as run:
            result = library(self.device).empty(self.shape, self.dtype, self.order)
            for slot, array in enumerate((result, *operands), RESULT_SLOT):
                run.point(slot, array)
            flags = run.launch(self._stages)
        if flags:
            if self._guard.doubts(self._executable, flags, operands, [result]):
                return None
            restore_nan(self._executable, flags, operands, result)
        return result if result.ndim or self.device != CPU else result[()]

    def run_on_addresses(
        self, stream: int, allocation: int, result: int, operands: Sequence[int]
    ) -> int | None:
        """Launch on the current GPU. Give None unless the program has run on this stream of it."""
        if capture.is_capturing(stream) or not (loaded := self._loaded.get(queue_of(stream))):
            return None
        loaded.launch(self._stages, [allocation + self._arena_start, 0, result, *operands])
        return UNSEEN
