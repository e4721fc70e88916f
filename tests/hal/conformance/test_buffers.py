import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from support.hal_kernels import upload

from tensmith import hal

DIGITS = b"0123456789abcdef"


@pytest.fixture
def buffer(device):
    return upload(device, DIGITS)


def test_read_at_an_offset(buffer):
    assert buffer.size == 16
    assert buffer.read() == DIGITS
    assert buffer.read(10) == b"abcdef"
    assert buffer.read(3, 2) == b"34"


def test_write_spares_its_neighbours(buffer):
    buffer.write(b"XYZ", 5)
    assert buffer.read() == b"01234XYZ89abcdef"


def test_map_reads_and_writes_its_range(buffer):
    with buffer.map(2, 3) as memory:
        assert memory.tobytes() == b"234"
        memory[:] = ord("-")
    assert buffer.read() == b"01---56789abcdef"


@pytest.mark.parametrize("pattern", [b"X", b"XY", b"WXYZ"])
def test_fill_spares_its_neighbours(buffer, pattern):
    buffer.fill(pattern, 4, 8)
    assert buffer.read() == b"0123" + pattern * (8 // len(pattern)) + b"cdef"


@pytest.mark.parametrize(
    ("pattern", "offset", "length"), [(b"", 0, 4), (b"XYZ", 0, 6), (b"XY", 1, 2), (b"WXYZ", 0, 6)]
)
def test_fill_refuses_a_bad_pattern_or_alignment(buffer, pattern, offset, length):
    with pytest.raises(hal.UsageError, match="pattern"):
        buffer.fill(pattern, offset, length)


def test_subspans_share_memory_and_nest(buffer):
    outer = buffer.subspan(4, 8)
    inner = outer.subspan(2)
    assert (outer.size, inner.size) == (8, 6)
    inner.fill(b".")
    assert outer.read() == b"45......"
    assert buffer.read() == b"012345......cdef"


def test_a_subspan_outlives_its_buffer(device):
    part = upload(device, DIGITS).subspan(8, 4)
    gc.collect(0)
    upload(device, bytes(16))
    assert part.read() == b"89ab"


@pytest.mark.parametrize(("offset", "length"), [(-1, 1), (9, hal.WHOLE), (6, 3), (0, -2)])
def test_ranges_stay_inside_a_subspan(buffer, offset, length):
    part = buffer.subspan(4, 8)
    for access in (part.read, part.subspan, lambda *range: part.fill(b"X", *range)):
        with pytest.raises(hal.UsageError, match="outside"):
            access(offset, length)
    with pytest.raises(hal.UsageError, match="outside"):
        part.write(b"XY", 7)
    assert buffer.read() == DIGITS


def test_zero_length(device, buffer):
    for empty in (
        device.allocator.allocate(0),
        device.allocator.import_host(b""),
        buffer.subspan(16),
    ):
        assert (empty.size, empty.read(), empty.subspan(0).size) == (0, b"", 0)
    buffer.write(b"", 16)
    buffer.fill(b"WXYZ", 4, 0)
    assert buffer.read() == DIGITS


@pytest.mark.parametrize(
    "memory",
    [bytearray(DIGITS), np.ones((2, 3)), np.array(5), np.ones(3, ml_dtypes.bfloat16)],
    ids=["bytearray", "matrix", "scalar", "bfloat16"],
)
def test_import_takes_the_bytes_of_host_memory(device, memory):
    assert device.allocator.import_host(memory).read() == np.asarray(memory).tobytes()


def test_imported_memory_is_shared_if_the_device_says_so(device):
    array = np.zeros(4, np.uint8)
    device.allocator.import_host(array).fill(b"\7")
    assert array.tolist() == [7 if device.info.shares_host_memory else 0] * 4


def test_shared_memory_lives_as_long_as_its_buffer(device):
    array = np.full(4, 7, np.uint8)
    alive = weakref.ref(array)
    buffer = device.allocator.import_host(array)
    del array
    assert buffer.read() == b"\7" * 4
    assert (alive() is not None) == device.info.shares_host_memory
    del buffer
    assert alive() is None


def test_imported_read_only_memory_stays_read_only(device):
    buffer = device.allocator.import_host(DIGITS)
    with pytest.raises(hal.UsageError, match="read-only"):
        buffer.write(b"X")
    with pytest.raises(hal.UsageError, match="read-only"):
        buffer.subspan(4).fill(b"X")


@pytest.mark.parametrize("memory", [np.ones((2, 3)).T, memoryview(DIGITS)[::2], "text", [1, 2]])
def test_import_refuses_what_is_not_contiguous_memory(device, memory):
    with pytest.raises(hal.UsageError, match="C-contiguous"):
        device.allocator.import_host(memory)


def test_impossible_sizes_are_refused(device):
    with pytest.raises(hal.OutOfMemoryError):
        device.allocator.allocate(2**70)
    with pytest.raises(hal.UsageError):
        device.allocator.allocate(-1)
