import os
from types import SimpleNamespace

import pytest

from tensmith.hal.drivers.vulkan import instance


@pytest.mark.parametrize(
    "installed",
    [
        "/opt/homebrew/lib/libvulkan.1.dylib",
        "/usr/local/lib/libvulkan.1.dylib",
        "/sdk/lib/libvulkan.1.dylib",
        "~/VulkanSDK/1.4.321.0/macOS/lib/libvulkan.1.dylib",
        "/opt/homebrew/lib/libMoltenVK.dylib",
    ],
)
def test_macos_finds_the_loader_where_it_is_installed(monkeypatch, tmp_path, installed):
    def open_library(path):
        if path != os.path.expanduser(installed):
            raise OSError("no such file")
        return SimpleNamespace(vkGetInstanceProcAddr=SimpleNamespace(path=path))

    (tmp_path / "VulkanSDK/1.4.321.0/macOS/lib").mkdir(parents=True)
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "VULKAN_SDK": "/sdk"})
    monkeypatch.setattr(instance, "sys", SimpleNamespace(platform="darwin", prefix="/env"))
    monkeypatch.setattr(instance, "LOADER", "libvulkan.1.dylib")
    monkeypatch.setattr(instance.ctypes, "CDLL", open_library)
    assert instance._open_loader().path == os.path.expanduser(installed)
    assert os.environ["MVK_CONFIG_FAST_MATH_ENABLED"] == "2"
