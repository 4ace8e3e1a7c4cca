"""Runs seeds in other processes, so that a crash, a hang or a glut of memory names its seed."""

import collections
import contextlib
import math
import multiprocessing
import multiprocessing.connection
import time
import traceback
from typing import NamedTuple

import psutil


class Outcome(NamedTuple):
    seed: int
    covered: list[str]
    fault: str | None = None


def _serve(check, pipe):
    while True:
        seed = pipe.recv()
        try:
            pipe.send((Outcome(seed, check(seed)), True))
        except BaseException as error:
            is_sound = "CUDA" not in type(error).__name__  # One fault spoils the whole context.
            pipe.send((Outcome(seed, [], traceback.format_exc(-4)), is_sound))


class _Worker:
    def __init__(self, check, batch):
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(check, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.start(batch)

    def start(self, batch):
        self.batch, self.began = batch, time.monotonic()
        self.pipe.send(batch[0])

    def excess(self, seconds, most_bytes):
        """The cap that it has passed, if any."""
        if time.monotonic() - self.began > seconds:
            return f"it did not finish in {seconds} s"
        with contextlib.suppress(psutil.Error):
            if psutil.Process(self.process.pid).memory_info().rss > most_bytes:
                return f"it took over {most_bytes >> 20} MiB"
        return None

    def finish(self):
        """The outcome of its seed, and whether it can take another."""
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            return Outcome(self.batch[0], [], f"it crashed ({self.process.exitcode})"), False

    def stop(self):
        self.process.kill()
        self.process.join()


def outcomes(check, batches, processes, seconds_each, most_bytes=math.inf):
    """Each batch of seeds stays in one process, which therefore alone compiles its kernels."""
    waiting = collections.deque(batches)
    workers = [_Worker(check, waiting.popleft()) for _ in range(min(processes, len(waiting)))]
    try:
        while workers:
            ready = multiprocessing.connection.wait([x.pipe for x in workers], timeout=0.2)
            for worker in list(workers):
                if worker.pipe in ready:
                    outcome, is_sound = worker.finish()
                elif excess := worker.excess(seconds_each, most_bytes):
                    outcome, is_sound = Outcome(worker.batch[0], [], excess), False
                else:
                    continue
                batch = worker.batch[1:] or (waiting.popleft() if waiting else [])
                if batch and is_sound:
                    worker.start(batch)
                else:
                    worker.stop()
                    workers.remove(worker)
                    workers += [_Worker(check, batch)] if batch else []
                yield outcome
    finally:
        for worker in workers:
            worker.stop()
