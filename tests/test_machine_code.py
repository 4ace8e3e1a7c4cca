import subprocess
import sys

import pytest

# It leaves the address space with holes of one page, each 3 GiB from the next.
FRAGMENTED = """
import mmap, numpy as np, einweave as ew
x = np.random.default_rng(0).random((40, 40))
ew.einsum("ij,jk", x, x, semiring="max-plus")
reserve = lambda size: mmap.mmap(-1, size, mmap.MAP_PRIVATE, 0)
filling = [reserve(4096) for _ in range(20_000)]
walls, holes = zip(*((reserve((3 << 30) + 4096), reserve(4096)) for _ in range(64)))
del holes
result = ew.einsum("ij,jk", x, x, semiring="log-sum-exp")
np.testing.assert_allclose(result, np.log(np.exp(x) @ np.exp(x)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux maps memory")
def test_kernels_load_into_a_fragmented_address_space():
    subprocess.run([sys.executable, "-c", FRAGMENTED], check=True)
