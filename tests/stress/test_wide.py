"""A quick share of `make stress`."""

import pytest

from tests.stress.wide import WAYS, check_wide, way_of

COVERED = {
    "bits": {"rounds of bits"},
    "reducing": {"rounds of reducing", "split components"},
    "linear": {"rounds of linear"},
    "narrowing": {"rounds of narrowing", "contracted leaves"},
    "pruning": {"pruned", "failed passes", "dominated", "equivalent"},
    "mixed pruning": {"pruned", "dominated", "equivalent"},
    "mixed star": {"stars"},
}


@pytest.mark.parametrize("way", dict.fromkeys(WAYS))
def test_each_way_agrees_with_plain_contraction_or_brute_force(way, device):
    seeds = [seed for seed in range(6 * len(WAYS)) if way_of(seed) == way]
    assert {word for seed in seeds for word in check_wide(seed, device)} >= COVERED[way]
