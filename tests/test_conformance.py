import importlib

import conformance


def test_loading_a_runner_shadows_nothing_that_the_package_needs(monkeypatch):
    monkeypatch.delenv("TENSMITH_REQUIRE_TOOLS", raising=False)
    importlib.import_module("conformance.hal")
    assert conformance.devices()[0] == "cpu"
