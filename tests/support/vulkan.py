"""For tests that need a Vulkan device, or want to see and change what it is asked."""

from collections import defaultdict

from support.tools import missing

from tensmith.hal.drivers.vulkan.api import Api
from tensmith.hal.drivers.vulkan.device import VulkanDriver


def require_vulkan():
    if not VulkanDriver().list_devices():
        missing("a Vulkan device with the validation layer")


def open_device(*disabled):
    require_vulkan()
    return VulkanDriver(disabled).create_device()


class Spy:
    """Notes the arguments of each call of the devices that are opened after it.

    A function in `replace` gets the real command and the arguments, and runs in its place.
    """

    def __init__(self, monkeypatch):
        self.calls = defaultdict(list)
        self.replace = {}
        require_vulkan()
        spy = self

        class Watched(Api):
            def __getattr__(self, name):
                command = super().__getattr__(name)

                def call(*arguments):
                    replacement = spy.replace.get(name)
                    result = (
                        replacement(command, *arguments) if replacement else command(*arguments)
                    )
                    spy.calls[name].append([getattr(each, "value", each) for each in arguments])
                    return result

                setattr(self, name, call)
                return call

        monkeypatch.setattr("tensmith.hal.drivers.vulkan.logical.Api", Watched)

    def count(self, name):
        return len(self.calls[name])

    def alive(self, kind):
        """How many objects of a kind, such as "Pipeline", have been made and not destroyed."""
        create, destroy = {
            "Pipeline": ("vkCreateComputePipelines", "vkDestroyPipeline"),
            "Memory": ("vkAllocateMemory", "vkFreeMemory"),
        }.get(kind, (f"vkCreate{kind}", f"vkDestroy{kind}"))
        return self.count(create) - self.count(destroy)
