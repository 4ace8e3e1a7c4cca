"""Calls a function on a cluster's workers, for work that is not a contraction."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from einweave.cluster.workers import Client, count_workers, scheduler_errors
from einweave.errors import ClusterError

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


def remote_map(
    client: Client,
    function: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Sequence[Item],
) -> list[Result]:
    """Give `function(shared, item)` for each item. Dask runs a lost worker's again."""
    from distributed import KilledWorker

    count_workers(client)
    with scheduler_errors(client):
        # As a task's result it is sent once, and outlives any worker.
        sent = client.submit(lambda: shared, pure=False)
        # Dask would look inside an argument that is a list, but not inside a closure.
        futures = [
            client.submit(lambda shared, item=item: function(shared, item), sent, pure=False)
            for item in items
        ]
        try:
            return list(client.gather(futures))
        except KilledWorker as error:
            raise ClusterError(
                "several workers died on one task; see their logs, and run again"
            ) from error
