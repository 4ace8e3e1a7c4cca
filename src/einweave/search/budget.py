"""How long a search may go on.

Effort is counted in *nominal seconds*: moves, at the pace of one ordinary core. It does not depend
on the machine or the threads, so neither does the tree. Only `time_limit` brings in a clock.
"""

import math
import time
from dataclasses import dataclass

# A run this short is over before the annealer could be loaded, even if it is repeated a hundred
# times. Longer ones are searched for at least as long as the loading takes.
BRIEF_RUN_SECONDS = 0.003
LEAST_EFFORT = 0.4
# Doubling a search saves about a tenth of the run, so it stops paying at about that length.
SHARE_OF_RUN = 0.1
MOST_EFFORT = 600.0
# No search will make a run of years practical, and its user should hear so soon.
HOPELESS_RUN_SECONDS = 1e8
HOPELESS_EFFORT = 10.0


@dataclass
class Budget:
    """A deadline on the monotonic clock, and whether to stop once searching stops paying."""

    deadline: float = math.inf
    thrifty: bool = True

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def allows(self, effort: float, run_seconds: float) -> bool:
        """Whether to go on, after this much effort has found a run of this length."""
        return self.seconds_left() > 0 and (not self.thrifty or effort < _worth(run_seconds))


def _worth(run_seconds: float) -> float:
    if run_seconds > HOPELESS_RUN_SECONDS:
        return HOPELESS_EFFORT
    return min(max(SHARE_OF_RUN * run_seconds, LEAST_EFFORT), MOST_EFFORT)
