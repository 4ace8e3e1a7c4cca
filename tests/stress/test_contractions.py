"""A quick share of `make stress`, and checks that its guards would notice a stray write."""

import numpy as np
import pytest

from tests.stress.allocator import GuardedAllocator
from tests.stress.contractions import check_contraction
from tests.stress.layouts import Guarded, draw_layout


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_random_contractions_match_the_definition(first, device):
    covered = [
        word for seed in range(first, first + 25) for word in check_contraction(seed, device)
    ]
    assert covered.count("calls") > 50


def test_a_write_beside_an_array_is_noticed(device):
    library = np if device == "cpu" else pytest.importorskip("cupy")
    layout = draw_layout(np.random.default_rng(0), (5,), "f4", False, False)._replace(strides=(4,))
    guarded = Guarded(layout, library)
    guarded.array.fill(1)
    assert guarded.read().tolist() == 5 * [1]
    guarded.check("out")
    library.lib.stride_tricks.as_strided(guarded.array, (6,), (4,)).fill(1)
    with pytest.raises(AssertionError, match="4 stray bytes"):
        guarded.check("out")


@pytest.mark.gpu
@pytest.mark.parametrize(("offset_bytes", "side"), [(-1, "before"), (100, "after")])
def test_a_write_beside_an_allocation_is_noticed(offset_bytes, side):
    allocator = GuardedAllocator(pytest.importorskip("cupy"))
    memory = allocator.allocate(100)
    memory.memset_async(0, 100)
    allocator.check()
    (memory + offset_bytes).memset_async(0, 1)
    del memory
    with pytest.raises(AssertionError, match=f"{side} an allocation of 100 bytes"):
        allocator.check()
