"""Decides which runs are checked for overflow and underflow, and how thoroughly."""

from collections.abc import Sequence

from einweave._support.float_flags import OUT_OF_RANGE
from einweave.backends.device import CPU
from einweave.planner.executable import Executable
from einweave.runtime.progress import MAX_SHORT_SECONDS
from einweave.runtime.scaling.check import RangeCheck
from einweave.semiring import Array

# What a check may add to a run, and to the planning of each operand before the first.
CHECKING_SHARE, FIRST_SECONDS_PER_OPERAND = 0.02, 5e-5
# Reading the operands takes this long for each, and for each element on the host or on a GPU.
SECONDS_PER_OPERAND, HOST_SECONDS_PER_ELEMENT, GPU_SECONDS_PER_ELEMENT = 2e-5, 3e-9, 3e-11
MANY_OPERANDS = 16  # Planning for these takes milliseconds, so their first call is never short.


class RangeGuard:
    """Chooses the check for each run of one plan.

    A short run on a GPU's arrays has none, since that would wait for it. A plan that has once left
    the range is checked thoroughly from then on, however short.
    """

    def __init__(self) -> None:
        self.has_failed = False
        self._tried: set[bool] = set()  # forwards, and backwards
        self._checks: dict[tuple[object, ...], RangeCheck] = {}

    def doubts(
        self,
        executable: Executable,
        flags: int,
        factors: Sequence[Array],
        results: Sequence[Array],
        *,
        is_backward: bool = False,
        has_exponent: bool = False,
    ) -> bool:
        """Whether the results may be wrong. See `RangeCheck`."""
        tree, arithmetic = executable.sliced.tree, executable.signature.encoding.arithmetic
        # A lone step has no intermediate, and so no order to blame.
        if not (flags and (len(tree.steps) > 1 or has_exponent) and arithmetic.is_scalable):
            return False
        is_first = is_backward not in self._tried
        self._tried.add(is_backward)
        must_check = self.has_failed or has_exponent
        is_due = must_check or (is_first and len(factors) >= MANY_OPERANDS)
        on_host = executable.signature.source_device == CPU
        may_wait = on_host or executable.seconds > MAX_SHORT_SECONDS
        if not (flags & OUT_OF_RANGE or is_due or may_wait):
            return False
        executable.device.refuse_capture("this call is checked for overflow, as first calls may be")
        settings = arithmetic.dtype, executable.scanned_piece, arithmetic.is_ordinary
        check = self._checks.get(key := (*settings, is_backward, has_exponent))
        if check is None or check.tree is not tree:
            check = self._checks[key] = RangeCheck(tree, *settings, is_backward, has_exponent)
        must_read = must_check or (is_first and executable.device == CPU)
        is_thorough = must_read or _affords_reading(executable, is_first)
        is_doubtful = check.doubts(flags, factors, results, is_thorough)
        self.has_failed |= is_doubtful
        return is_doubtful


def _affords_reading(executable: Executable, is_first: bool) -> bool:
    operands, on_host = len(executable.spec.operands), executable.signature.source_device == CPU
    per_element = HOST_SECONDS_PER_ELEMENT if on_host else GPU_SECONDS_PER_ELEMENT
    seconds = operands * SECONDS_PER_OPERAND + executable.operand_elements * per_element
    allowed = CHECKING_SHARE * executable.seconds + is_first * operands * FIRST_SECONDS_PER_OPERAND
    return seconds <= allowed
