"""How much more memory this process can have before it swaps or its container kills it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class _Controller(NamedTuple):
    """Where one version of Linux's control groups keeps a group's figures."""

    mount: str
    limit: str
    usage: str
    reclaimable: str  # The keys in memory.stat of the page cache, which gives way.


_CONTROLLERS = {
    "": _Controller("sys/fs/cgroup", "memory.max", "memory.current", "active_file inactive_file"),
    "memory": _Controller(
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_active_file total_inactive_file",
    ),
}


def free_bytes() -> int:
    import psutil

    return min([int(psutil.virtual_memory().available), *container_headroom(Path("/"))])


def container_headroom(root: Path) -> Iterator[int]:
    """What each limited control group around this process has left. Other systems have none."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text("utf-8").splitlines():
            _, names, path = line.split(":", 2)
            for name in _CONTROLLERS.keys() & names.split(","):
                group, controller = Path(path.lstrip("/")), _CONTROLLERS[name]
                for folder in (group, *group.parents):
                    # A group may be hidden from its container, and its limit may be "max".
                    with contextlib.suppress(OSError, ValueError):
                        yield _headroom(root / controller.mount / folder, controller)


def _headroom(folder: Path, controller: _Controller) -> int:
    limit, usage = (int((folder / name).read_bytes()) for name in controller[1:3])
    figures = dict(map(str.split, (folder / "memory.stat").read_text("utf-8").splitlines()))
    cache = sum(int(figures.get(key, 0)) for key in controller.reclaimable.split())
    return max(0, limit - usage + cache)
