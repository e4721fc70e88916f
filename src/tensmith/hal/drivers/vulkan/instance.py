"""The system's Vulkan loader, and the process's instance."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from glob import glob
from typing import Any

from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.api import Api, enumerate_all
from tensmith.hal.errors import HalError, NotFoundError
from tensmith.hal.fork import call_after_fork

API_VERSION = 1 << 22 | 2 << 12
LOADER = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}.get(
    sys.platform, "libvulkan.so.1"
)
INSTALL_A_DRIVER = (
    "install your GPU's Vulkan driver (on Debian and Ubuntu: mesa-vulkan-drivers for AMD, Intel "
    "and a software device; NVIDIA's comes with its display driver)"
)

_MACOS_FOLDERS = ("/opt/homebrew/lib", "/usr/local/lib", "/opt/local/lib")
_VALIDATION_LAYER = b"VK_LAYER_KHRONOS_validation"
_PORTABILITY = b"VK_KHR_portability_enumeration"  # Without it, the loader hides MoltenVK.
_Callback = ctypes.CFUNCTYPE(
    ctypes.c_uint32,
    ctypes.c_uint32,
    ctypes.c_uint32,
    ctypes.POINTER(vk.DebugUtilsMessengerCallbackDataEXT),
    ctypes.c_void_p,
)


class Instance:
    """Lives as long as the process: to unload a vendor's driver and load it again is slow."""

    def __init__(self, validate: bool) -> None:
        self.messages: list[str] = []  # What the validation layer has said.
        self.forked = False
        find = _open_loader()
        loader = Api(lambda name: find(None, name))
        self.handle = ctypes.c_void_p()
        info = _describe_instance(loader, validate)
        try:
            loader.vkCreateInstance(info, None, self.handle)
        except HalError as error:
            raise NotFoundError(f"Vulkan finds no driver ({error}); {INSTALL_A_DRIVER}") from None
        self.api = Api(lambda name: find(self.handle, name))
        if validate:
            self._listen()
        call_after_fork(self)

    def raise_messages(self) -> None:
        """Raises what the validation layer has said since the last call, if anything."""
        if self.messages:
            messages, self.messages = self.messages, []
            raise HalError("\n".join(["the Vulkan validation layer reports:", *messages]))

    def check_not_forked(self) -> None:
        if self.forked:
            raise HalError(
                "Vulkan cannot be used in a fork of a process that has used it; "
                'start workers with the "spawn" method'
            )

    def after_fork(self) -> None:
        self.forked = True

    def _listen(self) -> None:
        def note(severity: int, kind: int, data: Any, user: int) -> int:
            self.messages.append(data.contents.pMessage.decode(errors="replace"))
            return 0

        self._callback = _Callback(note)
        info = vk.DebugUtilsMessengerCreateInfoEXT(
            messageSeverity=vk.DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | vk.DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            messageType=vk.DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT
            | vk.DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
            pfnUserCallback=ctypes.cast(self._callback, ctypes.c_void_p),
        )
        self.api.vkCreateDebugUtilsMessengerEXT(self.handle, info, None, ctypes.c_uint64())


@cache
def shared_instance() -> Instance:
    """Raises a `NotFoundError` that says what to install."""
    return Instance(validate=os.environ.get("TENSMITH_VULKAN_VALIDATION") == "1")


def _open_loader() -> Any:
    if sys.platform == "darwin":
        # Many versions of MoltenVK otherwise ignore a kernel's demand to keep NaN and infinities.
        os.environ.setdefault("MVK_CONFIG_FAST_MATH_ENABLED", "2")
    for library in _loader_paths():
        with suppress(OSError, AttributeError):
            find = ctypes.CDLL(library).vkGetInstanceProcAddr
            find.restype, find.argtypes = ctypes.c_void_p, (ctypes.c_void_p, ctypes.c_char_p)
            return find
    raise NotFoundError(
        f"the Vulkan loader, {LOADER}, is missing; install it (on Debian and Ubuntu: libvulkan1; "
        f"on macOS: the Vulkan SDK, or Homebrew's vulkan-loader and molten-vk), "
        f"and {INSTALL_A_DRIVER}"
    )


def _loader_paths() -> list[str]:
    """macOS looks for a bare name in none of the folders that installers use."""
    if sys.platform != "darwin":
        return [LOADER]
    prefixes = [*filter(None, map(os.environ.get, ("VULKAN_SDK", "HOMEBREW_PREFIX"))), sys.prefix]
    sdks = sorted(glob(os.path.expanduser("~/VulkanSDK/*/macOS/lib")), reverse=True)
    folders = [*(f"{prefix}/lib" for prefix in prefixes), *_MACOS_FOLDERS, *sdks]
    # MoltenVK also works without a loader.
    return [
        LOADER,
        *(f"{each}/{name}" for name in (LOADER, "libMoltenVK.dylib") for each in folders),
    ]


def _describe_instance(loader: Api, validate: bool) -> vk.InstanceCreateInfo:
    known = enumerate_all(
        loader.vkEnumerateInstanceExtensionProperties, vk.ExtensionProperties, None
    )
    portable = any(each.extensionName == _PORTABILITY for each in known)
    info = vk.InstanceCreateInfo(
        flags=vk.INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR * portable,
        pApplicationInfo=vk.ApplicationInfo(pEngineName=b"Tensmith", apiVersion=API_VERSION),
        ppEnabledLayerNames=[_VALIDATION_LAYER] * validate,
        ppEnabledExtensionNames=[_PORTABILITY] * portable
        + [b"VK_EXT_debug_utils", b"VK_EXT_validation_features"] * validate,
    )
    if validate:
        layers = enumerate_all(loader.vkEnumerateInstanceLayerProperties, vk.LayerProperties)
        if all(layer.layerName != _VALIDATION_LAYER for layer in layers):
            raise NotFoundError(
                "TENSMITH_VULKAN_VALIDATION needs the Khronos validation layer; "
                "install it (on Debian and Ubuntu: vulkan-validationlayers)"
            )
        checks = [vk.VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT]
        info.extend(vk.ValidationFeaturesEXT(pEnabledValidationFeatures=checks))
    return info
