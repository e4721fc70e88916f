import numpy as np
import pytest
from support.hal_kernels import run, upload

from tensmith import hal

DIGITS = b"0123456789abcdef"
LARGE = (3 << 20) + 52


@pytest.mark.parametrize("pattern", [b"X", b"XY", b"WXYZ"])
@pytest.mark.parametrize("repeats", [0, 1, 3, 7, 700_001])
def test_fill(device, commands, pattern, repeats):
    offset, length = len(pattern), repeats * len(pattern)
    buffer = upload(device, b"." * (offset + length + 5))
    commands.fill((buffer, offset, length), pattern)
    run(device, commands)
    assert buffer.read() == b"." * offset + pattern * repeats + b"....."


@pytest.mark.parametrize("length", [0, 1, 13, LARGE])
def test_copy(device, commands, length):
    data = np.random.default_rng(0).bytes(length + 4)
    target = upload(device, b"." * (length + 3))
    commands.copy((upload(device, data), 3, length), (target, 1, length))
    run(device, commands)
    assert target.read() == b"." + data[3:-1] + b".."


def test_copy_within_a_buffer(device, commands):
    buffer = upload(device, DIGITS)
    commands.copy((buffer, 0, 8), hal.BufferRef(buffer, 8))
    run(device, commands)
    assert buffer.read() == b"0123456701234567"


@pytest.mark.parametrize("length", [0, 3, LARGE])
def test_update_writes_the_data_as_it_was_when_recorded(device, commands, length):
    data = bytearray(b"X" * length)
    buffer = upload(device, b"." * (length + 3))
    commands.update(data, buffer, 1)
    data[:] = b"Y" * length
    run(device, commands)
    assert buffer.read() == b"." + b"X" * length + b".."


def test_transfers_on_subspans_and_slots(device, commands):
    buffer, host = upload(device, DIGITS), bytearray(b"........")
    commands.update(b"XY", 0, 1)
    commands.fill((1, 6, 2), b"-")
    commands.barrier()
    commands.copy(hal.BufferRef(buffer.subspan(4, 4)), (1, 1, 4))
    run(device, commands, [buffer.subspan(4), host])
    assert (buffer.read(), host) == (b"01234XY789abcdef", b".4XY7.--")


def test_an_empty_command_buffer_runs(device, commands):
    run(device, commands)
    assert device.counters.submissions == 1
