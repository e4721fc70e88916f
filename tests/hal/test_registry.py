import pytest

from tensmith import hal
from tensmith.hal import registry


def test_an_unknown_driver_is_refused_with_the_choices():
    with pytest.raises(hal.NotFoundError, match=r"'tpu'.*dylib"):
        hal.create_device("tpu")


def test_a_name_is_registered_once(monkeypatch):
    monkeypatch.setattr(registry, "_factories", dict(registry._factories))
    driver = hal.get_driver("dylib")
    hal.register_driver("mine", lambda: driver)
    assert hal.driver_names()[-1] == "mine"
    assert hal.get_driver("mine") is driver
    with pytest.raises(hal.UsageError, match="registered already"):
        hal.register_driver("mine", lambda: driver)
