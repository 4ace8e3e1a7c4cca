import functools
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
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


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals to a thread")
def test_ctrl_c_waits_for_the_calls_that_are_running(monkeypatch):
    monkeypatch.setenv("EINWEAVE_THREADS", "2")
    both, finished = threading.Barrier(2, timeout=30), []

    def call(_):
        both.wait()
        if threading.current_thread() is not threading.main_thread():
            for _ in range(2):
                time.sleep(0.1)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.1)
            finished.append(True)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            host.parallel_map(call, range(2))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert finished


def test_an_error_on_another_thread_is_raised(monkeypatch):
    monkeypatch.setenv("EINWEAVE_THREADS", "2")
    both = threading.Barrier(2, timeout=30)

    def call(_):
        both.wait()
        return 1 / (threading.current_thread() is threading.main_thread())

    with pytest.raises(ZeroDivisionError):
        host.parallel_map(call, range(2))


def test_a_thread_that_outlives_the_main_one_gets_its_work_done():
    script = (
        "import threading; from einweave.host import parallel_map;"
        "late = lambda: threading.main_thread().join() or print(parallel_map(abs, [-1, -2]));"
        "threading.Thread(target=late).start()"
    )
    settings = os.environ | {"EINWEAVE_THREADS": "2"}
    output = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    assert output == "[1, 2]\n"


def test_a_thread_that_has_yet_to_start_holds_nothing_of_the_work(monkeypatch):
    monkeypatch.setenv("EINWEAVE_THREADS", "2")
    release = threading.Event()
    host._pool(1, os.getpid()).submit(release.wait)
    try:
        function = functools.partial(pow, 2)
        alive = weakref.ref(function)
        assert host.parallel_map(function, [3, 4]) == [8, 16]
        del function
        assert alive() is None
    finally:
        release.set()
