import functools
import os
import signal
import subprocess
import sys
import threading
import time
import weakref

import pytest

from einweave import host, threads


def test_a_bad_thread_count_is_refused(monkeypatch):
    monkeypatch.setenv("EINWEAVE_THREADS", "0")
    with pytest.raises(ValueError, match="EINWEAVE_THREADS is '0'"):
        host.thread_count()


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
            threads.parallel_map(call, range(2))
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
        threads.parallel_map(call, range(2))


def test_a_thread_that_outlives_the_main_one_gets_its_work_done():
    script = (
        "import threading; from einweave.threads import parallel_map;"
        "late = lambda: threading.main_thread().join() or print(parallel_map(abs, [-1, -2]));"
        "threading.Thread(target=late).start()"
    )
    settings = os.environ | {"EINWEAVE_THREADS": "2"}
    output = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    assert output == "[1, 2]\n"


def test_a_thread_that_has_yet_to_start_holds_nothing_of_the_work(monkeypatch):
    monkeypatch.setenv("EINWEAVE_THREADS", "2")
    release = threading.Event()
    threads._pool(1, os.getpid()).submit(release.wait)
    try:
        function = functools.partial(pow, 2)
        alive = weakref.ref(function)
        assert threads.parallel_map(function, [3, 4]) == [8, 16]
        del function
        assert alive() is None
    finally:
        release.set()
