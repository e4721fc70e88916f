import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("size", [1, 100, 65_537, 2 << 20])
def test_allocations_are_aligned(device, size):
    assert all(device.allocator.allocate(size).address % 64 == 0 for _ in range(8))


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs Linux's huge pages"
)
def test_a_large_buffer_asks_for_huge_pages(device):
    buffer = device.allocator.allocate((3 << 20) + 1)
    assert (buffer.size, buffer.address % (2 << 20)) == ((3 << 20) + 1, 0)
    smaps = Path("/proc/self/smaps").read_text()
    regions = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", smaps, re.MULTILINE | re.DOTALL)
    (flags,) = (
        flags for low, high, flags in regions if int(low, 16) <= buffer.address < int(high, 16)
    )
    assert "hg" in flags.split()
