import pytest
from support.hal_kernels import PORTABLE, Kernels, R, W

from tensmith import hal

OF_HOPPER = {"eager": ((R, W), 0), "tile": ((R, W), 2), "windows": ((R, W), 1)}


@pytest.fixture
def device():
    """Name `cuda` or `fake_cuda` before it."""
    with hal.create_device("cuda") as device:
        yield device


@pytest.fixture
def queue(device):
    return device.queues[0]


@pytest.fixture
def kernels(device):
    return Kernels(device, PORTABLE | {"total": ((W,), 1)})


@pytest.fixture
def hopper(device):
    if "sm_90" not in device.info.features:
        pytest.skip("the card is no Hopper")
    return Kernels(device, OF_HOPPER)
