"""The CPU's rates for the model of run time. Nothing is timed, so that plans repeat."""

import math
from dataclasses import dataclass, replace

from einweave._support import host
from einweave.backends.cpu.target import target
from einweave.search import Rates
from einweave.semiring import Arithmetic
from einweave.semiring.decompositions import is_log_sum_exp, shifting

VECTOR_INSTRUCTIONS_PER_SECOND, BYTES_PER_SECOND = 2.7e9, 2.2e10
TYPICAL_GAIN = 4 / 3  # The search's rate is that of lanes that must be permuted, and most need not.
# A step with this many multiply-adds for each element moved goes to BLAS, which is so much quicker.
BLAS_INTENSITY, BLAS_GAIN = 32, 1.8
# Its threads spin between calls, so each needs little work. They scale as this power.
SECONDS_PER_BLAS_THREAD, BLAS_SCALING = 5e-5, 0.72
# The same for our own threads. They share the bus, so traffic scales less well.
SECONDS_PER_THREAD, ARITHMETIC_SCALING, TRAFFIC_SCALING = 2e-5, 0.9, 0.6
SECONDS_PER_STEP = 5e-6
INTERPRETED = Rates(3e7, 3e7, 5e-5)


@dataclass(frozen=True)
class ThreadedRates(Rates):
    """One core's rates, and how many cores may share a step that is long enough to wake them."""

    threads: int
    blas_threads: int  # none if BLAS cannot do this arithmetic

    def seconds(self, multiply_adds: int, elements_moved: int) -> float:
        arithmetic = super().seconds(multiply_adds, 0) - self.seconds_per_step
        if self.blas_threads and multiply_adds >= BLAS_INTENSITY * elements_moved:
            arithmetic /= BLAS_GAIN
            busy = min(self.blas_threads, max(1.0, arithmetic / SECONDS_PER_BLAS_THREAD))
            return arithmetic / math.pow(busy, BLAS_SCALING) + self.seconds_per_step
        traffic = super().seconds(0, elements_moved) - self.seconds_per_step
        threads = int(min(self.threads, max(1.0, (arithmetic + traffic) / SECONDS_PER_THREAD)))
        overhead = self.seconds_per_step + SECONDS_PER_THREAD * (threads > 1)
        arithmetic /= math.pow(threads, ARITHMETIC_SCALING)
        return arithmetic + traffic / math.pow(threads, TRAFFIC_SCALING) + overhead


def search_rates(arithmetic: Arithmetic) -> Rates:
    """Give one core's rates in the streaming kernel, which runs most steps of a network.

    The tree, and with it the result's bits, then does not depend on the thread count.
    """
    if not arithmetic.is_native:
        return INTERPRETED
    scalar_ops = arithmetic.scalar_ops
    lanes = target().vector_bytes // scalar_ops.scalar.itemsize
    terms_per_second = lanes * VECTOR_INSTRUCTIONS_PER_SECOND / max(1, scalar_ops.multiply_add.cost)
    if is_log_sum_exp(arithmetic):  # It is shifted, which costs about a term for each element.
        product = search_rates(shifting(arithmetic.dtype).product)
        return replace(product, elements_per_second=terms_per_second)
    return Rates(terms_per_second, BYTES_PER_SECOND / scalar_ops.element_bytes, SECONDS_PER_STEP)


def predicted_rates(arithmetic: Arithmetic) -> ThreadedRates:
    core = search_rates(arithmetic)
    blas_threads = host.blas_thread_count() if arithmetic.suits_blas else 0
    threads = host.thread_count() if arithmetic.is_native else 1
    speeds = TYPICAL_GAIN * core.multiply_adds_per_second, core.elements_per_second
    return ThreadedRates(*speeds, core.seconds_per_step, threads, blas_threads)
