"""The conformance suite: every test in this folder runs on every driver."""

import pytest
from support.hal_kernels import Kernels
from support.tools import missing

from tensmith import hal


@pytest.fixture(params=hal.driver_names())
def driver(request):
    driver = hal.get_driver(request.param)
    if not driver.list_devices():
        missing(f"a device for the {request.param} driver")
    return driver


@pytest.fixture
def device(driver):
    with driver.create_device() as device:
        yield device


@pytest.fixture
def queue(device):
    return device.queues[0]


@pytest.fixture
def commands(device):
    return device.create_command_buffer()


@pytest.fixture
def kernels(device):
    return Kernels(device)
