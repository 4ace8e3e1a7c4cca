"""Refuses work that would not fit in memory, before anything is allocated."""

from einweave.errors import MemoryLimitError
from einweave.frontend.device import Device
from einweave.units import format_bytes, parse_bytes

MemoryLimit = int | float | str | None

SHARE_OF_FREE_MEMORY = 0.9
HOPELESS_FACTOR = 1 << 10  # Past this, neither a longer search nor a larger machine will do.


def check_limit(size_bytes: int, limit: MemoryLimit, device: Device) -> None:
    if limit is not None and size_bytes > (allowed := parse_bytes(limit, device.free_bytes)):
        raise MemoryLimitError(
            f"the plan needs {format_bytes(size_bytes)} and memory_limit is"
            f" {format_bytes(allowed)}; raise the limit"
        )


def check_free(size_bytes: int, device: Device) -> None:
    if device.surely_has(size_bytes):
        return
    allowed = int(SHARE_OF_FREE_MEMORY * device.free_bytes())
    if size_bytes > allowed:
        remedy = "free some, or search longer for an order that needs less"
        if size_bytes > HOPELESS_FACTOR * allowed:
            remedy = "the network is too wide to contract in one piece"
        raise MemoryLimitError(
            f"the plan needs at least {format_bytes(size_bytes)} on {device}, and the limit is"
            f" {format_bytes(allowed)}, {SHARE_OF_FREE_MEMORY:.0%} of free memory; {remedy}"
        )
