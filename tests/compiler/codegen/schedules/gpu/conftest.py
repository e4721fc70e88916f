import pytest
from support.gpu import select_variant


@pytest.fixture(autouse=True)
def on_each_gpu(each_gpu):
    pass


@pytest.fixture(params=["subgroups", "descriptors"])
def variant(request, each_gpu, monkeypatch):
    """The best code under one ABI, and the code for any device under the other."""
    select_variant(request.param, monkeypatch)
