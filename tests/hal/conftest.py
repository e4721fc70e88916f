import pytest

from tensmith.hal.drivers.vulkan.instance import shared_instance


@pytest.fixture(autouse=True)
def no_validation_messages():
    """Calls raise these themselves. This catches the rest, such as a leak at a device's end."""
    yield
    if shared_instance.cache_info().currsize:
        shared_instance().raise_messages()
