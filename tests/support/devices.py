"""For tests that run on each family of devices."""

import pytest
from support.vulkan import require_vulkan

from tensmith import hal

DEVICES = ("cpu", "vulkan", "cuda")


def has_cuda():
    return bool(hal.get_driver("cuda").list_devices())


def require_device(name):
    """It never fails for want of NVIDIA's GPU, which CI does not have."""
    if name == "vulkan":
        require_vulkan()
    elif name.startswith("cuda") and not has_cuda():
        pytest.skip("there is no NVIDIA GPU")
