import platform

import pytest


@pytest.fixture(params=["cpu", "cpu:x86-64-v2"])
def target(request):
    """The widest vectors that this machine has, and the narrowest, which have no masks."""
    if request.param != "cpu" and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("needs an x86-64 machine")
    return request.param
