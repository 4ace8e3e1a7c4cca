"""Where a plan runs, if not simply here: on a cluster, under a checkpoint, or both."""

from dataclasses import dataclass

from einweave.cluster.checkpoint import Checkpoint
from einweave.cluster.workers import Client, check_client, count_workers
from einweave.engine import memory
from einweave.engine.binding import Binding
from einweave.engine.job import Job
from einweave.engine.progress import announce
from einweave.engine.ranges import Sweep, run_here
from einweave.errors import MemoryLimitError
from einweave.files import FilePath


@dataclass(frozen=True)
class Site:
    """The engine's `Venue`."""

    client: Client | None
    checkpoint: Checkpoint | None

    @staticmethod
    def of(client: Client | None, checkpoint: FilePath | None) -> "Site | None":
        if client is not None:
            check_client(client)
        if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
            checkpoint = Checkpoint(checkpoint)
        return None if client is checkpoint is None else Site(client, checkpoint)

    def admit(self, job: Job, binding: Binding) -> Binding:
        return self.checkpoint.admit(job.contraction, binding) if self.checkpoint else binding

    def run(self, job: Job, sweep: Sweep) -> None:
        binding = sweep.work.binding
        after_each = self.checkpoint.resume(job, sweep) if self.checkpoint else lambda: None
        if sweep.total.is_complete:
            return
        if self.client is not None:
            from einweave.cluster.dispatch import run_on

            announce(binding, count_workers(self.client))
            run_on(self.client, sweep, after_each)
        else:
            binding.device.require()
            memory.require(binding.needs.peak_bytes, binding.device)
            announce(binding)
            try:
                with binding.device.tidying(binding.needs.peak_bytes):
                    run_here(sweep, None, after_each)
            except MemoryError as error:  # A smaller plan could not use the ranges that are saved.
                raise MemoryLimitError(
                    "the run ran out of memory; free some and run again, or start over with another"
                    " checkpoint and a lower memory_limit"
                ) from error
