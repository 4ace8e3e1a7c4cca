from typing import NamedTuple

import numpy as np
import pytest

from einweave._support.compiled import float_from_bits, kernel, leading_zeros, trailing_zeros


class Record(NamedTuple):
    table: np.ndarray
    flags: np.ndarray
    scale: float


def describe(record, number, out):
    out[0] = record.scale * record.table[2, 1] + record.flags[1]
    out[1] = trailing_zeros(number)
    out[3] = leading_zeros(number) + leading_zeros(5)
    out[2] = float_from_bits(number)


def check_a_fresh_kernel():
    record = Record(np.arange(6, dtype=np.uint32).reshape(3, 2), np.array([False, True]), 0.5)
    compiled, interpreted = np.zeros((2, 4))
    kernel(describe)(record, -1 << 62, compiled)
    describe(record, -1 << 62, interpreted)
    assert list(compiled) == list(interpreted) == [3.5, 62, -2.0, 61]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EINWEAVE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_damaged_cache_is_mended(cache):
    check_a_fresh_kernel()
    for file in (files := [*(cache / "kernels").iterdir()]):
        file.write_bytes(file.read_bytes()[:100])
    check_a_fresh_kernel()
    assert min(file.stat().st_size for file in files) > 100


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.write_text("a file, where a folder should be")
    with pytest.warns(RuntimeWarning, match="set EINWEAVE_CACHE"):
        check_a_fresh_kernel()
