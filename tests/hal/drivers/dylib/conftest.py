import pytest
from support.hal_kernels import CPU_ONLY, PORTABLE, Kernels

from tensmith import hal


@pytest.fixture
def device():
    with hal.create_device("dylib", threads=4) as device:
        yield device


@pytest.fixture
def queue(device):
    return device.queues[0]


@pytest.fixture
def kernels(device):
    return Kernels(device, PORTABLE | CPU_ONLY)
