import pytest
from support.gpu import select_variant


@pytest.fixture(params=["subgroups", "descriptors"])
def variant(request, monkeypatch):
    """The best code under one ABI, and the code for any device under the other."""
    select_variant(request.param, monkeypatch)
