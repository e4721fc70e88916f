import os
import sys

import pytest

from tensmith.hal.drivers.dylib import resources

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Makes the root folder of a system whose process may run on 8 CPUs."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))

    def make(membership, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in {"proc/self/cgroup": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "max 100000"}, 2),
        ("3:cpu,cpuacct:/docker/id", {"cpu/cpu.cfs_quota_us": 40, "cpu/cpu.cfs_period_us": 10}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 8),
    ],
)
def test_default_threads(system, membership, files, threads):
    assert resources.default_threads(system(membership, files)) == threads


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/memory.max": 4096, "a/b/memory.max": "max"}),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": 4096}),
    ],
)
def test_memory_limits(system, membership, files):
    assert resources.memory_bytes(system(membership, files)) == 4096
