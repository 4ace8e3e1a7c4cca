"""Long seeded runs: `python -m tests.stress contractions --device gpu --count 5000`."""

import argparse
import collections
import functools
import os
import sys
import textwrap
import time

from tests.stress.contractions import check_contraction
from tests.stress.readers import CAPS, READERS, check_reader, reader_of
from tests.stress.trials import case_of
from tests.stress.wide import check_wide
from tests.stress.workers import outcomes

SECONDS_EACH = 90  # Several kernels and the search may have to be compiled first.
LONGEST_BATCH = 100
FAULTS_IN_FULL = 10


def parse_flags():
    parser = argparse.ArgumentParser(prog="python -m tests.stress")
    parser.add_argument("subject", choices=["contractions", "readers", "wide"])
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--reader", choices=READERS, help="only the seeds of this reader")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--seconds", type=float, help="stop after this long, finished or not")
    return parser.parse_args()


def by_arithmetic(seeds):
    """Batches that each need one arithmetic's kernels. A second batch finds them on disk."""
    groups = collections.defaultdict(list)
    for seed in seeds:
        groups[case_of(seed)].append(seed)
    parts = [
        (start, len(group), group[start : start + LONGEST_BATCH])
        for group in groups.values()
        for start in range(0, len(group), LONGEST_BATCH)
    ]
    return [batch for *_, batch in sorted(parts, key=lambda part: (part[0], -part[1]))]


def contractions(flags, seeds):
    check = functools.partial(check_contraction, device=flags.device)
    return outcomes(check, by_arithmetic(seeds), flags.processes, SECONDS_EACH)


def batches_of(seeds):
    return [seeds[i : i + LONGEST_BATCH] for i in range(0, len(seeds), LONGEST_BATCH)]


def readers(flags, seeds):
    return outcomes(check_reader, batches_of(seeds), flags.processes, **CAPS)


def wide(flags, seeds):
    check = functools.partial(check_wide, device=flags.device)
    return outcomes(check, batches_of(seeds), flags.processes, SECONDS_EACH)


def main():
    flags, began = parse_flags(), time.monotonic()
    seeds = range(flags.first, flags.first + flags.count)
    if flags.reader:
        seeds = [seed for seed in seeds if reader_of(seed) == flags.reader]
    run = {"contractions": contractions, "readers": readers, "wide": wide}[flags.subject]
    if flags.processes > 1:  # The processes fill the cores already.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("EINWEAVE_THREADS", "2")
    is_on_gpu = flags.device == "gpu"
    covered, done, failed = collections.Counter(), 0, []
    for seed, words, fault in run(flags, seeds):
        done += 1
        covered.update(words)
        if fault:
            failed.append(seed)
            again = f"{flags.subject} --first {seed} --count 1" + " --device gpu" * is_on_gpu
            print(f"seed {seed} failed: python -m tests.stress {again}", flush=True)
            if len(failed) <= FAULTS_IN_FULL:
                print(textwrap.indent(fault, "    "), flush=True)
        if flags.seconds and time.monotonic() - began > flags.seconds:
            break
    print(f"{done:,} of {len(seeds):,} seeds in {time.monotonic() - began:.0f} s")
    print(", ".join(f"{count:,} {word}" for word, count in sorted(covered.items())))
    print(f"{len(failed):,} failed", *sorted(failed)[:30])
    return bool(failed) or done < len(seeds)


if __name__ == "__main__":
    sys.exit(main())
