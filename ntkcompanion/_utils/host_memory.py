"""The host memory that this process can still allocate: the minimum over the machine and its limits."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupLayout(NamedTuple):
    """The file names in one version of Linux's cgroups, which containers and SLURM use to limit memory."""

    subdirectory: str
    limit_file: str
    usage_file: str
    page_cache_keys: tuple[str, str]  # entries of memory.stat that count as usage, but are reclaimable


_CGROUP_V1 = _CgroupLayout(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")
)
_CGROUP_V2 = _CgroupLayout("", "memory.max", "memory.current", ("inactive_file", "active_file"))


def get_free_host_memory() -> int:
    """Return the available bytes, within any limit of a container, a batch job or `ulimit`."""
    free_bytes = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        free_bytes += [*_iter_ulimit_free_bytes(), *_iter_cgroup_free_bytes()]
    return max(0, min(free_bytes))


def _iter_ulimit_free_bytes() -> Iterator[int]:
    process = psutil.Process()
    usage = process.memory_info()
    for resource, size in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - size


def _iter_cgroup_free_bytes() -> Iterator[int]:
    """Yield the free bytes of this process's cgroup and of each ancestor, since any may set a limit."""
    lines = PROCESS_CGROUP_FILE.read_text().splitlines() if PROCESS_CGROUP_FILE.exists() else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        layout = _CGROUP_V1 if controllers else _CGROUP_V2
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            free_bytes = _read_cgroup_free_bytes(CGROUP_ROOT / layout.subdirectory / level, layout)
            if free_bytes is not None:
                yield free_bytes


def _read_cgroup_free_bytes(directory: Path, layout: _CgroupLayout) -> int | None:
    """Return the free bytes of the cgroup in `directory`, or None if it is unreadable or has no limit."""
    try:
        limit = int((directory / layout.limit_file).read_text())
        usage = int((directory / layout.usage_file).read_text())
        statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):
        return None
    return limit - usage + sum(int(statistics.get(key, 0)) for key in layout.page_cache_keys)
