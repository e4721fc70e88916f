"""How many cores and how much memory this process may use."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def default_threads(root: Path = _ROOT) -> int:
    """The CPUs that the process may run on, cut down to its cgroups' quota of CPU time."""
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for folder in _cgroup_folders(root, "cpu"):
        version1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        match _numbers(folder / "cpu.max") or version1:
            case [quota, period] if quota and period:
                cpus = min(cpus, math.ceil(quota / period))
    return cpus


def memory_bytes(root: Path = _ROOT) -> int:
    """The machine's memory, cut down to the limits of the process's cgroups."""
    limits = [_physical_memory()]
    for folder in _cgroup_folders(root, "memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def _physical_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size.
        ctypes.CDLL("kernel32").GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """The process's cgroup and all above it, in both versions of the hierarchy."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controllers and controller)
            yield from (mount / each for each in (group, *group.parents))


def _numbers(file: Path) -> list[int]:
    """The file's numbers, less "max" and -1, which stand for no limit."""
    return [int(word) for word in _read(file).split() if word.isdigit()]


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
