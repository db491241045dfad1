"""The memory that this process may use, which a container or a Slurm job limits through a cgroup."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil


def get_host_memory_bytes(root: Path = Path("/")) -> int:
    """Returns the host's memory, or the lowest cgroup limit on this process. `root` holds `proc` and `sys`."""
    limits = [path.read_text().strip() for path in _iterate_limit_paths(root) if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit != "max")])


def _iterate_limit_paths(root: Path) -> Iterator[Path]:
    """Yields the possible limit files of this process's cgroup and its ancestors, for cgroup v2 and v1."""
    membership_path = root / "proc/self/cgroup"
    if not membership_path.exists():
        return
    for line in membership_path.read_text().splitlines():
        _, controllers, group_name = line.split(":", 2)
        group = PurePosixPath(group_name.lstrip("/"))
        for ancestor in (group, *group.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / ancestor / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / ancestor / "memory.limit_in_bytes"
