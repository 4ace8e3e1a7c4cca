"""Times rivals in turn, so that a noisy machine slows them all alike, and prints the result."""

import statistics
import time


def median_seconds(runs, repeats, synchronise=lambda: None, pause=0):
    """The median wall time of each named function, after one warm-up call."""
    times = {name: [] for name in runs}
    for _ in range(1 + repeats):
        for name, run in runs.items():
            synchronise()
            if pause:
                time.sleep(pause)
            began = time.perf_counter()
            run()
            synchronise()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def report(work, seconds, floor):
    """One row: einweave's time, the floor, and each peer with how many times longer it takes."""
    ours = seconds["einweave"]
    peers = "; ".join(
        f"{name} {1e3 * each:.4g} ms ({each / ours:.2f}x)"
        for name, each in seconds.items()
        if name != "einweave"
    )
    print(f"{work:52} {1e3 * ours:9.4g} ms  floor {1e3 * floor:7.4g} ms  {peers}", flush=True)
