import numpy as np
import pytest

from einweave.backends.cuda import config
from einweave.backends.cuda.runtime import NOMINAL
from einweave.semiring import as_semiring, choose_encoding

# A multiprocessor's float32 and float64 cores, by compute capability, as NVIDIA lists them.
CORES = {
    **{75: (64, 2), 80: (64, 32), 90: (128, 64), 100: (128, 64)},
    **dict.fromkeys([86, 87, 89, 103, 110, 120, 121], (128, 2)),
}


@pytest.mark.parametrize("capability", CORES)
def test_each_core_does_one_multiply_add_in_a_cycle(capability):
    gpu = NOMINAL._replace(capability=capability, multiprocessors=1, cycles_per_second=1)
    for dtype, cores in zip("fd", CORES[capability], strict=True):
        arithmetic = choose_encoding(as_semiring("sum-product"), np.dtype(dtype)).arithmetic
        assert (
            config.plain_rates(arithmetic, gpu).multiply_adds_per_second == config.ACHIEVED * cores
        )
