import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from einweave import host
from einweave.units import format_bytes, format_seconds, parse_bytes


def test_the_disk_cache_compiles_once_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("EINWEAVE_CACHE", str(tmp_path))
    assert host.cached_on_disk("source", lambda: b"first") == b"first"
    assert host.cached_on_disk("source", lambda: b"second") == b"first"
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert host.cached_on_disk("source", lambda: b"third") == b"third"


def test_a_cache_that_cannot_be_written_is_done_without_after_one_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("EINWEAVE_CACHE", str(tmp_path / "file"))
    with pytest.warns(RuntimeWarning, match="file cannot be written") as caught:
        for source in ("one", "two"):
            assert host.cached_on_disk(source, lambda: b"code") == b"code"
    assert len(caught) == 1


def test_a_user_with_no_home_does_without_a_cache(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(Path, "home", Mock(side_effect=RuntimeError))
    with pytest.warns(RuntimeWarning, match="no home folder.*set EINWEAVE_CACHE"):
        assert host.cached_on_disk("source", lambda: b"code") == b"code"


def test_a_bad_thread_count_is_refused(monkeypatch):
    monkeypatch.setenv("EINWEAVE_THREADS", "0")
    with pytest.raises(ValueError, match="EINWEAVE_THREADS is '0'"):
        host.thread_count()


@pytest.mark.parametrize(
    ("amount", "count"),
    [
        ("512 MiB", 2**29),
        ("2GB", 2 * 10**9),
        ("1.5kib", 1536),
        ("80%", 800),
        ("77", 77),
        (1e3, 1000),
    ],
)
def test_amounts_of_memory_are_read_as_people_write_them(amount, count):
    assert parse_bytes(amount, lambda: 1000) == count


def test_amounts_are_printed_in_their_natural_unit():
    assert [*map(format_bytes, (1023, 48 << 20))] == ["1023 B", "48 MiB"]
    assert [*map(format_seconds, (2.5e-6, 0.25, 7200))] == ["2.5 us", "250 ms", "2 h"]


def test_processes_that_fill_one_cache_at_once_all_get_whole_code(tmp_path):
    script = (
        "import numpy as np, einweave as ew; x = np.arange(4096.0).reshape(64, 64);"
        "assert (ew.einsum('ij,jk', x, x, semiring='min-plus') == x[:, :1] + x[0]).all()"
    )
    settings = os.environ | {"EINWEAVE_CACHE": str(tmp_path)}
    # As on a home folder that machines with different CPUs share.
    kinds = ["", "", "portable"]
    for _ in ("empty", "filled"):
        children = [
            subprocess.Popen([sys.executable, "-c", script], env=settings | {"EINWEAVE_VECTORS": x})
            for x in kinds
        ]
        assert [child.wait() for child in children] == [0] * len(kinds)
