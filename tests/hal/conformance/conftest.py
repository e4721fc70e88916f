"""The conformance suite: every test in this folder runs on every driver, under each ABI."""

import pytest
from support.hal_kernels import Kernels
from support.tools import missing

from tensmith import hal

VULKAN_ABIS = {"vulkan-addresses": "descriptors", "vulkan-descriptors": "addresses"}  # What is off.
CUDAS = "cuda_card", "fake_cuda"


@pytest.fixture(params=["dylib", *VULKAN_ABIS, *CUDAS])
def driver(request, monkeypatch):
    name = request.param
    if name in CUDAS:
        request.getfixturevalue(name)
        name = "cuda"
    if name in VULKAN_ABIS:
        monkeypatch.setenv("TENSMITH_VULKAN_DISABLE", VULKAN_ABIS[name])
        name = "vulkan"
    driver = hal.get_driver(name)
    if not driver.list_devices():
        missing(f"a device for the {name} driver")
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
