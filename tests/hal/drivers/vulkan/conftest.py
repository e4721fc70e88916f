import pytest
from support.vulkan import Spy, open_device

from tensmith.formats.spirv import Abi


@pytest.fixture
def spy(monkeypatch):
    return Spy(monkeypatch)


@pytest.fixture
def device(spy):
    with open_device() as device:
        yield device


@pytest.fixture(params=list(Abi), ids=lambda abi: abi.name.lower())
def abi(request):
    return request.param


@pytest.fixture
def abi_device(spy, abi):
    """A device that has only that ABI."""
    with open_device(*(other.name.lower() for other in Abi if other is not abi)) as device:
        yield device
