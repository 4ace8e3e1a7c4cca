"""A contraction that has been planned once and can run many times."""

import functools
from collections.abc import Sequence
from typing import Any

from einweave.files import FilePath
from einweave.frontend import arrays
from einweave.frontend.device import CPU, Device
from einweave.frontend.job import Job
from einweave.frontend.memory import check_limit
from einweave.frontend.report import Cost, describe
from einweave.frontend.runner import Runner
from einweave.frontend.saved import load_job, save_job
from einweave.search import to_path
from einweave.semiring import Array, Semiring


class Plan:
    """A contraction's order, layouts and memory. Make one with `einweave.plan`."""

    def __init__(self, job: Job, forms: Sequence[arrays.Form], home: Device) -> None:
        self._job, self._runner, self._forms, self._home = job, Runner(job), forms, home
        if job.memory_limit is not None:
            check_limit(self._runner.peak_bytes(forms, home), job.memory_limit, job.device)

    @property
    def path(self) -> list[tuple[int, ...]]:
        """The order of contraction, in the format of NumPy and opt_einsum."""
        return to_path(self._job.tree)

    @property
    def slices(self) -> dict[Any, int]:
        """The block length of each label that is sliced."""
        return {}

    @property
    def device(self) -> str:
        """Where the plan runs: "cpu", "gpu", "gpu:1" and so on."""
        return str(self._job.device)

    @functools.cached_property
    def cost(self) -> Cost:
        """What a run takes, on operands like those that were planned for."""
        steps = self._job.step_costs
        return Cost(
            sum(step.multiply_adds for step in steps),
            max(step.elements_made for step in steps),
            sum(step.elements_moved for step in steps),
            self._runner.peak_bytes(self._forms, self._home),
            sum(step.seconds for step in steps),
        )

    def save(self, path: FilePath) -> None:
        """Write the plan as JSON. It holds no operands, and every later einweave will read it."""
        save_job(self._job, path)

    @staticmethod
    def load(path: FilePath, *, semiring: Semiring | None = None) -> "Plan":
        """Read and check a saved plan. A semiring of your own is not saved, so pass it again."""
        job = load_job(path, semiring)
        forms = [arrays.Form.dense(shape, job.dtypes.common) for shape in job.shapes]
        return Plan(job, forms, CPU)

    def __repr__(self) -> str:
        return describe(self._job, self.cost)

    def __call__(self, *operands: Any, out: Array | None = None) -> Array:
        """Contract operands of the planned shapes. Their strides and device may differ."""
        arrays.check_out_is_array(out)
        return self._runner.run(*arrays.gather(operands), out)


def job_of(plan: Plan) -> Job:
    """For the layers above, which draw what users need not see."""
    return plan._job
