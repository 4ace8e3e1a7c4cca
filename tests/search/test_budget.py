import time

import pytest

from einweave.search.budget import Budget

MINUTE, HOUR, YEAR = 60, 3600, 3e7


@pytest.mark.parametrize(
    ("run_seconds", "too_little", "enough"),
    [(0.01, 0.2, 1), (MINUTE, 2, 20), (3 * HOUR, 2 * MINUTE, 10 * MINUTE), (YEAR, 2, 20)],
)
def test_effort_suits_the_run(run_seconds, too_little, enough):
    budget = Budget()
    assert (
        budget.share_spent(too_little, run_seconds) < 1 <= budget.share_spent(enough, run_seconds)
    )


def test_only_the_clock_ends_a_budget_that_is_not_thrifty(monkeypatch):
    budget = Budget(deadline=110.0, thrifty=False, started=100.0)
    for now, share in ((102.5, 0.25), (111.0, 1.0)):
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        assert budget.share_spent(effort=1e9, run_seconds=0.01) == share
