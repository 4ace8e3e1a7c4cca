import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from einweave._support import disk_cache


def test_the_disk_cache_compiles_once_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("EINWEAVE_CACHE", str(tmp_path))
    assert disk_cache.cached_on_disk("source", lambda: b"first") == b"first"
    assert disk_cache.cached_on_disk("source", lambda: b"second") == b"first"
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert disk_cache.cached_on_disk("source", lambda: b"third") == b"third"


def test_a_cache_that_cannot_be_written_is_done_without_after_one_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("EINWEAVE_CACHE", str(tmp_path / "file"))
    with pytest.warns(RuntimeWarning, match="file cannot be written") as caught:
        for source in ("one", "two"):
            assert disk_cache.cached_on_disk(source, lambda: b"code") == b"code"
    assert len(caught) == 1


def test_a_user_with_no_home_does_without_a_cache(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(Path, "home", Mock(side_effect=RuntimeError))
    with pytest.warns(RuntimeWarning, match="no home folder.*set EINWEAVE_CACHE"):
        assert disk_cache.cached_on_disk("source", lambda: b"code") == b"code"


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


def test_only_the_entries_that_were_read_last_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("EINWEAVE_CACHE", str(tmp_path))
    monkeypatch.setattr(disk_cache, "MAX_ENTRIES", 3)
    monkeypatch.setattr(disk_cache, "TRIMMING_PREFIX", "")
    folder, names = tmp_path / "kernels", [digit * 64 for digit in "c1a2"]
    folder.mkdir()
    for read_at, name in enumerate(["notes.txt", *names]):
        (folder / name).touch()
        os.utime(folder / name, (read_at, 0))
    disk_cache.cached_on_disk("source", lambda: b"first")
    assert {x.name for x in folder.iterdir()} & {"notes.txt", *names} == {"notes.txt", *names[2:]}
    assert disk_cache.cached_on_disk("source", lambda: b"second") == b"first"


def test_what_came_with_the_wheel_is_not_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("EINWEAVE_CACHE", str(tmp_path / "wheel"))
    disk_cache.cached_on_disk("source", lambda: b"code")
    monkeypatch.setattr(disk_cache, "_IN_WHEEL", tmp_path / "wheel" / "kernels")
    monkeypatch.setenv("EINWEAVE_CACHE", str(tmp_path / "user"))
    assert disk_cache.cached_on_disk("source", lambda: b"again") == b"code"
    assert disk_cache.cached_on_disk("other source", lambda: b"other") == b"other"
