"""What typical cores achieve. Nothing is timed, so that plans repeat."""

import math
from dataclasses import astuple, dataclass

from einweave.cpu.target import target
from einweave.search import Rates
from einweave.semiring import Arithmetic

VECTOR_INSTRUCTIONS_PER_SECOND, BYTES_PER_SECOND = 2.7e9, 1.8e10
BLAS_GAIN = 1.5  # Between the streaming kernel's rate and BLAS's, and within twofold of both.
SECONDS_PER_STEP, SECONDS_PER_WAKING = 5e-6, 1e-4
INTERPRETED = Rates(3e7, 3e7, 5e-5)


@dataclass(frozen=True)
class ThreadedRates(Rates):
    """One core's rates, and how many cores may share a step that is long enough to wake them."""

    threads: int

    def seconds(self, multiply_adds: int, elements_moved: int) -> float:
        arithmetic = super().seconds(multiply_adds, 0) - self.seconds_per_step
        traffic = super().seconds(0, elements_moved) - self.seconds_per_step
        worth_waking = math.sqrt((arithmetic + traffic) / SECONDS_PER_WAKING)
        threads = min(self.threads, max(1.0, worth_waking))
        overhead = self.seconds_per_step + (threads - 1) * SECONDS_PER_WAKING
        return arithmetic / threads + traffic / math.cbrt(threads) + overhead  # They share the bus.


def search_rates(arithmetic: Arithmetic) -> Rates:
    """One core's in the streaming kernel, which runs most steps of a network.

    The tree, and with it the result's bits, then does not depend on the thread count.
    """
    if not arithmetic.is_native:
        return INTERPRETED
    machine = arithmetic.machine
    lanes = target().vector_bytes // machine.scalar.itemsize
    return Rates(
        lanes * VECTOR_INSTRUCTIONS_PER_SECOND / max(1, machine.multiply_add.cost),
        BYTES_PER_SECOND / machine.element_bytes,
        SECONDS_PER_STEP,
    )


def predicted_rates(arithmetic: Arithmetic, threads: int) -> Rates:
    multiply_adds, elements, step = astuple(search_rates(arithmetic))
    gain = BLAS_GAIN if arithmetic.suits_blas else 1
    return ThreadedRates(
        gain * multiply_adds, elements, step, threads if arithmetic.is_native else 1
    )
