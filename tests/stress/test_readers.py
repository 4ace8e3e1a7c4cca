"""A quick share of the fuzzing in `make stress`, and checks that its caps would be noticed."""

import os
import time

import pytest

from tests.stress.readers import CAPS, READERS, check_reader
from tests.stress.workers import outcomes

# A signalling NaN for a zero, a header with no fields, and a descent resumed amid a block.
RARE_SEEDS = [46819, 57323, 69682]


def test_spoiled_input_is_read_or_refused():
    found = list(outcomes(check_reader, [[*range(60 * len(READERS)), *RARE_SEEDS]], 1, **CAPS))
    assert [f"seed {seed}: {fault}" for seed, _, fault in found if fault] == []
    covered = {word for outcome in found for word in outcome.covered}
    assert covered == {f"{name} {fate}" for name in READERS for fate in ("read", "refused")}


@pytest.mark.parametrize(
    ("check", "caps", "fault"),
    [
        (os._exit, (60,), "it crashed"),
        (time.sleep, (0.1,), "it did not finish"),
        (time.sleep, (60, 1 << 20), "it took over 1 MiB"),
    ],
)
def test_a_lost_process_names_its_seed_and_the_next_seed_still_runs(check, caps, fault):
    found = [(x.seed, x.fault[: len(fault)]) for x in outcomes(check, [[30, 31]], 1, *caps)]
    assert found == [(30, fault), (31, fault)]
